//! The platform's HTTP port. Its one route tells whether the admin API is up.

use std::{net::SocketAddr, process::ExitCode, time::Duration};

use anyhow::Context;
use axum::{Json, Router, extract::State, http::StatusCode, routing::get};
use clap::Parser;
use serde_json::{Value, json};
use tiltyard_runtime::process;
use tokio::net::TcpListener;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

const HEALTH_LIMIT: Duration = Duration::from_secs(5);

/// Serves the platform's HTTP port.
#[derive(Parser)]
#[command(name = "tiltyard-gateway", version)]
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
    server: Endpoint,
}

pub fn main() -> ExitCode {
    let Arguments { listen, server } = Arguments::parse();
    process::run(|shutdown| async move {
        let listener = TcpListener::bind(listen).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {listen}; choose another port"))?;
        let routes = Router::new()
            .route("/healthz", get(health))
            .fallback(async || {
                (StatusCode::NOT_FOUND, Json(json!({"detail": "the only route is /healthz"})))
            })
            .with_state(server.timeout(HEALTH_LIMIT).connect_lazy());
        process::announce_ready(Some(&format!("http://{}", listener.local_addr()?)));
        Ok(axum::serve(listener, routes).with_graceful_shutdown(shutdown.cancelled_owned()).await?)
    })
}

async fn health(State(manager): State<Channel>) -> (StatusCode, Json<Value>) {
    match HealthClient::new(manager).check(HealthCheckRequest::default()).await {
        Ok(answer) if answer.get_ref().status() == ServingStatus::Serving => {
            (StatusCode::OK, Json(json!({"status": "ok"})))
        }
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            Json(json!({"detail": "the deployment manager does not answer"})),
        ),
    }
}
