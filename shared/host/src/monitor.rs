//! The routes by which an orchestrator and Prometheus watch a service.

use std::net::SocketAddr;

use axum::{Json, Router, http::StatusCode, routing::get};
use serde_json::json;

use crate::{
    net::{Listener, TlsSettings},
    telemetry::Metrics,
};

/// Serves `/healthz`, `/readyz` and `/metrics` for as long as the process lives. Returns the URL.
pub async fn serve<F: Future<Output = Result<(), String>> + Send>(
    address: SocketAddr,
    tls: &TlsSettings,
    metrics: &Metrics,
    is_ready: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> anyhow::Result<String> {
    let readiness = move || async move {
        match is_ready().await {
            Ok(()) => (StatusCode::OK, Json(json!({"status": "ok"}))),
            Err(detail) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"detail": detail}))),
        }
    };
    let routes = Router::new()
        .route("/healthz", get(Json(json!({"status": "ok"}))))
        .route("/readyz", get(readiness))
        .route("/metrics", metrics.route());
    let listener = Listener::bind(address, tls).await?;
    let url = listener.url();
    tokio::spawn(listener.serve(routes));
    Ok(url)
}
