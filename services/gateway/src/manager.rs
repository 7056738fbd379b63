//! The connection to the deployment manager.

use std::time::Duration;

use tiltyard_host::net::grpc::{Clients, Key};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

/// For connecting, for a ping and for a health check. Calls themselves have the manager's limits.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
#[derive(Clone)]
pub(crate) struct Manager {
    endpoint: Endpoint,
    channel: Channel,
}

impl Manager {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        let endpoint =
            endpoint.connect_timeout(SILENCE_LIMIT).http2_keep_alive_interval(SILENCE_LIMIT);
        let endpoint = endpoint.keep_alive_timeout(SILENCE_LIMIT);
        Self { channel: endpoint.connect_lazy(), endpoint }
    }

    pub(crate) async fn check(self) -> Result<(), String> {
        let mut client = HealthClient::new(self.channel);
        match tokio::time::timeout(SILENCE_LIMIT, client.check(HealthCheckRequest::default())).await
        {
            Ok(Ok(answer)) if answer.get_ref().status() == ServingStatus::Serving => Ok(()),
            Ok(Ok(_)) => Err(
                "the disk of the deployment manager is full; the operator should free some space"
                    .to_owned(),
            ),
            _ => Err("the deployment manager does not answer".to_owned()),
        }
    }

    pub(crate) fn with(&self, key: Key) -> Clients {
        Clients::new(self.channel.clone(), key)
    }

    /// On a connection of its own. One takes only so many calls at once, and endless ones would fill it.
    pub(crate) fn apart(&self, key: Key) -> Clients {
        Clients::new(self.endpoint.connect_lazy(), key)
    }
}
