//! The MKMLKubeTemplater and ISVCDeployer stages: renders an inference service and starts it.

mod crashes;
mod deployer;
mod footprints;
mod losses;
mod shrinker;
mod watchdog;

use std::{num::NonZeroUsize, process::ExitCode, sync::Arc, time::Duration};

use clap::{CommandFactory, Parser};
use tiltyard_cluster::LaunchSettings;
use tiltyard_domain::event::Stage;
use tiltyard_host::{config, process, settings::positive_duration};
use tiltyard_log::{RpcServer, Service, Topic, settings::ServiceSettings, worker};
use tokio_util::sync::CancellationToken;

use crate::{deployer::Deployer, watchdog::Watchdog};

/// Starts the inference services of submitted models, as its own children or on KServe.
#[derive(Parser)]
#[command(name = "tiltyard-deployer", version)]
#[command(after_help = "Examples:\n  tiltyard-deployer --config tiltyard.toml --backend kserve")]
struct Arguments {
    /// A submission fails when its predictor is lost this often within ten minutes, or without passing
    #[arg(long, env = "TILTYARD_CRASH_LIMIT", default_value = "3")]
    crash_limit: NonZeroUsize,
    /// How often each predictor is checked
    #[arg(long, env = "TILTYARD_HEALTH_INTERVAL", default_value = "2s", value_parser = positive_duration)]
    health_interval: Duration,
    #[command(flatten)]
    service: ServiceSettings,
    #[command(flatten)]
    launch: LaunchSettings,
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let arguments = config::parse::<Arguments>(all_settings);
    process::run(|shutdown| serve(arguments, shutdown))
}

async fn serve(arguments: Arguments, shutdown: CancellationToken) -> anyhow::Result<()> {
    let Arguments { crash_limit, health_interval, service, launch } = arguments;
    launch.check(service.backend)?;
    let service = Service::start(Stage::Deploy.worker(), service).await?;
    let (bus, launcher) = (&service.bus, launch.open(&service).await?);
    let deployer =
        Arc::new(Deployer { bus: bus.clone(), launcher, crash_limit: crash_limit.get() });
    let watchdog = Watchdog { launcher: &deployer.launcher, bus, interval: health_interval };
    let renders = RpcServer::open(bus, Topic::Deployer).await?;
    let loads = RpcServer::open(bus, Topic::Loader).await?;
    let result = tokio::select! {
        result = worker::run(Arc::clone(&deployer), &service, shutdown) => result,
        result = renders.serve(async |request| deployer.render(request).await) => result,
        result = loads.serve(async |question| deployer.load(question).await) => result,
        never = watchdog.watch() => match never {},
        never = shrinker::run(&deployer, health_interval) => match never {},
    };
    if let Some(loader) = deployer.launcher.loader() {
        loader.stop_own().await;
    }
    result
}
