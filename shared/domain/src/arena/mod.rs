//! Battles between models, the votes on them, and what follows from the votes.

pub mod conversations;
pub mod eligibility;
pub mod file;
pub mod ledger;
pub mod matchmaking;
mod rating;
pub mod retirement;
mod tally;
pub mod verdict;

pub use self::{
    rating::{Anchor, Rating, Ratings},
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

/// People's votes and models' verdicts are never added together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Board {
    Human,
    Judged,
}

impl Board {
    pub const ALL: [Self; 2] = [Self::Human, Self::Judged];
}

#[cfg(test)]
mod simulations;
