//! `backup` and `restore`.

use std::{
    fs::File,
    io::{BufReader, BufWriter},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use serde_json::json;
use tiltyard_host::{DataDir, net::Trust, process::blocking};
use tiltyard_log::{
    Bus, Keys,
    arena::VoteLog,
    backup::{self, Saved},
    damage::{StoreFiles, ensure_whole},
    settings::NatsSettings,
};
use tokio_util::sync::CancellationToken;

use crate::{
    output::{Output, note},
    platform, show,
};

#[derive(clap::Args)]
pub(crate) struct BackupFile {
    pub(crate) file: PathBuf,
    /// A NATS server of your own [default: that of the data directory]
    #[arg(long, env = "TILTYARD_NATS_URL", value_name = "URL", requires_all = ["nats_user", "nats_password"])]
    pub(crate) nats_url: Option<String>,
    /// A user of the account that holds the streams
    #[arg(long, env = "TILTYARD_NATS_USER")]
    pub(crate) nats_user: Option<String>,
    #[arg(long, env = "TILTYARD_NATS_PASSWORD", hide_env_values = true)]
    pub(crate) nats_password: Option<String>,
}

pub(crate) async fn save(
    target: BackupFile,
    salvage: bool,
    data_dir: &DataDir,
    trust: &Trust,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let path = std::path::absolute(&target.file)?;
    let unwritable = || format!("cannot write {}", path.display());
    ensure!(!path.exists(), "{} exists already; name a new file", path.display());
    let (own, files) = (own_server(&target), StoreFiles::of(data_dir));
    ensure!(
        own.is_some() || files.exist(),
        "there is no log in {}; set TILTYARD_DATA_DIR to the platform's data directory",
        data_dir.root().display()
    );
    let file =
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path)).with_context(unwritable)?;
    let writer = BufWriter::new(file.reopen().with_context(unwritable)?);
    let Saved { messages, damage } = match own {
        None if salvage => blocking(move || backup::salvage(&files, writer)).await?,
        _ => {
            let running = match own {
                Some(nats) => Some(Bus::connect(&nats, trust, data_dir, "backup").await?),
                None => platform::running_bus(data_dir).await,
            };
            // A server that is started for the while has its files checked then.
            if running.is_some() && target.nats_url.is_none() {
                platform::check_files(data_dir).await?;
            }
            with_bus(running, data_dir, shutdown, async |bus| backup::save(bus, writer).await)
                .await?
        }
    };
    if !salvage {
        ensure_whole(&damage)?;
    }
    file.as_file().sync_all().with_context(unwritable)?;
    file.persist_noclobber(&path).with_context(unwritable)?;
    let lost = Vec::from_iter(damage.iter().filter(|damage| damage.is_grave));
    let summary = json!({"file": path.to_string_lossy(), "messages": messages, "damage": lost});
    output.document(&summary, |_| {
        let lost = lost.iter().map(|damage| format!("\nLeft out, because {damage}"));
        format!("Saved {messages} messages: {}{}", path.display(), String::from_iter(lost))
    })
}

pub(crate) async fn restore(
    source: BackupFile,
    enable_keys: bool,
    data_dir: &DataDir,
    trust: &Trust,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let path = &source.file;
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let work = async |bus: &Bus| {
        let count = backup::restore(bus, BufReader::new(file)).await?;
        // They may sum up messages that a salvage has left out.
        std::fs::remove_dir_all(data_dir.checkpoints()).ok();
        let keys = Keys::open(bus).await?;
        let keys = if enable_keys { keys.valid().await? } else { keys.suspend_all().await? };
        // Leaves checkpoints, so that the first start is as quick as any other.
        bus.catalog.read(|_| ()).await?;
        VoteLog::open(bus, data_dir).await?.read(|_, _| ()).await?;
        Ok((count, keys))
    };
    let running = match own_server(&source) {
        Some(nats) => Some(Bus::connect(&nats, trust, data_dir, "backup").await?),
        None => None,
    };
    let restored = with_bus(running, data_dir, shutdown, work).await;
    let (messages, keys) =
        restored.with_context(|| format!("cannot restore {}", path.display()))?;
    let summary = json!({"file": path.to_string_lossy(), "messages": messages, "keys": keys});
    output.document(&summary, |_| {
        let restored = format!("Restored {messages} messages: {}", path.display());
        let state = match enable_keys {
            _ if keys.is_empty() => return restored,
            true => "These keys are valid again.",
            false => {
                "These keys were valid then, and are suspended, since some may have been revoked later. \
                 Once the platform is up, run `tiltyard keys enable ID|NAME` for those that you want."
            }
        };
        format!("{restored}\n\n{state}\n{}", show::keys(&keys))
    })
}

fn own_server(arguments: &BackupFile) -> Option<NatsSettings> {
    let BackupFile { nats_url, nats_user, nats_password, .. } = arguments;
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
