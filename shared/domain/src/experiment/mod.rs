//! Experiments: contenders answer the same chats, until it is clear which of them to ship.

pub mod chats;
mod evidence;
pub mod length;
mod phase;
mod race;

pub use self::{
    phase::{Phase, Step},
    race::{Duel, MARGIN_POINTS, Outcome, Race, WinRate},
};

#[cfg(test)]
mod simulations;
