//! What a service has once it has started.

use std::net::SocketAddr;

use anyhow::Context;
use axum::{Json, Router, http::StatusCode, routing::get};
use serde_json::json;

use crate::{
    Bus, DataDir,
    net::{Listener, TlsSettings},
    process,
    settings::ServiceSettings,
    telemetry::Metrics,
};

#[derive(Clone)]
pub struct Service {
    pub bus: Bus,
    pub data_dir: DataDir,
    pub metrics: Metrics,
    pub settings: ServiceSettings,
    monitor_url: String,
}

impl Service {
    /// Connects to NATS, and starts to serve health and metrics.
    pub async fn start(name: &'static str, settings: ServiceSettings) -> anyhow::Result<Self> {
        let (data_dir, metrics) = (settings.data_dir.resolve()?, Metrics::default());
        let bus = Bus::connect(&settings.nats, &settings.trust, &data_dir, name).await.context(
"cannot start; check TILTYARD_NATS_URL, its user and its password, or have `tiltyard up` run this service")?;
        let watched = (bus.clone(), data_dir.clone());
        let is_ready = move || {
            let (bus, data_dir) = watched.clone();
            async move {
                data_dir.check_room().map_err(|failure| failure.to_string())?;
                bus.events.position().await.map(drop).map_err(|error| error.to_string())
            }
        };
        let monitor_url =
            Self::monitor(settings.monitor.monitor_listen, &settings.tls, &metrics, is_ready)
                .await?;
        Ok(Self { bus, data_dir, metrics, settings, monitor_url })
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` for as long as the process lives. Returns the URL.
    pub async fn monitor<F: Future<Output = Result<(), String>> + Send>(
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

    /// `own` is the address of the service's own API, if it has one.
    pub fn announce_ready(&self, own: Option<&str>) {
        process::announce_ready(&Vec::from_iter(own.into_iter().chain([&*self.monitor_url])));
    }
}
