//! The MKMLKubeTemplater and ISVCDeployer stages: renders an inference service and starts it.

mod deployer;
mod template;

mod watchdog;

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::{CommandFactory, Parser};
use tiltyard_cluster::{Cluster, ClusterSettings, kserve::StartLimits};
use tiltyard_domain::event::Stage;
use tiltyard_host::{
    config, process,
    settings::{Backend, MemorySetting, positive_duration},
};
use tiltyard_log::{RpcServer, Service, Topic, settings::ServiceSettings, worker};
use tiltyard_store::StoreSettings;
use tokio_util::sync::CancellationToken;

use crate::{
    deployer::Deployer,
    template::{PodSettings, Templater},
    watchdog::Watchdog,
};

/// Starts the inference services of submitted models, as its own children or on KServe.
#[derive(Parser)]
#[command(name = "tiltyard-deployer", version)]
#[command(after_help = "Examples:\n  tiltyard-deployer --config tiltyard.toml --backend kserve")]
struct Arguments {
    /// How long a service may take to load its model and answer
    #[arg(long, env = "TILTYARD_READY_LIMIT", default_value = "10m", value_parser = positive_duration)]
    ready_limit: Duration,
    /// On KServe, how long a container that has failed may take to recover
    #[arg(long, env = "TILTYARD_LOAD_GRACE", default_value = "2m", value_parser = positive_duration)]
    load_grace: Duration,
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
    cluster: ClusterSettings,
    #[command(flatten)]
    service: ServiceSettings,
    #[command(flatten)]
    pods: PodSettings,
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let arguments = config::parse::<Arguments>(all_settings);
    process::run(|shutdown| serve(arguments, shutdown))
}

async fn serve(arguments: Arguments, shutdown: CancellationToken) -> anyhow::Result<()> {
    anyhow::ensure!(
        arguments.service.backend == Backend::Local || arguments.store.s3_endpoint.is_some(),
        "pods cannot read a directory store, so the kserve backend needs S3; set TILTYARD_S3_ENDPOINT"
    );
    let templater =
        Templater::new(arguments.pods, arguments.cluster.namespace.clone(), &arguments.store)?;
    let service = Service::start(Stage::Deploy.worker(), arguments.service).await?;
    let tls = service.settings.tls.environment(&service.settings.trust)?;
    let tls = tls.into_iter().map(|(name, file)| (name, file.display().to_string()));

    let deployer = Arc::new(Deployer {
        cluster: arguments.cluster.open(&service).await?,
        templater,
        store: arguments.store.open(service.data_dir.store())?,
        predictor: arguments
            .predictor
            .map_or_else(|| process::sibling("tiltyard-predictor"), Ok)?,
        predictor_environment: arguments.store.environment().into_iter().chain(tls).collect(),
        limits: StartLimits { ready: arguments.ready_limit, load_grace: arguments.load_grace },
        memory: arguments.memory.budget(service.settings.backend),
        crash_limit: arguments.crash_limit.get(),
    });
    let watchdog =
        Watchdog { deployer: &deployer, bus: &service.bus, interval: arguments.health_interval };
    shutdown.run_until_cancelled(watchdog.restore()).await.transpose()?;
    let questions = RpcServer::open(&service.bus, Topic::Deployer).await?;
    let result = tokio::select! {
        result = worker::run(Arc::clone(&deployer), &service, shutdown) => result,
        result = questions.serve(async |request| deployer.show(&service.bus, request).await) => result,
        never = watchdog.watch() => match never {},
    };
    if let Cluster::Local(processes) = &deployer.cluster {
        processes.stop_own().await;
    }
    result
}
