//! How well each judge agrees with people. Only the latest check is kept, since it can be made again.

use async_nats::jetstream::stream::Config;
use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_wire::internal::{ChosenJudge, StoredCheck, chosen_judge::Source};

use crate::{Bus, Unavailable, stream::Stream};

#[derive(Clone)]
pub struct Agreements(Stream);

impl Agreements {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let config = Config {
            name: "AGREEMENTS".to_owned(),
            max_messages_per_subject: 1,
            ..Config::default()
        };
        bus.streams.open(&["agreements.>"], config).await.map(Self)
    }

    /// The same for the same judge, however its folder's path was spelt.
    pub fn key(ChosenJudge { name, fingerprint, source }: &ChosenJudge) -> String {
        // A submission's reward model has no fingerprint.
        let submission = if let Some(Source::SubmissionId(id)) = source { id } else { "" };
        subject("judge", &[name, fingerprint, submission].join("\n"))
    }

    /// A check of fewer votes does not take the place of one of more.
    pub async fn put(&self, judge: &ChosenJudge, check: &StoredCheck) -> Result<(), Unavailable> {
        if self.of(judge).await?.is_some_and(|stored| stored.window > check.window) {
            return Ok(());
        }
        self.0.append(Self::key(judge), check.encode_to_vec()).await
    }

    pub async fn of(&self, judge: &ChosenJudge) -> Result<Option<StoredCheck>, Unavailable> {
        self.latest(&Self::key(judge)).await
    }

    /// A board has only its judge's name, which is not enough to ask that judge anything.
    pub async fn set_judge_of(&self, board: &str, judge: &ChosenJudge) -> Result<(), Unavailable> {
        if self.judge_of(board).await?.as_ref() == Some(judge) {
            return Ok(());
        }
        self.0.append(subject("board", board), judge.encode_to_vec()).await
    }

    pub async fn judge_of(&self, board: &str) -> Result<Option<ChosenJudge>, Unavailable> {
        self.latest(&subject("board", board)).await
    }

    async fn latest<M: Message + Default>(&self, subject: &str) -> Result<Option<M>, Unavailable> {
        Ok(self.0.last(subject).await?.and_then(|latest| M::decode(latest.payload).ok()))
    }
}

fn subject(kind: &str, name: &str) -> String {
    format!("agreements.{kind}.{}", hex::encode(&Sha256::digest(name)[..16]))
}
