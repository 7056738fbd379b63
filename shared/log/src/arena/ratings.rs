//! Each model's rating on each board, as it stood from time to time.

use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_domain::{arena::Board, id::SubmissionId};
use tiltyard_wire::arena::RatingPoint;

use super::FirstJudge;
use crate::{
    Bus, Unavailable,
    bus::kept_for_ever,
    stream::{Expected, Stream},
};

#[derive(Clone)]
pub struct RatingLog(pub(crate) Stream);

impl RatingLog {
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        bus.streams.open(&["ratings.>"], kept_for_ever("RATINGS")).await.map(Self)
    }

    /// Oldest first.
    pub async fn points(
        &self,
        board: &Board,
        id: &SubmissionId,
        first_judge: Option<FirstJudge>,
    ) -> Result<Vec<RatingPoint>, Unavailable> {
        let mut points = Vec::new();
        // A stream may have points of all judges together. While there was one judge, they are its own.
        if let Some(first) = first_judge.filter(|first| board.judge() == Some(&first.name)) {
            points = self.read(&format!("ratings.judged.{id}")).await?;
            points.retain(|point| point.vote_sequence <= first.alone_until);
        }
        points.extend(self.read(&subject(board, id)).await?);
        Ok(points)
    }

    async fn read(&self, subject: &str) -> Result<Vec<RatingPoint>, Unavailable> {
        let messages = self.0.chain(subject).await?;
        Ok(messages.into_iter().filter_map(|one| RatingPoint::decode(one.payload).ok()).collect())
    }

    /// Appends what `decide` makes of the latest point, unless another writer gets in first.
    pub async fn extend(
        &self,
        board: &Board,
        id: &SubmissionId,
        decide: impl FnOnce(Option<RatingPoint>) -> Option<RatingPoint>,
    ) -> Result<(), Unavailable> {
        let subject = subject(board, id);
        let last = self.0.last(&subject).await?;
        let expected = Expected::after(last.as_ref().map_or(0, |last| last.sequence));
        if let Some(point) = decide(last.and_then(|last| RatingPoint::decode(last.payload).ok())) {
            self.0.append_if(subject, expected, point.encode_to_vec()).await?;
        }
        Ok(())
    }
}

/// A judge's name can have dots and spaces, which a part of a subject cannot.
fn subject(board: &Board, id: &SubmissionId) -> String {
    match board {
        Board::Human => format!("ratings.human.{id}"),
        Board::Judge(name) => {
            format!("ratings.judge-{}.{id}", hex::encode(&Sha256::digest(name)[..16]))
        }
    }
}
