//! Listeners, clients and TLS, the same for every service.

mod answer;
mod client;
mod connections;
pub mod grpc;
pub mod json;
mod listener;
mod tls;

pub(crate) use self::tls::CA_VARIABLE;
pub use self::{
    client::{client_builder, inside_client, read_at_most},
    listener::Listener,
    tls::{TlsSettings, Trust},
};
