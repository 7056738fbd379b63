//! The MKMLKubeTemplater and ISVCDeployer stages: renders an inference service and starts it.

mod deployer;

mod watchdog;

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::Parser;
use tiltyard_cluster::Cluster;
use tiltyard_domain::event::Stage;
use tiltyard_runtime::{
    Service, process,
    settings::{MemorySetting, ServiceSettings, positive_duration},
    worker,
};
use tiltyard_store::StoreSettings;
use tokio_util::sync::CancellationToken;

use crate::{deployer::Deployer, watchdog::Watchdog};

/// Starts the inference services of submitted models. They run as its children, and end with it.
#[derive(Parser)]
#[command(name = "tiltyard-deployer", version)]
struct Arguments {
    /// How long a service may take to load its model and answer
    #[arg(long, env = "TILTYARD_READY_LIMIT", default_value = "10m", value_parser = positive_duration)]
    ready_limit: Duration,
    /// The predictor's program [default: tiltyard-predictor, beside this one]
    #[arg(long, env = "TILTYARD_PREDICTOR", value_name = "FILE")]
    predictor: Option<PathBuf>,
    #[command(flatten)]
    memory: MemorySetting,
    /// A submission fails when its predictor is lost this often within ten minutes, or without passing
    #[arg(long, env = "TILTYARD_CRASH_LIMIT", default_value = "3")]
    crash_limit: NonZeroUsize,
    /// How often each predictor is checked
    #[arg(long, env = "TILTYARD_HEALTH_INTERVAL", default_value = "2s", value_parser = positive_duration)]
    health_interval: Duration,
    #[command(flatten)]
    store: StoreSettings,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    process::run(|shutdown| serve(arguments, shutdown))
}

async fn serve(arguments: Arguments, shutdown: CancellationToken) -> anyhow::Result<()> {
    let service = Service::start(Stage::Deploy.worker(), arguments.service).await?;
    let tls = service.settings.tls.environment(&service.settings.trust)?;
    let tls = tls.into_iter().map(|(name, file)| (name, file.display().to_string()));

    let deployer = Arc::new(Deployer {
        cluster: Cluster::local(&service)?,
        store: arguments.store.open(service.data_dir.store())?,
        predictor: arguments
            .predictor
            .map_or_else(|| process::sibling("tiltyard-predictor"), Ok)?,
        predictor_environment: arguments.store.environment().into_iter().chain(tls).collect(),
        ready_limit: arguments.ready_limit,
        memory: arguments.memory.budget(),
        crash_limit: arguments.crash_limit.get(),
    });
    let watchdog =
        Watchdog { deployer: &deployer, bus: &service.bus, interval: arguments.health_interval };
    shutdown.run_until_cancelled(watchdog.restore()).await.transpose()?;
    let result = tokio::select! {
        result = worker::run(Arc::clone(&deployer), &service, shutdown) => result,
        never = watchdog.watch() => match never {},
    };
    deployer.cluster.stop_own().await;
    result
}
