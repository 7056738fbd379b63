//! The arena's streams: battles, the vote log, what is known of judges, and how the ratings have moved.

mod agreements;
mod battles;
mod checkpoint;
mod count;
mod judge_names;
mod ratings;
mod votes;

pub(crate) use self::votes::SUBJECT as VOTES_SUBJECT;
pub use self::{
    agreements::Agreements, battles::Battles, count::FirstJudge, judge_names::JudgeNames,
    ratings::RatingLog, votes::VoteLog,
};
