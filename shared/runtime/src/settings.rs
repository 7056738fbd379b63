//! Settings that several services share. Each is a flag and an environment variable.

use std::{io, net::SocketAddr, num::NonZeroU32, path::PathBuf, time::Duration};

use etcetera::BaseStrategy;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tiltyard_domain::budget::{Budget, Resource};

use crate::{
    DataDir,
    net::{TlsSettings, Trust},
};

#[derive(Debug, Clone, clap::Args)]
pub struct DataDirSetting {
    /// Where state is kept [default: tiltyard in your data directory]
    #[arg(long, env = "TILTYARD_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

impl DataDirSetting {
    pub fn resolve(&self) -> io::Result<DataDir> {
        if let Some(path) = &self.data_dir {
            return DataDir::new(path);
        }
        let home = etcetera::choose_base_strategy()
            .map_err(|_| io::Error::other("there is no home directory; set TILTYARD_DATA_DIR"))?;
        DataDir::new(&home.data_dir().join("tiltyard"))
    }
}

#[derive(Clone, clap::Args)]
pub struct NatsSettings {
    /// The server, or a cluster's servers with commas between
    #[arg(long, env = "TILTYARD_NATS_URL", value_name = "URL")]
    pub nats_url: String,
    /// A user of the account that holds the streams
    #[arg(long, env = "TILTYARD_NATS_USER")]
    pub nats_user: String,
    #[arg(long, env = "TILTYARD_NATS_PASSWORD", hide_env_values = true)]
    pub nats_password: String,
    /// How many servers of a cluster keep a copy of each stream
    #[arg(long, env = "TILTYARD_NATS_REPLICAS", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5))]
    pub nats_replicas: u8,
}

impl NatsSettings {
    /// For a caller that leaves the number of copies to the services.
    pub fn new(url: &str, user: &str, password: &str) -> Self {
        let [nats_url, nats_user, nats_password] = [url, user, password].map(str::to_owned);
        Self { nats_url, nats_user, nats_password, nats_replicas: 1 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// Child processes of the deployer
    Local,
    /// InferenceServices on Kubernetes
    Kserve,
}

#[derive(Debug, Clone, clap::Args)]
pub struct WorkerSettings {
    /// How often a stage is tried before a passing fault fails it
    #[arg(long, env = "TILTYARD_ATTEMPTS", default_value = "3")]
    pub attempts: NonZeroU32,
    /// The wait before the second attempt; it doubles for each later one
    #[arg(long, env = "TILTYARD_RETRY_DELAY", default_value = "5s", value_parser = humantime::parse_duration)]
    pub retry_delay: Duration,
    /// How long a worker may be silent before its work goes to another
    #[arg(long, env = "TILTYARD_LEASE", default_value = "15s", value_parser = positive_duration)]
    pub lease: Duration,
    /// How long one attempt at a stage may take
    #[arg(long, env = "TILTYARD_STAGE_DEADLINE", default_value = "2h", value_parser = positive_duration)]
    pub stage_deadline: Duration,
    /// How long a stage may wait for room before it fails
    #[arg(long, env = "TILTYARD_WAIT_LIMIT", default_value = "2h", value_parser = positive_duration)]
    pub wait_limit: Duration,
    /// How often to look for lost work, expired submissions and orphans
    #[arg(long, env = "TILTYARD_SWEEP_INTERVAL", default_value = "1m", value_parser = positive_duration)]
    pub sweep_interval: Duration,
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct MonitorSettings {
    /// Where to serve /healthz, /readyz and /metrics; port 0 takes a free one
    #[arg(
        long,
        env = "TILTYARD_MONITOR_LISTEN",
        default_value = "127.0.0.1:0",
        value_name = "ADDRESS"
    )]
    pub monitor_listen: SocketAddr,
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct MemorySetting {
    /// What all predictors together may take; later ones wait [default: three quarters of the memory; on KServe, no limit]
    #[arg(long, env = "TILTYARD_MEMORY_BUDGET", value_name = "SIZE", value_parser = bytes)]
    memory_budget: Option<u64>,
}

impl MemorySetting {
    pub fn budget(self, backend: Backend) -> Budget {
        let default = || {
            // There the scheduler knows what the nodes have, and this machine's memory says nothing.
            if backend == Backend::Kserve {
                return u64::MAX;
            }
            let system = System::new_with_specifics(
                RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
            );
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 4
                * 3
        };
        Budget { resource: Resource::Memory, bytes: self.memory_budget.unwrap_or_else(default) }
    }
}

/// What every service that reads the event log takes.
#[derive(Clone, clap::Args)]
pub struct ServiceSettings {
    /// Where predictors run
    #[arg(long, env = "TILTYARD_BACKEND", value_enum, default_value = "local")]
    pub backend: Backend,
    #[command(flatten)]
    pub data_dir: DataDirSetting,
    #[command(flatten)]
    pub nats: NatsSettings,
    #[command(flatten)]
    pub worker: WorkerSettings,
    #[command(flatten)]
    pub monitor: MonitorSettings,
    #[command(flatten)]
    pub tls: TlsSettings,
    #[command(flatten)]
    pub trust: Trust,
}

/// Parses a limit such as `30s` or `2h`.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_hours(365 * 24);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| (Duration::from_micros(1)..=YEAR).contains(duration))
        .ok_or_else(|| {
            "use a time above zero and up to a year, such as 500ms, 30s or 2h".to_owned()
        })
}

/// Parses a size such as `500MB` or `2 GiB`.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "use a size such as 500MB or 20GB")
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct SafetyFloor {
    /// A model takes traffic only once its safety_score has reached this; from 0 to 1
    #[arg(long, env = "TILTYARD_SAFETY_FLOOR", value_parser = share)]
    pub safety_floor: Option<f64>,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("use a number from 0 to 1, such as 0.9")
}
