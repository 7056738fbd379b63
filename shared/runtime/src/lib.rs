//! What every service runs on: the event log, the worker loop, settings and shutdown.
//!
//! This is the only crate that speaks to NATS.

mod bus;
mod event_log;
mod journal;
pub mod process;
mod queue;
mod reservations;
pub mod settings;
mod stream;
pub mod worker;

pub use self::{
    bus::{Bus, subjects},
    event_log::{EventLog, History, LogError},
    journal::Journal,
    queue::{Delivery, Queue},
    reservations::Reservations,
    stream::Unavailable,
};
