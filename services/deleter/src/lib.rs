//! The ISVCDeleter and MKMLModelDeleter stages: stops a service, and deletes what was stored for it.

mod deleter;
mod doctor;
mod garbage;
mod sweep;

use std::{process::ExitCode, sync::Arc};

use clap::{CommandFactory, Parser};
use tiltyard_cluster::ClusterSettings;
use tiltyard_domain::event::Stage;
use tiltyard_host::{config, process};
use tiltyard_log::{RpcServer, Secrets, Service, Topic, settings::ServiceSettings, worker};
use tiltyard_store::{Buckets, StoreSettings};

use crate::deleter::Deleter;

/// Stops the services of inactive and failed models, and deletes the artifacts of torn-down ones.
#[derive(Parser)]
#[command(name = "tiltyard-deleter", version)]
#[command(after_help = "Examples:\n  tiltyard-deleter --config tiltyard.toml")]
struct Arguments {
    #[command(flatten)]
    store: StoreSettings,
    #[command(flatten)]
    buckets: Buckets,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let Arguments { store, buckets, cluster, service } = config::parse::<Arguments>(all_settings);
    process::run(|shutdown| async move {
        let service = Service::start(Stage::Delete.worker(), service).await?;
        let deleter = Arc::new(Deleter {
            bus: service.bus.clone(),
            cluster: cluster.open(&service).await?,
            store: store.open(service.data_dir.store())?,
            buckets,
            secrets: Secrets::open(&service).await?,
            data_dir: service.data_dir.clone(),
        });
        let questions = RpcServer::open(&service.bus, Topic::Deleter).await?;
        let lookups = RpcServer::open(&service.bus, Topic::Store).await?;
        tokio::select! {
            result = lookups.serve(async |question| deleter.look_up(question).await) => result,
            result = worker::run(Arc::clone(&deleter), &service, shutdown) => result,
            result = questions.serve(async |request| deleter.examine(request).await) => result,
            never = deleter.sweep_every(service.settings.worker.sweep_interval) => match never {},
        }
    })
}
