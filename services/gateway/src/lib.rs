//! The platform's HTTP port: Chaiverse's routes, OpenAI's, and the web console.
//!
//! It decides nothing and keeps nothing. Each request becomes calls to the deployment manager, made
//! with the caller's own key.

mod api;
mod caller;
mod console;
mod error;
mod extract;
mod guests;
mod manager;
mod openapi;
mod rate_limit;
mod stream_limit;

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use clap::{CommandFactory, Parser};
use serde_json::{Value, json};
use tiltyard_host::{
    config, monitor,
    net::{Listener, TlsSettings, Trust},
    process,
    settings::MonitorSettings,
    telemetry::Metrics,
};

use crate::{
    error::ApiError,
    guests::Guests,
    manager::Manager,
    rate_limit::{Limiter, RateSettings},
    stream_limit::StreamLimit,
};

/// Serves the HTTP API and the web console.
#[derive(Parser)]
#[command(name = "tiltyard-gateway", version)]
#[command(after_help = "Examples:\n  tiltyard-gateway --server http://127.0.0.1:9000")]
struct Arguments {
    /// Where to serve HTTP; port 0 takes a free one
    #[arg(
        long,
        env = "TILTYARD_HTTP_LISTEN",
        default_value = "127.0.0.1:8080",
        value_name = "ADDRESS"
    )]
    listen: SocketAddr,
    /// The deployment manager's gRPC address
    #[arg(long, env = "TILTYARD_SERVER", value_name = "URL")]
    server: String,
    /// Takes a caller's address from the end of X-Forwarded-For, which your proxy must set
    #[arg(long, env = "TILTYARD_BEHIND_PROXY", value_parser = clap::builder::BoolishValueParser::new())]
    behind_proxy: bool,
    #[command(flatten)]
    guests: Guests,
    #[command(flatten)]
    rate: RateSettings,
    #[command(flatten)]
    monitor: MonitorSettings,
    #[command(flatten)]
    tls: TlsSettings,
    #[command(flatten)]
    trust: Trust,
}

struct Gateway {
    manager: Manager,
    guests: Guests,
    limiter: Limiter,
    stream_limit: StreamLimit,
    behind_proxy: bool,
}

type Shared = Arc<Gateway>;

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let arguments = config::parse::<Arguments>(all_settings);
    process::run(|shutdown| async move {
        shutdown.run_until_cancelled(serve(arguments)).await.unwrap_or(Ok(()))
    })
}

async fn serve(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { listen, server, behind_proxy, guests, rate, monitor, tls, trust } = arguments;
    let (listener, metrics) = (Listener::bind(listen, &tls).await?, Metrics::default());
    let manager = Manager::new(trust.endpoint(&server)?);
    let gateway = Gateway {
        manager: manager.clone(),
        guests,
        limiter: Limiter::new(rate),
        stream_limit: StreamLimit::default(),
        behind_proxy,
    };
    let routes = routes(Arc::new(gateway));
    let is_ready = move || manager.clone().check();
    let monitor = monitor::serve(monitor.monitor_listen, &tls, &metrics, is_ready).await?;
    process::announce_ready(&[&listener.url(), &monitor]);
    listener.serve(metrics.observe(routes)).await
}

fn routes(gateway: Shared) -> Router {
    let keyed =
        api::routes().into_iter().fold(Router::new(), |all, (path, route)| all.route(path, route));
    keyed
        .route_layer(middleware::from_fn(caller::discreet_to_guests))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&gateway), rate_limit::limit))
        // These are the same for everyone, so they need no key.
        .route("/healthz", get(health))
        .route("/competitions", get(api::competitions))
        .route("/openapi.json", get(async || Json(&*openapi::DOCUMENT)))
        .merge(console::routes())
        .fallback(async || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "there is no such route; /openapi.json lists them, and the base URL for OpenAI's clients ends in one /v1",
            )
        })
        .method_not_allowed_fallback(async |method: Method| {
            let detail =
                format!("this route does not take {method}; the Allow header says what it takes");
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", detail)
        })
        .layer(middleware::from_fn(error::in_callers_dialect))
        .layer(middleware::from_fn(restrain_browsers))
        .with_state(gateway)
}

async fn health(State(gateway): State<Shared>) -> Result<Json<Value>, ApiError> {
    gateway.manager.clone().check().await.map_err(ApiError::unavailable)?;
    Ok(Json(json!({"status": "ok"})))
}

/// A page may load only what the gateway serves, and has no way to turn text into markup.
async fn restrain_browsers(request: Request, next: Next) -> Response {
    const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; \
        frame-ancestors 'none'; object-src 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // Chaiverse's routes change state on GET, so no cache may answer for them.
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
