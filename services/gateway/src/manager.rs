//! The connection to the deployment manager.

use std::{str::FromStr, time::Duration};

use tiltyard_runtime::telemetry::TraceParent;
use tiltyard_wire::{
    admin::admin_service_client::AdminServiceClient,
    arena::arena_service_client::ArenaServiceClient,
    gateway::gateway_service_client::GatewayServiceClient,
};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

/// For connecting, for a ping and for a health check. Calls themselves have the manager's limits.
const SILENCE_LIMIT: Duration = Duration::from_secs(10);
/// A page of records whose templates are as long as they may be.
const MESSAGE_MAX_BYTES: usize = 256 << 20;

type Signed = InterceptedService<Channel, Key>;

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
            _ => Err("the deployment manager does not answer".to_owned()),
        }
    }

    pub(crate) fn with(&self, key: Key) -> Clients {
        Clients(InterceptedService::new(self.channel.clone(), key))
    }

    /// On a connection of its own. One takes only so many calls at once, and endless ones would fill it.
    pub(crate) fn apart(&self, key: Key) -> Clients {
        Clients(InterceptedService::new(self.endpoint.connect_lazy(), key))
    }
}

/// The manager's services, called with one key.
pub(crate) struct Clients(Signed);

impl Clients {
    pub(crate) fn admin(&self) -> AdminServiceClient<Signed> {
        AdminServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }

    pub(crate) fn arena(&self) -> ArenaServiceClient<Signed> {
        ArenaServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }

    pub(crate) fn gateway(&self) -> GatewayServiceClient<Signed> {
        GatewayServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }
}

/// A developer's key or an admin token. Only the manager knows whether it is good.
#[derive(Clone)]
pub(crate) struct Key(AsciiMetadataValue);

impl Key {
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(key: &str) -> Result<Self, Self::Err> {
        let header = format!("Bearer {}", key.trim()).parse();
        let mut header: AsciiMetadataValue =
            header.map_err(|_| "the key has characters that no key has; copy it again")?;
        header.set_sensitive(true);
        Ok(Self(header))
    }
}

impl Interceptor for Key {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        if let Some(parent) = TraceParent::current().and_then(|parent| parent.0.parse().ok()) {
            request.metadata_mut().insert(TraceParent::HEADER, parent);
        }
        Ok(request)
    }
}
