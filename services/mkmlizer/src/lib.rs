//! The MKMLizer stage: fetches a model and its reward model, quantizes them, and stores them.

mod adapter;
mod builder;
mod checkout;
mod convert;
mod device;
mod dry_run;
mod export;
mod hub;
mod inspection;
mod mkmlizer;
mod offers;
mod planned;
mod resubmission;
mod scratch;
mod speed;
mod standalone;
mod sums;
mod task;
mod upload;
mod version;
mod worker;

use std::{process::ExitCode, sync::Arc};

use clap::{CommandFactory, Parser};
use tiltyard_domain::{
    budget::{Budget, Resource},
    event::Stage,
};
use tiltyard_host::{
    FolderRoots, config, process,
    settings::{LatencyLimit, MemorySettings, bytes},
    vllm::VllmSettings,
};
use tiltyard_log::{RpcServer, Secrets, Service, Topic, settings::ServiceSettings};
use tiltyard_store::{BaseCache, Buckets, StoreSettings};
use tokio_util::sync::CancellationToken;

use crate::{
    mkmlizer::{Mkmlizer, MkmlizerSettings},
    offers::Offers,
    sums::FileSums,
    worker::QuantizeWorker,
};

/// Downloads, quantizes and stores submitted models.
#[derive(Parser)]
#[command(name = "tiltyard-mkmlizer", version)]
#[command(after_help = "Examples:\n  tiltyard-mkmlizer work --config tiltyard.toml")]
enum Command {
    /// Takes submissions from the event log
    Work(Box<Work>),
    /// Quantizes one model into a folder, and reports in JSON lines; `tiltyard quantize` runs this
    Quantize(Box<standalone::Arguments>),
}

#[derive(clap::Args)]
struct Work {
    /// What all stored artifacts together may take; later submissions wait [default: no limit]
    #[arg(long, env = "TILTYARD_STORAGE_BUDGET", value_name = "SIZE", value_parser = bytes)]
    storage_budget: Option<u64>,
    /// Lets every developer reach what HF_TOKEN can; otherwise it is for admins alone
    #[arg(long, env = "TILTYARD_SHARE_HF_TOKEN", value_parser = clap::builder::BoolishValueParser::new())]
    share_hf_token: bool,
    #[command(flatten)]
    memory: MemorySettings,
    #[command(flatten)]
    roots: FolderRoots,
    #[command(flatten)]
    vllm: VllmSettings,
    #[command(flatten)]
    latency: LatencyLimit,
    #[command(flatten)]
    mkmlizer: MkmlizerSettings,
    #[command(flatten)]
    store: StoreSettings,
    #[command(flatten)]
    buckets: Buckets,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn command() -> clap::Command {
    Command::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let command = config::parse::<Command>(all_settings);
    process::run(|shutdown| async move {
        match command {
            Command::Quantize(arguments) => standalone::run(*arguments, shutdown).await,
            Command::Work(settings) => work(*settings, shutdown).await,
        }
    })
}

async fn work(settings: Work, shutdown: CancellationToken) -> anyhow::Result<()> {
    let service = Service::start(Stage::Quantize.worker(), settings.service).await?;
    let store = settings.store.open(service.data_dir.store())?;
    let bases = BaseCache(service.data_dir.bases());
    let worker = Arc::new(QuantizeWorker {
        mkmlizer: Mkmlizer::new(settings.mkmlizer, Some(bases.clone()))?,
        bases,
        roots: settings.roots,
        vllm: settings.vllm,
        latency_limit: settings.latency.latency_limit,
        offers: Offers {
            catalog: service.bus.catalog.clone(),
            store: store.clone(),
            sums: FileSums::default(),
        },
        store,
        cache_limits: settings.memory.caches.limits(),
        buckets: settings.buckets,
        budget: settings.storage_budget.map(|bytes| Budget { resource: Resource::Storage, bytes }),
        memory: settings.memory.budget(service.settings.backend),
        shares_hf_token: settings.share_hf_token,
        secrets: Secrets::open(&service).await?,
        service: service.clone(),
    });
    // It can have the weights of private models that were torn down.
    std::fs::remove_dir_all(service.data_dir.old_artifact_cache()).ok();
    // A crash may have left these.
    std::fs::remove_dir_all(service.data_dir.dry_runs()).ok();
    let questions = RpcServer::open(&service.bus, Topic::Mkmlizer).await?;
    let versions = RpcServer::open(&service.bus, Topic::Versions).await?;
    let exports = RpcServer::open(&service.bus, Topic::Exports).await?;
    let files = RpcServer::open(&service.bus, Topic::Files).await?;
    tokio::select! {
        result = versions.serve(async |spec| worker.version(spec).await) => result,
        result = exports.serve(async |submission| worker.plan_export(submission).await) => result,
        result = files.serve(async |part| worker.read_file(part).await) => result,
        result = tiltyard_log::worker::run(Arc::clone(&worker), &service, shutdown) => result,
        result = questions.serve(async |request| worker.dry_run(request).await) => result,
        never = scratch::sweep_for_ever(&service) => match never {},
    }
}
