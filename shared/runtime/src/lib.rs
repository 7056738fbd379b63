//! What every service runs on: the event log, the worker loop, listeners, telemetry and shutdown.
//!
//! This is the only crate that speaks to NATS.

pub mod arena;
pub mod background;
pub mod backup;
mod bus;
mod catalog;
pub mod config;
pub mod damage;
mod data_dir;
mod erasures;
mod event_log;
mod feedback;
mod journal;
mod kept;
mod keys;
pub mod net;
pub mod process;
mod propriety;
mod questions;
mod queue;
mod reservations;
mod samples;
mod sealed;
mod secrets;
mod service;
pub mod settings;
pub mod sign_in;
mod stream;
pub mod telemetry;
pub mod worker;

pub use self::{
    bus::{Bus, subjects},
    catalog::{Catalog, Roster},
    data_dir::DataDir,
    erasures::Erasures,
    event_log::{EventLog, History, LogError},
    feedback::FeedbackLog,
    journal::Journal,
    kept::KeptStreams,
    keys::Keys,
    propriety::ProprietyLog,
    questions::{Questions, Topic},
    queue::{Delivery, Queue},
    reservations::Reservations,
    samples::Samples,
    secrets::Secrets,
    service::Service,
    stream::Unavailable,
};
