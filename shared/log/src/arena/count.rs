//! The fold of the vote log.

use std::collections::BTreeSet;

use async_nats::jetstream::message::StreamMessage;
use prost::Message;
use tiltyard_domain::{
    arena::ledger::{Ledger, Vote, Voter},
    event::Sequence,
};
use tiltyard_wire::arena::{CountedVote, CountedVotes, Voiding};

use crate::projection::Fold;

#[derive(Default)]
pub(super) struct VoteCount {
    pub(super) ledger: Ledger,
    pub(super) first_judge: Option<FirstJudge>,
    /// If the ledger has other voters than these, it was counted before that was known.
    pub(super) voided: BTreeSet<Voter>,
    /// All of people's votes, whether or not they rate a model.
    pub(super) by_people: u64,
    /// Votes since the checkpoint.
    pub(super) unsaved: usize,
}

/// The judge of the log's first verdict.
#[derive(Clone, Message)]
pub struct FirstJudge {
    #[prost(string, tag = "1")]
    pub name: String,
    /// The last position at which it was the only one.
    #[prost(uint64, tag = "2")]
    pub alone_until: Sequence,
}

impl VoteCount {
    pub(super) fn add<'a>(
        &mut self,
        position: Sequence,
        votes: impl IntoIterator<Item = &'a Vote>,
    ) {
        for vote in votes {
            self.ledger.count(vote);
            self.by_people += u64::from(vote.voter().is_some());
            self.unsaved += 1;
        }
        let mut judges = self.ledger.judged.keys();
        if let (Some(name), None) = (judges.next(), judges.next()) {
            self.first_judge = Some(FirstJudge { name: name.clone(), alone_until: position });
        }
    }
}

impl Fold for VoteCount {
    fn apply(&mut self, message: &StreamMessage) {
        let (votes, voiding) = decode(&message.payload);
        self.add(message.sequence, &votes);
        match voiding {
            Some(Voiding { voter, undone: false, .. }) => self.voided.insert(Voter(voter)),
            Some(Voiding { voter, undone: true, .. }) => self.voided.remove(&Voter(voter)),
            None => false,
        };
    }
}

/// Junk is skipped, so that it cannot block a replay.
pub(super) fn decode(payload: &[u8]) -> (Vec<Vote>, Option<Voiding>) {
    let batch = CountedVotes::decode(payload).unwrap_or_default();
    (batch.votes.into_iter().filter_map(CountedVote::read).collect(), batch.voiding)
}
