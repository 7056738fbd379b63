//! Runs a command against the platform that is up, or else against one that lasts as long as it does.

use std::time::{Duration, Instant};

use tiltyard_host::{DataDir, net::grpc::Clients, settings::DataDirSetting};
use tiltyard_log::damage::StoreFiles;
use tokio_util::sync::CancellationToken;

use crate::{
    client::{self, Remote},
    connection::Connection,
    output::note,
    platform::{self, Kind, Platform},
};

/// For a platform that another command is starting or stopping.
const SETTLE_LIMIT: Duration = Duration::from_mins(1);
const SETTLE_POLL: Duration = Duration::from_millis(100);

/// When a command starts a platform, if none is up.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    Never,
    /// For what follows a comparison.
    IfThereIsALog,
    Always,
}

/// How long the platform lasts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lifetime {
    ItsOwn,
    ThisCommand,
}

/// Returns `None` on `shutdown`.
pub(crate) async fn with_platform<T>(
    start: Start,
    remote: Remote,
    data_dir: &DataDirSetting,
    shutdown: &CancellationToken,
    work: impl AsyncFnOnce(&Clients, Lifetime) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    let is_needed = match (start, &remote.server) {
        (Start::Never, _) | (_, Some(_)) => false,
        (Start::IfThereIsALog, None) => StoreFiles::of(&data_dir.resolve()?).exist(),
        (Start::Always, None) => true,
    };
    let connected = async |remote, lifetime| {
        let (clients, pulse) = client::find(remote, data_dir).await?;
        tokio::select! {
            result = work(&clients, lifetime) => result,
            silence = pulse.until_lost() => Err(silence),
        }
    };
    if !is_needed || !is_down(&data_dir.resolve()?, shutdown).await {
        return shutdown.run_until_cancelled(connected(remote, Lifetime::ItsOwn)).await.transpose();
    }
    let home = data_dir.resolve()?;
    note(&format!("No platform is up, so one runs for this command, in {}", home.root().display()));
    let work = async |_| connected(remote, Lifetime::ThisCommand).await;
    Platform::run(&home, Kind::Temporary, shutdown, work).await
}

/// A platform that was killed leaves its `connection.json` behind.
async fn is_down(data_dir: &DataDir, shutdown: &CancellationToken) -> bool {
    let began = Instant::now();
    while began.elapsed() < SETTLE_LIMIT && !shutdown.is_cancelled() {
        if let Ok(found) = Connection::read(data_dir)
            && client::connect(&found.grpc, &found.token, &found.trust()).await.is_ok()
        {
            return false;
        }
        if !platform::is_locked(data_dir) {
            return true;
        }
        tokio::time::sleep(SETTLE_POLL).await;
    }
    false
}
