//! The arena's streams: battles, the vote log, and how the ratings have moved.

mod battles;
mod checkpoint;
mod ratings;
mod votes;

pub use self::{
    battles::Battles,
    ratings::RatingLog,
    votes::{FirstJudge, VoteLog},
};
