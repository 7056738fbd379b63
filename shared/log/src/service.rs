//! What a service has once it has started.

use anyhow::Context;
use futures_util::future::BoxFuture;
use tiltyard_host::{DataDir, monitor, process, telemetry::Metrics};

use crate::{Bus, settings::ServiceSettings};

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
    pub fn start(
        name: &'static str,
        settings: ServiceSettings,
    ) -> BoxFuture<'static, anyhow::Result<Self>> {
        Box::pin(async move {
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
                monitor::serve(settings.monitor.monitor_listen, &settings.tls, &metrics, is_ready)
                    .await?;
            Ok(Self { bus, data_dir, metrics, settings, monitor_url })
        })
    }

    /// `own` is the address of the service's own API, if it has one.
    pub fn announce_ready(&self, own: Option<&str>) {
        process::announce_ready(&Vec::from_iter(own.into_iter().chain([&*self.monitor_url])));
    }
}
