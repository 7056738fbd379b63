//! A client of the deployment manager's APIs.

use std::str::FromStr;

use tiltyard_domain::event::Action;
use tiltyard_wire::{
    admin::{
        DeactivateRequest, EvaluateRequest, RedeployRequest, TeardownRequest,
        admin_service_client::AdminServiceClient,
    },
    arena::arena_service_client::ArenaServiceClient,
    gateway::gateway_service_client::GatewayServiceClient,
    status::Record,
};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use crate::telemetry::TraceParent;

/// A page of records whose templates are as long as they may be.
const MESSAGE_MAX_BYTES: usize = 256 << 20;

pub type Signed = InterceptedService<Channel, Key>;

/// The manager's services, called with one key.
pub struct Clients(Signed);

impl Clients {
    pub fn new(channel: Channel, key: Key) -> Self {
        Self(InterceptedService::new(channel, key))
    }

    pub fn admin(&self) -> AdminServiceClient<Signed> {
        AdminServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }

    pub fn arena(&self) -> ArenaServiceClient<Signed> {
        ArenaServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }

    pub fn gateway(&self) -> GatewayServiceClient<Signed> {
        GatewayServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }
}

/// A developer's key or an admin token. Only the manager knows whether it is good.
#[derive(Clone)]
pub struct Key(AsciiMetadataValue);

impl Key {
    pub fn as_bytes(&self) -> &[u8] {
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

pub async fn order(
    admin: &mut AdminServiceClient<Signed>,
    action: Action,
    submission_id: String,
    reason: String,
) -> Result<Record, Status> {
    let record = match action {
        Action::Deactivate => {
            admin.deactivate(DeactivateRequest { submission_id, reason }).await?.into_inner().record
        }
        Action::Redeploy => {
            admin.redeploy(RedeployRequest { submission_id, reason }).await?.into_inner().record
        }
        Action::Evaluate => {
            admin.evaluate(EvaluateRequest { submission_id, reason }).await?.into_inner().record
        }
        Action::Teardown => {
            admin.teardown(TeardownRequest { submission_id, reason }).await?.into_inner().record
        }
    };
    Ok(record.unwrap_or_default())
}
