//! `nats-accounts`: what `up` does for its own nats-server, for one of a cluster.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tiltyard_host::{DataDir, net::Trust, process};
use tiltyard_log::{Bus, Keys, settings::NatsSettings};

use crate::{output::note, platform::Accounts};

const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct NatsAccounts {
    /// The file that the server's accounts include
    #[arg(long, value_name = "FILE")]
    pub(crate) file: PathBuf,
    /// The server's pid_file, by which it is told to read that again
    #[arg(long, value_name = "FILE")]
    pub(crate) pid_file: PathBuf,
    #[command(flatten)]
    pub(crate) nats: NatsSettings,
}

pub(crate) async fn run(
    arguments: NatsAccounts,
    data_dir: DataDir,
    trust: Trust,
) -> anyhow::Result<()> {
    let NatsAccounts { file, pid_file, nats } = arguments;
    // It starts with its server, whose cluster cannot answer until most of the others have too.
    let keys = loop {
        match async {
            Keys::open(&Bus::connect(&nats, &trust, &data_dir, "nats-accounts").await?).await
        }
        .await
        {
            Ok(keys) => break keys,
            Err(error) => note(&format!("warning: {error}; trying again")),
        }
        tokio::time::sleep(RETRY_DELAY).await;
    };
    process::announce_ready(&[&nats.nats_url]);
    let reload = Box::new(move || hang_up(&pid_file));
    match (Accounts { file, reload, nats_url: nats.nats_url, trust }).keep_current(&keys).await {}
}

fn hang_up(pid_file: &Path) -> io::Result<()> {
    let pid = fs::read_to_string(pid_file).ok().and_then(|text| text.trim().parse().ok());
    let pid = pid.filter(|pid| *pid > 0).and_then(Pid::from_raw).ok_or_else(|| {
        io::Error::other(format!(
            "{} has no process id; check the server's pid_file",
            pid_file.display()
        ))
    })?;
    Ok(kill_process(pid, Signal::HUP)?)
}
