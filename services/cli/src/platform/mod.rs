//! A whole platform on this machine: NATS and every service, as children of this process.

mod accounts;
mod child;
mod install;
mod logs;
mod nats;
mod state;
mod tether;
mod upkeep;

use std::{
    collections::BTreeMap,
    env,
    net::TcpListener,
    process::Stdio,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::Context;
use futures_util::future::{join_all, select_all};
use tiltyard_host::{
    DataDir,
    net::{TlsSettings, Trust},
    process,
};
use tiltyard_log::{
    Bus, KeptStreams, Keys,
    damage::{StoreFiles, ensure_whole},
    settings::NatsSettings,
};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

pub use self::install::find_nats_server;
pub(crate) use self::install::nats_server_variable;
pub(crate) use self::{
    accounts::Accounts, child::cannot_run, nats::check_files, state::is_locked, tether::Tether,
};
use self::{
    child::Child,
    state::{Secrets, State},
    tether::{Parting, tethered},
};
use crate::connection::{Connection, write_private};

const MANAGER: &str = "deployment-manager";
const GATEWAY: &str = "gateway";
/// Those of one tier do not depend on each other. The manager creates the streams. The deployer
/// comes before those who call the services that it restores, and stops after them.
const TIERS: [&[&str]; 3] =
    [&[MANAGER], &["deployer"], &[GATEWAY, "mkmlizer", "stress-checker", "scorer", "deleter"]];
const ANY_PORT: &str = "127.0.0.1:0";
const LAST_NOTE_LIMIT: Duration = Duration::from_secs(2);
const NICE_VARIABLE: &str = "TILTYARD_BACKGROUND_NICE";
const MONITOR_VARIABLE: &str = "TILTYARD_MONITOR_LISTEN";

pub(crate) enum Kind {
    Lasting {
        http_port: u16,
        tls: TlsSettings,
        trust: Trust,
    },
    /// For one command, which alone calls it.
    Temporary,
    /// Likewise, and keeps to its data directory, so that it leaves nothing in S3.
    Scratch,
}

impl Kind {
    /// The settings that its services do not inherit.
    fn ignored_variables(&self) -> &'static [&'static str] {
        const TLS: [&str; 2] = ["TILTYARD_TLS_CERT", "TILTYARD_TLS_KEY"];
        match self {
            Self::Lasting { .. } => &[],
            Self::Temporary => &TLS,
            Self::Scratch => &[TLS[0], TLS[1], "TILTYARD_BACKEND", "TILTYARD_S3_ENDPOINT"],
        }
    }
}

pub(crate) struct Platform<'a> {
    data_dir: &'a DataDir,
    /// `None` unless it lasts.
    http_port: Option<u16>,
    ignored_variables: &'static [&'static str],
    tls: TlsSettings,
    trust: Trust,
    state: State,
    /// In the order in which they started, from NATS on.
    tiers: Vec<Vec<Child>>,
    /// Once NATS is up.
    streams: Option<KeptStreams>,
    nats_write_failed: Arc<AtomicBool>,
}

impl<'a> Platform<'a> {
    /// Starts everything, keeps it running during `work`, and stops everything again, however that
    /// ends. Returns `None` on `shutdown`.
    pub(crate) async fn run<T>(
        data_dir: &'a DataDir,
        kind: Kind,
        shutdown: &CancellationToken,
        work: impl AsyncFnOnce(Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let mut platform = Self::open(data_dir, kind).await?;
        let life = async {
            let (nats, bus, streams) = platform.start_nats().await?;
            let connection = platform.start_services(nats).await?;
            let keys = Keys::open(&bus).await?;
            let orders = Arc::clone(&platform.tiers[0][0].orders);
            let (to_nats, write_failed) = (Arc::clone(&orders), &platform.nats_write_failed);
            let accounts = Accounts {
                file: nats::keys_file(data_dir),
                reload: Box::new(move || {
                    orders.reload.notify_one();
                    Ok(())
                }),
                nats_url: connection.nats.clone(),
                trust: connection.trust(),
            };
            write_private(&Connection::path(data_dir), &connection)?;
            let lives =
                platform.tiers.iter_mut().flatten().map(|child| Box::pin(child.keep_alive()));
            tokio::select! {
                result = work(connection) => result,
                (never, ..) = select_all(lives) => match never {},
                never = accounts.keep_current(&keys) => match never {},
                never = upkeep::watch_disk(data_dir, write_failed, &to_nats) => match never {},
                never = upkeep::watch_ends(StoreFiles::of(data_dir), &streams) => match never {},
            }
        };
        let result = shutdown.run_until_cancelled(life).await.transpose();
        platform.stop().await;
        result
    }

    /// As [`run`](Self::run), with the log open and nothing acting on it.
    pub(crate) async fn run_nats_alone<T>(
        data_dir: &'a DataDir,
        shutdown: &CancellationToken,
        work: impl AsyncFnOnce(&Bus) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let mut platform = Self::open(data_dir, Kind::Scratch).await?;
        let life = async { work(&platform.start_nats().await?.1).await };
        let result = shutdown.run_until_cancelled(life).await.transpose();
        platform.stop().await;
        result
    }

    async fn open(data_dir: &'a DataDir, kind: Kind) -> anyhow::Result<Self> {
        let ignored_variables = kind.ignored_variables();
        let (http_port, tls, trust) = match kind {
            Kind::Lasting { http_port, tls, trust } => (Some(http_port), tls, trust),
            Kind::Temporary | Kind::Scratch => Default::default(),
        };
        // Their errors are plainer here than from whichever child reads them first.
        tls.server()?;
        trust.authority()?;
        let state = State::open(data_dir).await?;
        if let Some(port) = http_port {
            TcpListener::bind(("127.0.0.1", port)).with_context(|| {
                format!("cannot listen on port {port}; choose another with --port")
            })?;
        }
        let (tiers, streams, nats_write_failed) = Default::default();
        Ok(Self {
            data_dir,
            http_port,
            ignored_variables,
            tls,
            trust,
            state,
            tiers,
            streams,
            nats_write_failed,
        })
    }

    async fn start_nats(&mut self) -> anyhow::Result<(String, Bus, KeptStreams)> {
        self.data_dir.check_room()?;
        let write_failed = Arc::clone(&self.nats_write_failed);
        let server = nats::spawn(self.data_dir, &self.state, &self.tls, write_failed).await?;
        let url = nats::url(self.data_dir, &mut self.tiers.push_mut(vec![server])[0]).await?;
        let bus = connect(&url, &self.state.secrets, &self.trust, self.data_dir).await;
        let hint = "; the certificate must be for 127.0.0.1, and signed by --tls-ca or by an authority that the system knows";
        let hint = if self.tls.tls_cert.is_some() { hint } else { "" };
        let bus = bus.map_err(|error| anyhow::anyhow!("{error}{hint}"))?;
        let streams = KeptStreams::open(&bus).await?;
        ensure_whole(&StoreFiles::of(self.data_dir).note_ends(&streams).await?)?;
        Ok((url, bus, self.streams.insert(streams).clone()))
    }

    async fn start_services(&mut self, nats: String) -> anyhow::Result<Connection> {
        let (mut apis, mut monitors) = (BTreeMap::<_, String>::new(), BTreeMap::new());
        for tier in TIERS {
            let grpc = apis.get(MANAGER).map_or("", String::as_str);
            let children = tier.iter().map(|name| {
                Child::spawn(name, self.command(name, &nats, grpc)?, self.data_dir, None)
            });
            let children = children.collect::<anyhow::Result<_>>()?;
            for child in self.tiers.push_mut(children) {
                let mut urls = child.ready().await.context("the platform could not start")?;
                // After a restart it must be found where it was.
                let monitor = urls.pop().unwrap_or_default();
                child.command.env(MONITOR_VARIABLE, address(&monitor));
                monitors.insert(child.name.to_owned(), monitor);
                if let Some(api) = urls.pop() {
                    child.command.env(listen_variable(child.name), address(&api));
                    apis.insert(child.name, api);
                }
            }
        }
        let Secrets { admin_token, operator_password, .. } = self.state.secrets.clone();
        Ok(Connection {
            http: apis.remove(GATEWAY).unwrap_or_default(),
            grpc: apis.remove(MANAGER).unwrap_or_default(),
            nats,
            token: admin_token,
            nats_user: nats::OPERATOR_USER.to_owned(),
            nats_password: operator_password,
            monitors,
            ca: self.trust.tls_ca.as_ref().map(std::path::absolute).transpose()?,
        })
    }

    /// Other settings reach the service through the environment that it inherits.
    fn command(&self, name: &str, nats_url: &str, grpc_url: &str) -> anyhow::Result<Command> {
        let mut command = tethered(&process::sibling(&format!("tiltyard-{name}"))?, Parting::Kill)?;
        for variable in self.ignored_variables {
            command.env_remove(variable);
        }
        // Somebody is waiting for its background work, and there are no users to yield to.
        if self.http_port.is_none() && env::var_os(NICE_VARIABLE).is_none() {
            command.env(NICE_VARIABLE, "0");
        }
        command.envs(self.tls.environment(&self.trust)?).env(MONITOR_VARIABLE, ANY_PORT);
        command.env("TILTYARD_DATA_DIR", self.data_dir.root()).env("TILTYARD_NATS_URL", nats_url);
        command.env("TILTYARD_NATS_USER", nats::SERVICES_USER);
        command.env("TILTYARD_NATS_PASSWORD", &self.state.secrets.services_password);
        command.env_remove("TILTYARD_NATS_REPLICAS").stdout(Stdio::piped());
        let http = format!("127.0.0.1:{}", self.http_port.unwrap_or(0));
        match name {
            MANAGER => command
                .env(listen_variable(name), ANY_PORT)
                .env("TILTYARD_ADMIN_TOKEN", &self.state.secrets.admin_token),
            GATEWAY => command
                .env(listen_variable(name), http)
                .env("TILTYARD_SERVER", grpc_url)
                .env("TILTYARD_GUEST_KEY", &self.state.secrets.admin_token),
            "mkmlizer" => command.arg("work"),
            _ => &mut command,
        };
        Ok(command)
    }

    async fn stop(mut self) {
        std::fs::remove_file(Connection::path(self.data_dir)).ok();
        while let Some(mut tier) = self.tiers.pop() {
            if let Some(streams) = self.streams.as_ref().filter(|_| self.tiers.is_empty()) {
                let files = StoreFiles::of(self.data_dir);
                tokio::time::timeout(LAST_NOTE_LIMIT, files.note_ends(streams)).await.ok();
            }
            join_all(tier.iter_mut().map(Child::stop)).await;
        }
    }
}

/// The log of the platform that is up in the data directory, if one is.
pub(crate) async fn running_bus(data_dir: &DataDir) -> Option<Bus> {
    let (connection, secrets) =
        (Connection::read(data_dir).ok()?, Secrets::read_or_make(data_dir).ok()?);
    connect(&connection.nats, &secrets, &connection.trust(), data_dir).await.ok()
}

async fn connect(
    url: &str,
    secrets: &Secrets,
    trust: &Trust,
    data_dir: &DataDir,
) -> anyhow::Result<Bus> {
    let nats = NatsSettings::new(url, nats::SERVICES_USER, &secrets.services_password);
    Ok(Bus::connect(&nats, trust, data_dir, "supervisor").await?)
}

fn listen_variable(service: &str) -> &'static str {
    if service == GATEWAY { "TILTYARD_HTTP_LISTEN" } else { "TILTYARD_GRPC_LISTEN" }
}

fn address(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}
