//! Listeners and TLS, the same for every service.

mod listener;
mod tls;

pub(crate) use self::tls::CA_VARIABLE;
pub use self::{
    listener::Listener,
    tls::{TlsSettings, Trust},
};
