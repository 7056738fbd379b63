//! The MKMLizer stage: fetches a model and its reward model, quantizes them, and stores them.

mod checkout;
mod convert;
mod device;
mod hub;
mod inspection;
mod mkmlizer;
mod standalone;
mod task;
mod worker;

use std::process::ExitCode;

use clap::Parser;
use tiltyard_runtime::{Service, process, settings::ServiceSettings};
use tiltyard_store::{Buckets, StoreSettings};

use crate::{
    mkmlizer::{Mkmlizer, MkmlizerSettings},
    worker::QuantizeWorker,
};

/// Downloads, quantizes and stores submitted models.
#[derive(Parser)]
#[command(name = "tiltyard-mkmlizer", version)]
enum Command {
    /// Takes submissions from the event log
    Work(Box<Work>),
    /// Quantizes one model into a folder, and reports in JSON lines; `tiltyard quantize` runs this
    Quantize(Box<standalone::Arguments>),
}

#[derive(clap::Args)]
struct Work {
    #[command(flatten)]
    mkmlizer: MkmlizerSettings,
    #[command(flatten)]
    store: StoreSettings,
    #[command(flatten)]
    buckets: Buckets,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    process::run(|shutdown| async move {
        let settings = match command {
            Command::Quantize(arguments) => return standalone::run(*arguments, shutdown).await,
            Command::Work(settings) => settings,
        };
        let service = Service::start("mkmlizer", settings.service).await?;
        let data_dir = service.data_dir.clone();
        let worker = QuantizeWorker {
            mkmlizer: Mkmlizer::new(settings.mkmlizer)?,
            store: settings.store.open(data_dir.store())?,
            buckets: settings.buckets,
            data_dir,
        };
        tiltyard_runtime::worker::run(worker.into(), &service, shutdown).await
    })
}
