//! `backup` and `restore`.

use std::{
    fs::File,
    io::{BufReader, BufWriter},
    path::Path,
};

use anyhow::{Context, ensure};
use serde_json::json;
use tiltyard_runtime::{Bus, DataDir, backup, net::Trust, settings::NatsSettings};
use tokio_util::sync::CancellationToken;

use crate::{
    arguments::Backup,
    output::{Output, note},
    platform,
};

pub(super) async fn save(
    target: Backup,
    data_dir: &DataDir,
    trust: &Trust,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let path = std::path::absolute(&target.file)?;
    let unwritable = || format!("cannot write {}", path.display());
    ensure!(!path.exists(), "{} exists already; name a new file", path.display());
    ensure!(
        target.nats_url.is_some() || platform::has_log(data_dir),
        "there is no log in {}; set TILTYARD_DATA_DIR to the platform's data directory",
        data_dir.root().display()
    );
    let file =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path)).with_context(unwritable)?;
    let work = async |bus: &Bus| backup::save(bus, BufWriter::new(file.as_file())).await;
    let running = match own_server(&target) {
        Some(nats) => Some(Bus::connect(&nats, trust, data_dir, "backup").await?),
        None => platform::running_bus(data_dir).await,
    };
    let count = with_bus(running, data_dir, shutdown, work).await?;
    file.as_file().sync_all().with_context(unwritable)?;
    file.persist_noclobber(&path).with_context(unwritable)?;
    report("Saved", count, &path, output)
}

pub(super) async fn restore(
    source: Backup,
    data_dir: &DataDir,
    trust: &Trust,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let path = &source.file;
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let work = async |bus: &Bus| {
        let count = backup::restore(bus, BufReader::new(file)).await?;
        // Leaves checkpoints, so that the first start is as quick as any other.
        bus.catalog.read(|_| ()).await?;
        bus.vote_log(data_dir).await?.read(|_, _| ()).await?;
        Ok(count)
    };
    let running = match own_server(&source) {
        Some(nats) => Some(Bus::connect(&nats, trust, data_dir, "backup").await?),
        None => None,
    };
    let count = with_bus(running, data_dir, shutdown, work).await;
    report(
        "Restored",
        count.with_context(|| format!("cannot restore {}", path.display()))?,
        path,
        output,
    )
}

fn own_server(arguments: &Backup) -> Option<NatsSettings> {
    let Backup { nats_url, nats_user, nats_password, .. } = arguments;
    Some(NatsSettings::new(nats_url.as_ref()?, nats_user.as_ref()?, nats_password.as_ref()?))
}

/// If no server is `running`, the data directory's is started for the while, with no services.
async fn with_bus<T>(
    running: Option<Bus>,
    data_dir: &DataDir,
    shutdown: &CancellationToken,
    work: impl AsyncFnOnce(&Bus) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    note("Copying the log");
    let result = match running {
        Some(bus) => shutdown.run_until_cancelled(work(&bus)).await.transpose(),
        None => platform::Platform::run_nats_alone(data_dir, shutdown, work).await,
    };
    result?.context("interrupted before the end; begin again")
}

fn report(verb: &str, messages: u64, path: &Path, output: Output) -> anyhow::Result<()> {
    let summary = json!({"file": path.to_string_lossy(), "messages": messages});
    output.document(&summary, |_| format!("{verb} {messages} messages: {}", path.display()))
}
