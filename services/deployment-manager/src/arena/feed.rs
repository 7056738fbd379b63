//! Batches of votes that arrive as NATS messages, from a product with users of its own.

use std::collections::HashSet;

use prost::Message;
use tiltyard_domain::{
    arena::ledger::{Origin, Refusal, Role, Vote, Voter},
    id::SubmissionId,
    text::excerpt,
};
use tiltyard_log::{Delivery, LogError, subjects};
use tiltyard_wire::{
    arena::{FeedVote, RefusedVote, VoteBatch, VoteReceipt},
    from_proto_time,
};

use super::{
    Arena,
    voting::{NO_WINNER, UNKNOWN_BATTLE},
};

const BATCH_MAX: usize = 1000;
const NAME_MAX_BYTES: usize = 128;
const BATCH_ID_MAX_BYTES: usize = 64 << 10;
/// Half of what NATS takes. One that could not be sent would be tried again for ever.
const RECEIPT_MAX_BYTES: usize = 512 << 10;

/// A vote, or what is wrong with it.
type Checked = Result<Vote, String>;

pub(crate) async fn answer(delivery: &Delivery, arena: &Arena) -> Result<(), LogError> {
    let feed = delivery.topic();
    let whole = |batch_id, problem| VoteReceipt {
        batch_id,
        refused: vec![invalid(None, problem)],
        ..VoteReceipt::default()
    };
    let mut receipt = match VoteBatch::decode(delivery.payload()) {
        Ok(VoteBatch { batch_id, .. }) if batch_id.len() > BATCH_ID_MAX_BYTES => whole(
            excerpt(&batch_id),
            format!("the batch_id is too long; use at most {BATCH_ID_MAX_BYTES} bytes"),
        ),
        Ok(VoteBatch { batch_id, .. }) if feed.len() > NAME_MAX_BYTES || feed.contains('/') => {
            whole(
                batch_id,
                format!("name the feed in at most {NAME_MAX_BYTES} bytes, with no slash"),
            )
        }
        Ok(VoteBatch { batch_id, votes }) if !(1..=BATCH_MAX).contains(&votes.len()) => {
            whole(batch_id, format!("the batch has {} votes; send 1 to {BATCH_MAX}", votes.len()))
        }
        Ok(batch) => arena.take(feed, batch).await?,
        Err(_) => whole(
            String::new(),
            "the message cannot be read; publish a tiltyard.arena.v1.VoteBatch in protobuf".into(),
        ),
    };
    if receipt.encoded_len() > RECEIPT_MAX_BYTES {
        receipt.refused.iter_mut().skip(1).for_each(|refused| refused.message.clear());
    }
    if let Some(first) = receipt.refused.first() {
        tracing::warn!(feed, refused = receipt.refused.len(), "refused votes: {}", first.message);
    }
    Ok(arena.bus.broadcast(format!("{}.{feed}", subjects::VOTE_RECEIPT), &receipt).await?)
}

impl Arena {
    async fn take(&self, feed: &str, batch: VoteBatch) -> Result<VoteReceipt, LogError> {
        let mut receipt = VoteReceipt { batch_id: batch.batch_id, ..VoteReceipt::default() };
        let known = self.known_models(&batch.votes).await?;
        let (mut places, mut votes) = (Vec::new(), Vec::new());
        for (index, vote) in (0..).zip(&batch.votes) {
            match self.check(feed, vote, &known).await? {
                Ok(vote) => {
                    places.push(index);
                    votes.push(vote);
                }
                Err(problem) => receipt.refused.push(invalid(Some(index), problem)),
            }
        }

        let verdicts = self.votes.add(&votes, self.settings.votes_per_minute).await?;
        for (index, verdict) in places.into_iter().zip(verdicts) {
            match verdict {
                Ok(()) => receipt.counted += 1,
                Err(Refusal::Repeated) => receipt.repeated += 1,
                Err(refusal) => receipt.refused.push(RefusedVote {
                    index: Some(index),
                    code: <&str>::from(refusal).to_owned(),
                    message: refusal.to_string(),
                }),
            }
        }
        receipt.refused.sort_by_key(|refused| refused.index);
        Ok(receipt)
    }

    /// Those of the names in `votes` that are submissions.
    async fn known_models<'a>(&self, votes: &'a [FeedVote]) -> Result<HashSet<&'a str>, LogError> {
        let names: HashSet<&str> =
            votes.iter().flat_map(|vote| [&*vote.model_a, &*vote.model_b]).collect();
        let (mut known, unseen): (HashSet<&str>, HashSet<&str>) = (self.votes)
            .read(|ledger, _| {
                names.into_iter().partition(|name| ledger.human.score(name).battles() > 0)
            })
            .await?;
        for name in unseen {
            let Ok(id) = name.parse() else { continue };
            match self.bus.events.submission(&id).await {
                Ok(_) | Err(LogError::Parked { .. }) => drop(known.insert(name)),
                Err(LogError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(known)
    }

    async fn check(
        &self,
        feed: &str,
        vote: &FeedVote,
        known: &HashSet<&str>,
    ) -> Result<Checked, LogError> {
        let Some(winner) = vote.winner().read() else { return Ok(Err(NO_WINNER.to_owned())) };
        if vote.voter.is_empty() || !(1..=NAME_MAX_BYTES).contains(&vote.battle_id.len()) {
            return Ok(Err(format!(
                "give a voter, and a battle_id of 1 to {NAME_MAX_BYTES} bytes"
            )));
        }
        let voter = Voter::of_feed(feed, &vote.voter);
        // One of the arena's own must not count a second time as the feed's.
        let is_unnamed = vote.model_a.is_empty() && vote.model_b.is_empty();
        if is_unnamed || self.battles.get(&vote.battle_id).await?.is_some() {
            let ballot = self.ballot(&vote.battle_id, winner, (voter, Role::Member)).await?;
            return Ok(ballot.map(|(vote, _)| vote).ok_or_else(|| {
                format!("{UNKNOWN_BATTLE}, or name the models of a battle of your own")
            }));
        }
        Ok(models(vote, known).and_then(|models| {
            let played_at = from_proto_time(vote.played_at).ok_or("give the battle's played_at")?;
            let battle_id = format!("{feed}/{}", vote.battle_id);
            Ok(Vote { battle_id, played_at, models, winner, origin: Origin::Feed(voter) })
        }))
    }
}

fn models(vote: &FeedVote, known: &HashSet<&str>) -> Result<[SubmissionId; 2], String> {
    let id = |name: &str| {
        name.parse().ok().filter(|_| known.contains(name)).ok_or_else(|| {
            format!("there is no submission {:?}; `tiltyard list` shows the ids", excerpt(name))
        })
    };
    if vote.model_a == vote.model_b {
        return Err("model_a and model_b are the same; name two models".to_owned());
    }
    Ok([id(&vote.model_a)?, id(&vote.model_b)?])
}

fn invalid(index: Option<u32>, message: String) -> RefusedVote {
    RefusedVote { index, code: "invalid".to_owned(), message }
}
