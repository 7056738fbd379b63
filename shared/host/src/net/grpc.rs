//! A client of the deployment manager's APIs.

use std::str::FromStr;

use tiltyard_domain::event::Action;
use tiltyard_wire::{
    admin::{
        DeactivateRequest, EvaluateRequest, RedeployRequest, TeardownRequest,
        admin_service_client::AdminServiceClient,
    },
    arena::arena_service_client::ArenaServiceClient,
    experiments::experiment_service_client::ExperimentServiceClient,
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

/// Far more than any key has, and well within what a server takes in its headers.
const KEY_MAX_BYTES: usize = 1024;
/// With it, an admin's call has only the rights of the guest whom it names.
pub const GUEST_HEADER: &str = "tiltyard-guest";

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

    pub fn experiments(&self) -> ExperimentServiceClient<Signed> {
        ExperimentServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }

    pub fn gateway(&self) -> GatewayServiceClient<Signed> {
        GatewayServiceClient::new(self.0.clone()).max_decoding_message_size(MESSAGE_MAX_BYTES)
    }
}

/// A developer's key or an admin token. Only the manager knows whether it is good.
#[derive(Clone)]
pub struct Key {
    header: AsciiMetadataValue,
    guest: Option<AsciiMetadataValue>,
}

impl Key {
    /// For the calls that need none.
    pub fn none() -> Self {
        Self { header: AsciiMetadataValue::from_static("Bearer"), guest: None }
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.header.as_bytes()
    }

    /// An admin's key, lent to the guest with this number.
    pub fn lent_to(self, guest: u64) -> Self {
        let name = format!("guest-{guest:016x}").parse().expect("it is plain ASCII");
        Self { guest: Some(name), ..self }
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(key: &str) -> Result<Self, Self::Err> {
        if key.len() > KEY_MAX_BYTES {
            return Err("the key is longer than any key; copy it again");
        }
        let header = format!("Bearer {}", key.trim()).parse();
        let mut header: AsciiMetadataValue =
            header.map_err(|_| "the key has characters that no key has; copy it again")?;
        header.set_sensitive(true);
        Ok(Self { header, guest: None })
    }
}

impl Interceptor for Key {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.header.clone());
        if let Some(guest) = &self.guest {
            request.metadata_mut().insert(GUEST_HEADER, guest.clone());
        }
        if let Some(parent) = TraceParent::current().and_then(|parent| parent.0.parse().ok()) {
            request.metadata_mut().insert(TraceParent::HEADER, parent);
        }
        Ok(request)
    }
}

pub async fn request_action(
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
