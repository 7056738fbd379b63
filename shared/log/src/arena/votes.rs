//! The vote log, and the ledger that is folded from it.
//!
//! Repeats are sifted out before a batch is appended, on the condition that the log has not moved
//! since. So with any number of writers no battle has two, and each counts unless its voter is voided.

use std::{num::NonZeroU32, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use async_nats::jetstream::stream::Config;
use futures_util::{Stream as AsyncStream, TryStreamExt};
use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::{
    arena::ledger::{Ledger, Refusal, Vote, Voter},
    event::Sequence,
};
use tiltyard_host::DataDir;
use tiltyard_wire::{
    arena::{CountedVotes, Voiding},
    internal::VotesMark,
};
use tokio::sync::Mutex;

use super::{
    checkpoint,
    count::{FirstJudge, VoteCount, decode},
};
use crate::{
    Bus, Delivery, Queue, Unavailable,
    bus::{kept_for_ever, requests},
    projection::{Cursor, Projection},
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
    state: Arc<Mutex<Option<Projection<VoteCount>>>>,
}

impl VoteLog {
    pub async fn open(bus: &Bus, data_dir: &DataDir) -> Result<Self, Unavailable> {
        let checkpoint = data_dir.checkpoints().join("votes");
        Ok(Self { stream: Self::stream(bus).await?, checkpoint, state: Arc::default() })
    }

    pub(crate) async fn stream(bus: &Bus) -> Result<Stream, Unavailable> {
        let stream = bus.streams.open(&[SUBJECT], kept_for_ever("VOTES")).await?;
        Ok(stream.scanned_by(SCAN_BATCH))
    }

    /// Batches of votes as feeds published them. Each is removed once it is acknowledged.
    pub async fn intake(bus: &Bus, lease: Duration) -> Result<Queue, Unavailable> {
        let config = Config { max_bytes: INTAKE_MAX_BYTES, ..requests("VOTE_INTAKE") };
        let stream = bus.streams.open(&[&format!("{}.*", subjects::VOTE)], config).await?;
        Queue::open(stream, "votes", lease, None).await
    }

    /// `look` sees every vote that was counted before this call, and where the log then ended.
    pub async fn read<T>(
        &self,
        look: impl FnOnce(&Ledger, Sequence) -> T,
    ) -> Result<T, Unavailable> {
        let mut state = self.state.lock().await;
        let count = self.catch_up(&mut state).await?;
        Ok(look(&count.state.ledger, count.cursor.position))
    }

    pub async fn first_judge(&self) -> Result<Option<FirstJudge>, Unavailable> {
        Ok(self.catch_up(&mut *self.state.lock().await).await?.state.first_judge.clone())
    }

    pub async fn mark(&self) -> Result<VotesMark, Unavailable> {
        let mut state = self.state.lock().await;
        let VoteCount { by_people, voided, .. } = &self.catch_up(&mut state).await?.state;
        Ok(VotesMark { by_people: *by_people, voided: voided.iter().fold(0, |all, it| all ^ it.0) })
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
            let count = self.catch_up(&mut state).await?;
            let verdicts = count.state.ledger.sift(votes, per_minute, Timestamp::now());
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
            let expected = Expected::after(count.cursor.position);
            let stored = self.stream.append_if(SUBJECT.to_owned(), expected, payload.clone());
            if let Some(position) = stored.await? {
                count.state.add(position, taken());
                count.cursor = Cursor { position, payload };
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
            let count = self.catch_up(&mut state).await?;
            if count.state.voided.contains(&voter) != undone {
                return Ok(());
            }
            let expected = Expected::after(count.cursor.position);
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
        state: &'a mut Option<Projection<VoteCount>>,
    ) -> Result<&'a mut Projection<VoteCount>, Unavailable> {
        let count = match state {
            Some(count) => count,
            unread => unread.insert(checkpoint::load(&self.checkpoint).await.unwrap_or_default()),
        };
        count.catch_up(&self.stream).await?;
        // A tally does not know whose votes it has, so it is counted again.
        if count.state.voided != count.state.ledger.voided {
            let ledger = Ledger { voided: count.state.voided.clone(), ..Ledger::default() };
            let mut recount =
                Projection::resume(VoteCount { ledger, ..VoteCount::default() }, Cursor::default());
            recount.read_to(&self.stream, count.cursor.position).await?;
            *count = recount;
        }
        if count.state.unsaved >= VOTES_PER_CHECKPOINT {
            count.state.unsaved = 0;
            checkpoint::save(&self.checkpoint, count).await;
        }
        Ok(count)
    }
}
