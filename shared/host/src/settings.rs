//! Settings that several services share. Each is a flag and an environment variable.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use etcetera::BaseStrategy;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tiltyard_domain::{
    budget::{Budget, Resource},
    memory::CacheLimits,
};

use crate::DataDir;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// Child processes of the deployer
    Local,
    /// InferenceServices on Kubernetes
    Kserve,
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
pub struct MemorySettings {
    /// What all predictors together may take [default: three quarters of the memory; on KServe, no limit]
    #[arg(long, env = "TILTYARD_MEMORY_BUDGET", value_name = "SIZE", value_parser = bytes)]
    memory_budget: Option<u64>,
    #[command(flatten)]
    pub caches: CacheSettings,
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct CacheSettings {
    /// Tokens of KV cache that a predictor's running requests may hold in all [default: one full request, or several small ones]
    #[arg(long, env = CacheSettings::TOKENS)]
    cache_tokens: Option<u32>,
    /// A predictor's memory for the KV caches of recent prompts; 0 keeps none
    #[arg(long, env = CacheSettings::PREFIX_MB, default_value_t = 256)]
    prefix_cache_mb: u32,
}

impl CacheSettings {
    pub const TOKENS: &str = "TILTYARD_CACHE_TOKENS";
    pub const PREFIX_MB: &str = "TILTYARD_PREFIX_CACHE_MB";

    pub fn limits(self) -> CacheLimits {
        CacheLimits {
            tokens: self.cache_tokens,
            prefix_bytes: u64::from(self.prefix_cache_mb) << 20,
        }
    }
}

impl MemorySettings {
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
pub struct LatencyLimit {
    /// How long one request of the stress check may take; concurrent ones get as long as they would in turn
    #[arg(long, env = "TILTYARD_LATENCY_LIMIT", default_value = "60s", value_parser = positive_duration)]
    pub latency_limit: Duration,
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
