//! The fold over the vote log, which also says whether a further vote may be added to that log.

mod blocs;
mod recent;
mod voter;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use sha2::{Digest, Sha256};

pub use self::{
    blocs::{Bloc, Blocs},
    recent::{Recent, Trace},
    voter::{Origin, Role, Voter},
};
use super::{Board, Judges, Tally, Winner};
use crate::id::SubmissionId;

/// How far a sender's clock may be ahead.
const CLOCK_SKEW_MAX: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Clone, PartialEq)]
pub struct Vote {
    /// A battle takes one vote.
    pub battle_id: String,
    pub played_at: Timestamp,
    pub models: [SubmissionId; 2],
    pub winner: Winner,
    pub origin: Origin,
}

impl Vote {
    pub fn board(&self) -> Board {
        self.judge().map_or(Board::Human, |judge| Board::Judge(judge.to_owned()))
    }

    pub fn judge(&self) -> Option<&str> {
        match &self.origin {
            Origin::Judge(judge) => Some(judge),
            Origin::Voter(..) | Origin::Feed(_) => None,
        }
    }

    /// A choice between two replies of one model says what people like, and nothing of the model.
    pub fn rates_models(&self) -> bool {
        self.models[0] != self.models[1]
    }

    pub fn voter(&self) -> Option<Voter> {
        self.origin.person().map(|(voter, _)| voter)
    }

    fn trace(&self) -> Trace {
        let (micros, battle) = (self.played_at.as_microsecond(), digest(&self.battle_id));
        Trace { micros, battle, voter: self.voter() }
    }

    /// A busy feed has a memory of its own, so that it cannot close the arena's battles early.
    fn memory(&self) -> usize {
        usize::from(matches!(self.origin, Origin::Feed(_)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Refusal {
    #[error("the battle has its vote already")]
    Repeated,
    #[error(
        "the battle is older than the last {} that were voted on, so a repeat could not be told \
         from a first vote; vote on newer battles",
        Recent::CAPACITY
    )]
    TooLate,
    #[error("the battle's time is in the future; check the sender's clock")]
    TooEarly,
    #[error(
        "the voter has voted on {0} battles of that minute already, so this one cannot count; vote on later battles"
    )]
    TooFast(NonZeroU32),
    #[error("an admin has voided this voter's votes; ask an admin to undo that")]
    Voided,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ledger {
    /// Copied on writing, so that whoever holds one can tell by its address whether it is current.
    pub human: Arc<Tally>,
    /// The same votes, by who cast them.
    pub blocs: Blocs,
    /// Whose votes are in no tally. It is fixed before the first vote is counted.
    pub voided: BTreeSet<Voter>,
    /// All that are stored, voided ones too.
    pub guest_votes: u64,
    /// By the judge's name.
    pub judged: BTreeMap<String, Arc<Tally>>,
    /// Of the arena's own battles, and of those from feeds.
    pub recent: [Recent; 2],
}

impl Ledger {
    /// `None` for a judge without a verdict.
    pub fn tally(&self, board: &Board) -> Option<&Arc<Tally>> {
        match board {
            Board::Human => Some(&self.human),
            Board::Judge(judge) => self.judged.get(judge),
        }
    }

    pub fn judges(&self) -> Judges {
        Judges(self.judged.iter().map(|(judge, tally)| (judge.clone(), tally.votes())).collect())
    }

    /// Which of `votes` may follow, each judged as if the good ones before it had been counted.
    pub fn sift(
        &self,
        votes: &[Vote],
        per_minute: NonZeroU32,
        now: Timestamp,
    ) -> Vec<Result<(), Refusal>> {
        let mut passed: [Recent; 2] = Default::default();
        let sift = |vote: &Vote| {
            let (counted, passed) = (&self.recent[vote.memory()], &mut passed[vote.memory()]);
            let trace = vote.trace();
            if counted.has(&trace) || passed.has(&trace) {
                Err(Refusal::Repeated)
            } else if self.is_voided(vote) {
                Err(Refusal::Voided)
            } else if counted.may_have_forgotten(&trace) {
                Err(Refusal::TooLate)
            } else if vote.played_at.duration_since(now) > CLOCK_SKEW_MAX {
                Err(Refusal::TooEarly)
            } else if counted.pace(&trace) + passed.pace(&trace) >= per_minute.get() {
                Err(Refusal::TooFast(per_minute))
            } else {
                passed.remember(trace);
                Ok(())
            }
        };
        votes.iter().map(sift).collect()
    }

    pub fn is_voided(&self, vote: &Vote) -> bool {
        vote.voter().is_some_and(|voter| self.voided.contains(&voter))
    }

    /// No limit is applied here, so a change to the limits never changes the past.
    pub fn count(&mut self, vote: &Vote) {
        self.recent[vote.memory()].remember(vote.trace());
        self.guest_votes += u64::from(matches!(vote.origin, Origin::Voter(_, Role::Guest)));
        if self.is_voided(vote) || !vote.rates_models() {
            return;
        }
        let [a, b] = vote.models.each_ref().map(SubmissionId::as_str);
        let tally = match vote.judge() {
            Some(judge) => self.judged.entry(judge.to_owned()).or_default(),
            None => &mut self.human,
        };
        Arc::make_mut(tally).add(a, b, vote.winner.into());
        if let Some((voter, role)) = vote.origin.person() {
            self.blocs.tally_of(voter, role).add(&self.human, a, b, vote.winner);
        }
    }

    /// Whether any board has a battle of this model.
    pub fn knows(&self, model: &SubmissionId) -> bool {
        let mut tallies = self.judged.values().chain([&self.human]);
        tallies.any(|tally| tally.score(model.as_str()).battles() > 0)
    }
}

fn digest(text: &str) -> u64 {
    Sha256::digest(text)[..8].iter().fold(0, |digest, &byte| digest << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests;
