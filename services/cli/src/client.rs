//! The connection to the admin API.

use std::{pin::pin, time::Duration};

use anyhow::anyhow;
use tiltyard_host::{
    net::{
        Trust,
        grpc::{Clients, Signed},
    },
    settings::DataDirSetting,
};
use tiltyard_wire::{
    admin::admin_service_client::AdminServiceClient,
    arena::arena_service_client::ArenaServiceClient,
};
use tokio::time::{sleep, timeout};
use tonic::{Code, Response, Status, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{connection::Connection, output::note};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
const PULSES_NOTED: u32 = 3;
const PULSES_MAX: u32 = 30;

#[derive(clap::Args)]
pub(crate) struct Remote {
    /// The platform's gRPC address [default: from connection.json in the data directory]
    #[arg(long, env = "TILTYARD_SERVER", global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// Your key, or an admin token
    #[arg(long, env = "TILTYARD_TOKEN", global = true, hide_env_values = true)]
    pub(crate) token: Option<String>,
    #[command(flatten)]
    pub(crate) trust: Trust,
}

pub(crate) type Client = AdminServiceClient<Signed>;
pub(crate) type ArenaClient = ArenaServiceClient<Signed>;

/// The local token is never sent to a server that was named by hand.
pub(crate) async fn find(
    remote: Remote,
    data_dir: &DataDirSetting,
) -> anyhow::Result<(Clients, Pulse)> {
    match (remote.server, remote.token) {
        (Some(server), Some(token)) => connect(&server, &token, &remote.trust).await,
        (Some(_), None) => Err(anyhow!(
            "--server needs --token; give your key, or the token in that platform's connection.json"
        )),
        (None, token) => {
            let local = Connection::read(&data_dir.resolve()?)?;
            connect(&local.grpc, token.as_ref().unwrap_or(&local.token), &local.trust()).await
        }
    }
}

pub(crate) async fn connect(
    server: &str,
    token: &str,
    trust: &Trust,
) -> anyhow::Result<(Clients, Pulse)> {
    let url = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
    let endpoint = trust.endpoint(&url)?;
    let channel = endpoint.connect_timeout(CONNECT_LIMIT).connect().await.map_err(|error| {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        anyhow!("cannot reach the platform at {server} ({cause}); check that address, and that `tiltyard up` is running")
    })?;
    let pulse = Pulse { health: HealthClient::new(channel.clone()), server: server.to_owned() };
    Ok((Clients::new(channel, token.parse().map_err(anyhow::Error::msg)?), pulse))
}

/// Tells a manager that is busy with a long call from one that answers nothing.
pub(crate) struct Pulse {
    health: HealthClient<Channel>,
    server: String,
}

impl Pulse {
    pub(crate) async fn until_lost(mut self) -> anyhow::Error {
        let server = self.server;
        loop {
            sleep(PULSE_INTERVAL).await;
            // A refusal is an answer too, and the command's own call gives the better message.
            let mut check = pin!(self.health.check(HealthCheckRequest::default()));
            // Counted, so that the time for which this process is stopped is not held against it.
            let mut missed = 0;
            while timeout(PULSE_INTERVAL, &mut check).await.is_err() {
                missed += 1;
                if missed == PULSES_NOTED {
                    note(&format!(
                        "Waiting for the deployment manager at {server}, which does not answer"
                    ));
                } else if missed == PULSES_MAX {
                    return anyhow!(
                        "the deployment manager at {server} has not answered for {PULSES_MAX}s; see whether it is paused or overloaded, and try again"
                    );
                }
            }
        }
    }
}

/// The server words its errors for people, so only their message is shown.
pub(crate) fn explain(status: Status) -> anyhow::Error {
    match std::error::Error::source(&status) {
        Some(_) => {
            anyhow!("the connection to the platform was lost; is `tiltyard up` still running?")
        }
        // That is how an answer looks that is not gRPC.
        None if matches!(status.code(), Code::Internal | Code::Unimplemented) => {
            anyhow!("{}; --server must be the gRPC address, and not the HTTP one", status.message())
        }
        None => anyhow!("{}", status.message()),
    }
}

pub(crate) fn answer<T>(result: Result<Response<T>, Status>) -> anyhow::Result<T> {
    result.map(Response::into_inner).map_err(explain)
}
