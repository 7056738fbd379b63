//! The platform's HTTP port. Its one route tells whether the admin API is up.

use std::{net::SocketAddr, process::ExitCode, time::Duration};

use axum::{Json, Router, extract::State, http::StatusCode, routing::get};
use clap::Parser;
use serde_json::{Value, json};
use tiltyard_runtime::{
    Service,
    net::{Listener, TlsSettings, Trust},
    process,
    settings::MonitorSettings,
    telemetry::Metrics,
};
use tonic::transport::Channel;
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
    server: String,
    #[command(flatten)]
    monitor: MonitorSettings,
    #[command(flatten)]
    tls: TlsSettings,
    #[command(flatten)]
    trust: Trust,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    process::run(|shutdown| async move {
        shutdown.run_until_cancelled(serve(arguments)).await.unwrap_or(Ok(()))
    })
}

async fn serve(Arguments { listen, server, monitor, tls, trust }: Arguments) -> anyhow::Result<()> {
    let (listener, metrics) = (Listener::bind(listen, &tls).await?, Metrics::default());
    let manager = trust.endpoint(&server)?.timeout(HEALTH_LIMIT).connect_lazy();
    let routes = Router::new()
        .route("/healthz", get(health))
        .fallback(async || {
            (StatusCode::NOT_FOUND, Json(json!({"detail": "the only route is /healthz"})))
        })
        .with_state(manager.clone());
    let is_ready = move || check(manager.clone());
    let monitor = Service::monitor(monitor.monitor_listen, &tls, &metrics, is_ready).await?;
    process::announce_ready(&[&listener.url(), &monitor]);
    listener.serve(metrics.observe(routes)).await
}

async fn health(State(manager): State<Channel>) -> (StatusCode, Json<Value>) {
    match check(manager).await {
        Ok(()) => (StatusCode::OK, Json(json!({"status": "ok"}))),
        Err(detail) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"detail": detail}))),
    }
}

async fn check(manager: Channel) -> Result<(), String> {
    match HealthClient::new(manager).check(HealthCheckRequest::default()).await {
        Ok(answer) if answer.get_ref().status() == ServingStatus::Serving => Ok(()),
        _ => Err("the deployment manager does not answer".to_owned()),
    }
}
