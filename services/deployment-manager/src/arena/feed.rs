//! Batches of votes from a product with users of its own, over NATS or over gRPC.

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::{
    arena::ledger::{Origin, Refusal, Role, Vote, Voter},
    id::SubmissionId,
    text::excerpt,
};
use tiltyard_log::{Delivery, LogError, Unavailable, subjects};
use tiltyard_wire::{
    arena::{Battle, Board, FeedVote, RefusedVote, Reply, VoteBatch, VoteReceipt},
    from_proto_time,
};

use super::{
    Arena,
    battle::{self, CONVERSATION_MAX_BYTES},
    voting::{NO_WINNER, UNKNOWN_BATTLE},
};

const BATCH_MAX: usize = 1000;
const NAME_MAX_BYTES: usize = 128;
const BATCH_ID_MAX_BYTES: usize = 64 << 10;
/// Half of what NATS takes. One that could not be sent would be tried again for ever.
const RECEIPT_MAX_BYTES: usize = 512 << 10;
const REPLY_MAX_BYTES: usize = 64 << 10;
const TEXTS_STORED_AT_ONCE: usize = 32;

/// A vote and any text that came with it, or what is wrong with them.
type Checked = Result<(Vote, Option<Battle>), String>;

pub(crate) async fn answer(delivery: &Delivery, arena: &Arena) -> Result<(), LogError> {
    let feed = delivery.topic();
    let whole = |batch_id, problem| VoteReceipt {
        batch_id,
        refused: vec![invalid(None, problem)],
        ..VoteReceipt::default()
    };
    let mut receipt = match VoteBatch::decode(delivery.payload()) {
        Ok(batch) => match check_batch(feed, &batch) {
            Ok(()) => arena.take(feed, batch).await?,
            Err(problem) if batch.batch_id.len() > BATCH_ID_MAX_BYTES => {
                whole(excerpt(&batch.batch_id), problem)
            }
            Err(problem) => whole(batch.batch_id, problem),
        },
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

pub(super) fn check_batch(feed: &str, batch: &VoteBatch) -> Result<(), String> {
    Err(if batch.batch_id.len() > BATCH_ID_MAX_BYTES {
        format!("the batch_id is too long; use at most {BATCH_ID_MAX_BYTES} bytes")
    } else if !(1..=NAME_MAX_BYTES).contains(&feed.len()) || feed.contains('/') {
        format!("name the feed in 1 to {NAME_MAX_BYTES} bytes, with no slash")
    } else if !(1..=BATCH_MAX).contains(&batch.votes.len()) {
        format!("the batch has {} votes; send 1 to {BATCH_MAX}", batch.votes.len())
    } else {
        return Ok(());
    })
}

impl Arena {
    /// The batch must have passed [`check_batch`].
    pub(super) async fn take(&self, feed: &str, batch: VoteBatch) -> Result<VoteReceipt, LogError> {
        let mut receipt = VoteReceipt { batch_id: batch.batch_id, ..VoteReceipt::default() };
        let known = self.known_models(&batch.votes).await?;
        let (mut places, mut votes, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        for (index, vote) in (0..).zip(&batch.votes) {
            match self.check(feed, vote, &known).await? {
                Ok((vote, text)) => {
                    places.push(index);
                    votes.push(vote);
                    texts.push(text);
                }
                Err(problem) => receipt.refused.push(invalid(Some(index), problem)),
            }
        }

        self.keep_new_texts(&votes, texts).await?;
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

    /// Before the votes, so that a crash leaves no vote without its text. And only for those that
    /// will count, so that a batch which is sent again brings back nothing that was erased.
    async fn keep_new_texts(
        &self,
        votes: &[Vote],
        texts: Vec<Option<Battle>>,
    ) -> Result<(), Unavailable> {
        if texts.iter().all(Option::is_none) {
            return Ok(());
        }
        let per_minute = self.settings.votes_per_minute;
        let verdicts =
            self.votes.read(|ledger, _| ledger.sift(votes, per_minute, Timestamp::now()));
        let mut stores = Vec::new();
        for ((vote, text), verdict) in votes.iter().zip(&texts).zip(verdicts.await?) {
            let new = text.as_ref().filter(|_| verdict.is_ok());
            stores.extend(new.map(|text| self.battles.keep_from_feed(vote, text)));
        }
        stream::iter(stores).buffer_unordered(TEXTS_STORED_AT_ONCE).try_collect().await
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
            return Ok(ballot.map(|(vote, _)| (vote, None)).ok_or_else(|| {
                format!("{UNKNOWN_BATTLE}, or name the models of a battle of your own")
            }));
        }
        Ok(models(vote, known).and_then(|models| {
            let played_at = from_proto_time(vote.played_at).ok_or("give the battle's played_at")?;
            let battle_id = format!("{feed}/{}", vote.battle_id);
            let text = text(vote, voter)?;
            let vote = Vote { battle_id, played_at, models, winner, origin: Origin::Feed(voter) };
            if !vote.rates_models() && text.is_none() {
                let remedy = "name two models, or send the chat and both replies";
                return Err(format!("model_a and model_b are the same; {remedy}"));
            }
            Ok((vote, text))
        }))
    }
}

fn models(vote: &FeedVote, known: &HashSet<&str>) -> Result<[SubmissionId; 2], String> {
    let id = |name: &str| {
        name.parse().ok().filter(|_| known.contains(name)).ok_or_else(|| {
            format!("there is no submission {:?}; `tiltyard list` shows the ids", excerpt(name))
        })
    };
    Ok([id(&vote.model_a)?, id(&vote.model_b)?])
}

fn text(vote: &FeedVote, voter: Voter) -> Result<Option<Battle>, String> {
    let (conversation, a, b) = match (&vote.conversation, &vote.reply_a, &vote.reply_b) {
        (None, None, None) => return Ok(None),
        (Some(conversation), Some(a), Some(b)) => (conversation.clone(), a, b),
        _ => return Err("part of the text is missing; send the chat and both replies".to_owned()),
    };
    if a.len().max(b.len()) > REPLY_MAX_BYTES {
        return Err(format!("a reply has more than {REPLY_MAX_BYTES} bytes; send the vote alone"));
    }
    let reply = |(model, text): (&String, &String)| Reply {
        submission_id: model.clone(),
        text: text.clone(),
        ..Reply::default()
    };
    Ok(Some(Battle {
        played_at: vote.played_at,
        board: Board::Human.into(),
        conversation: Some(battle::check(conversation, CONVERSATION_MAX_BYTES)?),
        replies: [(&vote.model_a, a), (&vote.model_b, b)].map(reply).into(),
        started_by: Some(voter.0),
        ..Battle::default()
    }))
}

fn invalid(index: Option<u32>, message: String) -> RefusedVote {
    RefusedVote { index, code: "invalid".to_owned(), message }
}
