//! The streams on NATS: the event log, the typed stores, their projections, and the worker loop.
//!
//! This is the only crate that speaks to NATS.

pub mod arena;
pub mod backup;
mod bus;
mod catalog;
mod checkpoint_file;
pub mod damage;
mod erasures;
mod event_log;
pub mod experiments;
mod feedback;
mod journal;
mod kept;
mod keys;
mod projection;
mod propriety;
mod queue;
mod reservations;
mod rpc;
mod samples;
mod secrets;
mod service;
pub mod settings;
mod stream;
mod usage;
pub mod worker;

pub use self::{
    bus::{Bus, subjects},
    catalog::{Catalog, Roster},
    erasures::Erasures,
    event_log::{EventLog, History, LogError},
    feedback::FeedbackLog,
    journal::Journal,
    kept::KeptStreams,
    keys::Keys,
    propriety::ProprietyLog,
    queue::{Delivery, Queue},
    reservations::Reservations,
    rpc::{NO_ANSWER, RpcServer, Topic},
    samples::Samples,
    secrets::{SecretKind, Secrets},
    service::Service,
    stream::Unavailable,
    usage::UsageLog,
};
