//! Battles between models, the votes on them, and what follows from the votes.

mod board;
pub mod champion;
pub mod conversations;
pub mod eligibility;
mod evidence;
pub mod judge;
pub mod ledger;
pub mod matchmaking;
mod poll;
mod rating;
pub mod retirement;
mod subtally;
mod tally;
pub mod verdict;

pub use self::{
    board::{Board, Judges},
    poll::Poll,
    rating::{Anchor, Rating, Ratings},
    subtally::Subtally,
    tally::{Score, Tally},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Winner {
    A,
    B,
    Tie,
}

impl Winner {
    /// The same result, with the sides changed over.
    pub fn reversed(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
            Self::Tie => Self::Tie,
        }
    }
}

#[cfg(test)]
mod simulations;
