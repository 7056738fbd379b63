//! A whole platform on this machine: NATS and every service, as children of this process.

mod child;
mod install;
mod nats;
mod state;

use anyhow::Context;
use futures_util::future::{join_all, select_all};
use tiltyard_runtime::{process, settings::DataDir};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

pub(crate) use self::child::{cannot_run, tether};
pub use self::install::find_nats_server;
use self::{child::Child, state::State};
use crate::connection::{Connection, write_private};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Lasting {
        http_port: u16,
    },
    /// Keeps to its data directory. Its ids start afresh, so in S3 it would write over, and then
    /// delete, the artifacts of the lasting platform.
    Scratch,
}

pub(crate) struct Platform<'a> {
    data_dir: &'a DataDir,
    kind: Kind,
    state: State,
    /// In the order in which they started. Those of one tier do not depend on each other.
    tiers: Vec<Vec<Child>>,
}

impl<'a> Platform<'a> {
    /// Starts everything, runs `work`, and stops everything again, however that ends. Returns `None`
    /// on `shutdown`, and an error if one of the processes stops by itself.
    pub(crate) async fn run<T>(
        data_dir: &'a DataDir,
        kind: Kind,
        shutdown: &CancellationToken,
        work: impl AsyncFnOnce(Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let mut platform =
            Self { data_dir, kind, state: State::open(data_dir).await?, tiers: Vec::new() };
        let life = async {
            let connection = platform.start().await?;
            write_private(&Connection::path(data_dir), &connection)?;
            let deaths = platform.tiers.iter_mut().flatten().map(|child| Box::pin(child.death()));
            tokio::select! {
                result = work(connection) => result,
                (death, ..) = select_all(deaths) => Err(death),
            }
        };
        let result = shutdown.run_until_cancelled(life).await.transpose();
        platform.stop().await;
        result
    }

    async fn start(&mut self) -> anyhow::Result<Connection> {
        let server = nats::spawn(self.data_dir, &self.state).await?;
        let data_dir = self.data_dir;
        let nats = nats::url(data_dir, &mut self.add_tier(vec![server])[0]).await?;

        // The manager creates the streams.
        let mut manager = self.service("deployment-manager", &nats)?;
        manager
            .env("TILTYARD_ADMIN_TOKEN", &self.state.secrets.admin_token)
            .args(["--listen", "127.0.0.1:0"]);
        let [grpc] = self.start_tier([("deployment-manager", manager)]).await?;
        // The deployer comes before those who call the services that it restores, and stops after.
        self.start_tier([("deployer", self.service("deployer", &nats)?)]).await?;

        let http_port = match self.kind {
            Kind::Lasting { http_port } => http_port,
            Kind::Scratch => 0,
        };
        let mut gateway = self.service("gateway", &nats)?;
        gateway.args(["--listen", &format!("127.0.0.1:{http_port}"), "--server", &grpc]);
        let mut mkmlizer = self.service("mkmlizer", &nats)?;
        mkmlizer.arg("work");
        let [checker, scorer, deleter] = ["stress-checker", "scorer", "deleter"]
            .map(|name| self.service(name, &nats).map(|command| (name, command)));
        let [http, ..] = self
            .start_tier([("gateway", gateway), ("mkmlizer", mkmlizer), checker?, scorer?, deleter?])
            .await?;

        let secrets = self.state.secrets.clone();
        let nats_user = nats::OPERATOR_USER.to_owned();
        Ok(Connection {
            http,
            grpc,
            nats,
            token: secrets.admin_token,
            nats_user,
            nats_password: secrets.operator_password,
        })
    }

    /// Other settings reach the service through the environment that it inherits.
    fn service(&self, name: &str, nats_url: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(process::sibling(&format!("tiltyard-{name}"))?);
        command.env("TILTYARD_DATA_DIR", self.data_dir.root()).env("TILTYARD_NATS_URL", nats_url);
        command.env("TILTYARD_NATS_USER", nats::SERVICES_USER);
        command.env("TILTYARD_NATS_PASSWORD", &self.state.secrets.services_password);
        if matches!(self.kind, Kind::Scratch) {
            command.env_remove("TILTYARD_S3_ENDPOINT");
        }
        command.stdout(std::process::Stdio::piped());
        Ok(command)
    }

    /// Returns the address that each announced.
    async fn start_tier<const N: usize>(
        &mut self,
        services: [(&'static str, Command); N],
    ) -> anyhow::Result<[String; N]> {
        let children =
            services.into_iter().map(|(name, command)| Child::spawn(name, command, self.data_dir));
        let children = children.collect::<anyhow::Result<_>>()?;
        let mut addresses = [const { String::new() }; N];
        for (child, address) in self.add_tier(children).iter_mut().zip(&mut addresses) {
            *address = child.ready().await.context("the platform could not start")?;
        }
        Ok(addresses)
    }

    fn add_tier(&mut self, children: Vec<Child>) -> &mut [Child] {
        self.tiers.push_mut(children)
    }

    async fn stop(mut self) {
        std::fs::remove_file(Connection::path(self.data_dir)).ok();
        while let Some(tier) = self.tiers.pop() {
            join_all(tier.into_iter().map(Child::stop)).await;
        }
    }
}
