//! The vote log, and the ledger that is folded from it.
//!
//! Repeats are sifted out before a batch is appended, on the condition that the log has not moved
//! since. So with any number of writers no battle has two, and each counts unless its voter is voided.

use std::{
    collections::BTreeSet, num::NonZeroU32, path::PathBuf, pin::pin, sync::Arc, time::Duration,
};

use async_nats::jetstream::stream::Config;
use futures_util::{Stream as AsyncStream, TryStreamExt};
use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::{
    arena::ledger::{Ledger, Refusal, Vote, Voter},
    event::Sequence,
};
use tiltyard_wire::arena::{CountedVote, CountedVotes, Voiding};
use tokio::sync::Mutex;

use super::checkpoint;
use crate::{
    Bus, DataDir, Delivery, Queue, Unavailable,
    bus::{kept_for_ever, requests},
    stream::{Expected, Stream},
    subjects,
};

pub(crate) const SUBJECT: &str = "votes.counted";
/// A restart reads at most about this many votes again.
const VOTES_PER_CHECKPOINT: usize = 50_000;
/// Each conflict means that another writer made progress.
const CONFLICTS_MAX: usize = 200;
const CONTENDED: &str = "other writers keep getting to the vote log first; try again";
/// A message can hold a thousand votes, so few are read ahead.
const SCAN_BATCH: usize = 128;
const INTAKE_MAX_BYTES: i64 = 256 << 20;

#[derive(Clone)]
pub struct VoteLog {
    stream: Stream,
    checkpoint: PathBuf,
    /// `None` until the first read.
    state: Arc<Mutex<Option<Reading>>>,
}

/// The log up to some position.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) ledger: Ledger,
    pub(super) position: Sequence,
    /// The message at `position`. If the log has another there, it is not the log that was read.
    pub(super) anchor: Vec<u8>,
    pub(super) first_judge: Option<FirstJudge>,
    /// As of `position`. If the ledger has others, it was counted before that was known.
    pub(super) voided: BTreeSet<Voter>,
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

impl Reading {
    fn take<'a>(
        &mut self,
        position: Sequence,
        payload: Vec<u8>,
        votes: impl IntoIterator<Item = &'a Vote>,
    ) {
        (self.position, self.anchor) = (position, payload);
        for vote in votes {
            self.ledger.count(vote);
            self.unsaved += 1;
        }
        let mut judges = self.ledger.judged.keys();
        if let (Some(name), None) = (judges.next(), judges.next()) {
            self.first_judge = Some(FirstJudge { name: name.clone(), alone_until: position });
        }
    }

    async fn go_on(&mut self, stream: &Stream, last: Sequence) -> Result<(), Unavailable> {
        let mut news = pin!(stream.scan(self.position, last));
        while let Some(message) = news.try_next().await? {
            let (votes, voiding) = decode(&message.payload);
            self.take(message.sequence, message.payload.to_vec(), &votes);
            match voiding {
                Some(Voiding { voter, undone: false, .. }) => self.voided.insert(Voter(voter)),
                Some(Voiding { voter, undone: true, .. }) => self.voided.remove(&Voter(voter)),
                None => false,
            };
        }
        Ok(())
    }
}

impl Bus {
    pub async fn vote_log(&self, data_dir: &DataDir) -> Result<VoteLog, Unavailable> {
        let checkpoint = data_dir.checkpoints().join("votes");
        Ok(VoteLog { stream: self.votes().await?, checkpoint, state: Arc::default() })
    }

    pub(crate) async fn votes(&self) -> Result<Stream, Unavailable> {
        let stream = self.streams.open(&[SUBJECT], kept_for_ever("VOTES")).await?;
        Ok(stream.scanned_by(SCAN_BATCH))
    }

    /// Batches of votes as feeds published them. Each is removed once it is acknowledged.
    pub async fn vote_intake(&self, lease: Duration) -> Result<Queue, Unavailable> {
        let config = Config { max_bytes: INTAKE_MAX_BYTES, ..requests("VOTE_INTAKE") };
        let stream = self.streams.open(&[&format!("{}.*", subjects::VOTE)], config).await?;
        Queue::open(stream, "votes", lease, None).await
    }
}

impl VoteLog {
    /// `look` sees every vote that was counted before this call, and where the log then ended.
    pub async fn read<T>(
        &self,
        look: impl FnOnce(&Ledger, Sequence) -> T,
    ) -> Result<T, Unavailable> {
        let mut state = self.state.lock().await;
        let reading = self.catch_up(&mut state).await?;
        Ok(look(&reading.ledger, reading.position))
    }

    pub async fn first_judge(&self) -> Result<Option<FirstJudge>, Unavailable> {
        Ok(self.catch_up(&mut *self.state.lock().await).await?.first_judge.clone())
    }

    /// Counts those of `votes` that the ledger takes, and says of each whether it did. They must fit
    /// one message. After an error they may or may not have been counted, and can be offered again.
    pub async fn add(
        &self,
        votes: &[Vote],
        per_minute: NonZeroU32,
    ) -> Result<Vec<Result<(), Refusal>>, Unavailable> {
        let mut state = self.state.lock().await;
        for _ in 0..CONFLICTS_MAX {
            let reading = self.catch_up(&mut state).await?;
            let verdicts = reading.ledger.sift(votes, per_minute, Timestamp::now());
            let taken = || {
                votes
                    .iter()
                    .zip(&verdicts)
                    .filter_map(|(vote, verdict)| verdict.ok().map(|()| vote))
            };
            if taken().next().is_none() {
                return Ok(verdicts);
            }
            let counted = CountedVotes { votes: taken().map(Into::into).collect(), voiding: None };
            let payload = counted.encode_to_vec();
            let expected = Expected::after(reading.position);
            let stored = self.stream.append_if(SUBJECT.to_owned(), expected, payload.clone());
            if let Some(position) = stored.await? {
                reading.take(position, payload, taken());
                return Ok(verdicts);
            }
        }
        Err(Unavailable::new(CONTENDED))
    }

    /// Adds nothing if that is how things stand already.
    pub async fn void(&self, voiding: Voiding) -> Result<(), Unavailable> {
        let (voter, undone) = (Voter(voiding.voter), voiding.undone);
        let payload = CountedVotes { votes: Vec::new(), voiding: Some(voiding) }.encode_to_vec();
        let mut state = self.state.lock().await;
        for _ in 0..CONFLICTS_MAX {
            let reading = self.catch_up(&mut state).await?;
            if reading.voided.contains(&voter) != undone {
                return Ok(());
            }
            let expected = Expected::after(reading.position);
            self.stream.append_if(SUBJECT.to_owned(), expected, payload.clone()).await?;
        }
        Err(Unavailable::new(CONTENDED))
    }

    /// Delivers each batch at least once to one of the readers that share `name`, from the first on.
    pub async fn queue(&self, name: &str, lease: Duration) -> Result<Queue, Unavailable> {
        Queue::open(self.stream.clone(), name, lease, None).await
    }

    pub fn votes_in(delivery: &Delivery) -> Vec<Vote> {
        decode(delivery.payload()).0
    }

    /// Every vote so far, voided ones too, oldest first and in the batches in which they were counted.
    pub fn scan(&self) -> impl AsyncStream<Item = Result<Vec<Vote>, Unavailable>> + use<> {
        let stream = self.stream.clone();
        async_stream::try_stream! {
            let last = stream.last_sequence().await?;
            let mut messages = pin!(stream.scan(0, last));
            while let Some(message) = messages.try_next().await? {
                yield decode(&message.payload).0;
            }
        }
    }

    async fn catch_up<'a>(
        &self,
        state: &'a mut Option<Reading>,
    ) -> Result<&'a mut Reading, Unavailable> {
        let reading = match state {
            Some(reading) => reading,
            unread => unread.insert(checkpoint::load(&self.checkpoint).await.unwrap_or_default()),
        };
        if !self.stream.has(reading.position, &reading.anchor).await? {
            tracing::warn!("the vote log has lost its end, or is another log; reading it afresh");
            *reading = Reading::default();
        }
        let last = self.stream.last_sequence().await?;
        reading.go_on(&self.stream, last).await?;
        // A tally does not know whose votes it has, so it is counted again.
        if reading.voided != reading.ledger.voided {
            let ledger = Ledger { voided: reading.voided.clone(), ..Ledger::default() };
            *reading = Reading { ledger, ..Reading::default() };
            reading.go_on(&self.stream, last).await?;
        }
        if reading.unsaved >= VOTES_PER_CHECKPOINT {
            reading.unsaved = 0;
            checkpoint::save(&self.checkpoint, reading).await;
        }
        Ok(reading)
    }
}

/// Junk is skipped, so that it cannot block a replay.
fn decode(payload: &[u8]) -> (Vec<Vote>, Option<Voiding>) {
    let batch = CountedVotes::decode(payload).unwrap_or_default();
    (batch.votes.into_iter().filter_map(CountedVote::read).collect(), batch.voiding)
}
