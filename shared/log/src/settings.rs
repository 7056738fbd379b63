//! The settings of every service that reads the event log.

use std::{num::NonZeroU32, time::Duration};

use tiltyard_host::{
    net::{TlsSettings, Trust},
    settings::{Backend, DataDirSetting, MonitorSettings, positive_duration},
};

#[derive(Clone, clap::Args)]
pub struct NatsSettings {
    /// The server, or a cluster's servers with commas between
    #[arg(long, env = "TILTYARD_NATS_URL", value_name = "URL,...")]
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

/// What every service that reads the event log takes.
#[derive(Clone, clap::Args)]
pub struct ServiceSettings {
    /// Where predictors run
    #[arg(long, env = "TILTYARD_BACKEND", value_enum, default_value = "local")]
    pub backend: Backend,
    /// What Hub tokens and endpoints' keys are encrypted with [default: the password for NATS]
    #[arg(long, env = "TILTYARD_SECRETS_KEY", hide_env_values = true, value_name = "KEY")]
    pub secrets_key: Option<String>,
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
