//! `reward`: trains a judge on people's choices, and checks one against them.

mod check;
mod train;

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use tiltyard_domain::progress::Said;
use tiltyard_host::{
    net::grpc::Clients,
    process::{self, blocking},
    settings::DataDirSetting,
};
use tokio_util::sync::CancellationToken;

use crate::{
    client::Remote,
    on_demand::{Start, with_platform},
    output::{Narrator, Output, standard_input},
    platform::cannot_run,
};

const NO_VOTES: &str = "no vote by a person has a winner and its text; vote on battles, or send \
    votes with their replies to POST /votes";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Trains a judge on pairs of a chosen and a rejected reply, with no platform running
    Train(train::Train),
    /// Says how often a judge chooses as people did
    Check(check::Check),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Pairs {
    /// TRL's `prompt`, `chosen` and `rejected`, as JSON Lines or an array; `-` is standard input
    pairs: Option<PathBuf>,
    /// Takes people's votes from the platform, in place of a file
    #[arg(long)]
    from_votes: bool,
}

/// Where a command runs, and where it finds the platform.
pub(crate) struct Setting<'a> {
    pub(crate) remote: Remote,
    pub(crate) data_dir: &'a DataDirSetting,
    pub(crate) shutdown: &'a CancellationToken,
}

pub(crate) async fn run(
    command: Command,
    setting: Setting<'_>,
    output: Output,
) -> anyhow::Result<()> {
    match command {
        Command::Train(train) => train::run(train, setting, output).await,
        Command::Check(check) => check::run(check, setting, output).await,
    }
}

impl Setting<'_> {
    async fn with_platform<T>(
        self,
        work: impl AsyncFnOnce(&Clients) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let Self { remote, data_dir, shutdown } = self;
        let work = async |clients: &Clients, _| work(clients).await;
        with_platform(Start::IfThereIsALog, remote, data_dir, shutdown, work)
            .await?
            .context("interrupted")
    }
}

/// Pairs that the scorer can open.
enum PairsInput {
    Named(PathBuf),
    /// With what messages call it. It has no name, so people's chats cannot be left behind in it.
    Temporary(File, &'static str),
}

impl PairsInput {
    async fn open(path: PathBuf, shutdown: &CancellationToken) -> anyhow::Result<Self> {
        // The scorer's own standard input is what ties it to this process.
        if path != Path::new("-") && path != Path::new("/dev/stdin") {
            return Ok(Self::Named(path));
        }
        let file = tempfile::tempfile()?;
        let mut copy = file.try_clone()?;
        let copied = blocking(move || io::copy(&mut standard_input(), &mut copy));
        shutdown.run_until_cancelled(copied).await.context("interrupted")??;
        Ok(Self::Temporary(file, "standard input"))
    }

    /// Has the scorer's own program do `task`, which is a subcommand and its options.
    async fn give_to_scorer<T: DeserializeOwned>(
        &self,
        task: &[&OsStr],
        shutdown: &CancellationToken,
    ) -> anyhow::Result<T> {
        let (path, called) = match self {
            Self::Named(path) => (path.clone(), path.display().to_string()),
            Self::Temporary(file, called) => {
                let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
                (path.into(), (*called).to_owned())
            }
        };
        let program = process::sibling("tiltyard-scorer")?;
        let mut command = tokio::process::Command::new(&program);
        command.args(task).arg(format!("--called={called}")).arg("--").arg(path);
        // Its standard error should hold nothing but the reason for a failure.
        command.env("TILTYARD_LOG", "off");
        let (mut narrator, mut found) = (Narrator::default(), None);
        let ended = process::run_reporting(command, shutdown, |said| match said {
            Said::Report(report) => narrator.show(report),
            Said::Result { result } => found = Some(result),
        });
        let (status, reason) = ended.await.with_context(|| cannot_run(&program))?;
        let Some(result) = found else {
            ensure!(reason.is_empty(), reason);
            bail!("the scorer stopped ({status}); if memory ran out, use a smaller model");
        };
        Ok(result)
    }
}
