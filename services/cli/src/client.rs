//! The connection to the admin API.

use std::time::Duration;

use anyhow::anyhow;
use tiltyard_runtime::{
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
use tonic::{Code, Response, Status};

use crate::{arguments::Remote, connection::Connection};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub(crate) type Client = AdminServiceClient<Signed>;
pub(crate) type ArenaClient = ArenaServiceClient<Signed>;

/// The local token is never sent to a server that was named by hand.
pub(crate) async fn find(remote: Remote, data_dir: &DataDirSetting) -> anyhow::Result<Clients> {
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

pub(crate) async fn connect(server: &str, token: &str, trust: &Trust) -> anyhow::Result<Clients> {
    let url = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
    let endpoint = trust.endpoint(&url)?;
    let channel = endpoint.connect_timeout(CONNECT_LIMIT).connect().await.map_err(|error| {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        anyhow!("cannot reach the platform at {server} ({cause}); check that address, and that `tiltyard up` is running")
    })?;
    Ok(Clients::new(channel, token.parse().map_err(anyhow::Error::msg)?))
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
