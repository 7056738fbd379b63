//! Listeners, clients and TLS, the same for every service.

mod client;
mod listener;
mod tls;

pub(crate) use self::tls::CA_VARIABLE;
pub use self::{
    client::{client_builder, inside_client},
    listener::Listener,
    tls::{TlsSettings, Trust},
};
