//! Listeners, clients and TLS, the same for every service.

mod answer;
mod client;
mod connections;
mod events;
pub mod grpc;
pub mod json;
mod listener;
mod tls;

pub(crate) use self::tls::CA_VARIABLE;
pub use self::{
    client::{client_builder, inside_client, read_at_most},
    events::{EventError, server_sent_events},
    listener::Listener,
    tls::{TlsSettings, Trust},
};
