//! The streams that are kept for ever, and so are checked for damage and backed up.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use strum::VariantArray;
use tiltyard_domain::{event::Sequence, id::SubmissionId};

use crate::{
    Bus, Erasures, FeedbackLog, Keys, ProprietyLog, Reservations, Samples, Unavailable, UsageLog,
    arena::{Battles, JudgeNames, RatingLog, VoteLog},
    experiments::{ExperimentLog, Transcripts},
    stream::Stream,
};

/// In the order in which a running platform's are copied. The facts come first: a reservation whose
/// fact is missing is harmless, and the reverse is not. Erasures come last, to explain every gap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Kept {
    Facts,
    Requests,
    Keys,
    Ratings,
    Votes,
    Judges,
    Samples,
    Propriety,
    Usage,
    Feedback,
    Texts,
    Experiments,
    Transcripts,
    Erasures,
}

impl Kept {
    pub(crate) async fn open(self, bus: &Bus) -> Result<Stream, Unavailable> {
        Ok(match self {
            Self::Facts => bus.events.facts.clone(),
            Self::Requests => Reservations::open(bus).await?.0,
            Self::Keys => Keys::open(bus).await?.0,
            Self::Ratings => RatingLog::open(bus).await?.0,
            Self::Votes => VoteLog::stream(bus).await?,
            Self::Judges => JudgeNames::open(bus).await?.0,
            Self::Samples => Samples::open(bus).await?.0,
            Self::Propriety => ProprietyLog::open(bus).await?.0,
            Self::Usage => UsageLog::open(bus).await?.0,
            Self::Feedback => FeedbackLog::open(bus).await?.stream,
            Self::Texts => Battles::open(bus).await?.voted,
            Self::Experiments => ExperimentLog::open(bus).await?.stream,
            Self::Transcripts => Transcripts::open(bus).await?.stream,
            Self::Erasures => Erasures::open(bus).await?.0,
        })
    }

    /// Where an empty message can hold the place of another. No id or key has such a name.
    pub(crate) fn placeholder_subject(self) -> String {
        match self {
            Self::Votes => crate::arena::VOTES_SUBJECT.to_owned(),
            _ => format!("{self}._gone").to_lowercase(),
        }
    }
}

#[derive(Clone)]
pub struct KeptStreams(pub(crate) Vec<(Kept, Stream)>);

impl KeptStreams {
    /// Creates those that are not there yet.
    pub async fn open(bus: &Bus) -> Result<Self, Unavailable> {
        let mut streams = Vec::new();
        for &kept in Kept::VARIANTS {
            streams.push((kept, kept.open(bus).await?));
        }
        Ok(Self(streams))
    }

    /// The last sequence of each, by name.
    pub(crate) async fn ends(&self) -> Result<BTreeMap<String, Sequence>, Unavailable> {
        let end = async |(kept, stream): &(Kept, Stream)| {
            Ok::<_, Unavailable>((kept.to_string(), stream.last_sequence().await?))
        };
        Ok(BTreeMap::from_iter(try_join_all(self.0.iter().map(end)).await?))
    }

    /// Whether any has a message under this id's name. They can know one that the facts have lost.
    pub async fn mention(&self, id: &SubmissionId) -> Result<bool, Unavailable> {
        let service = id.service();
        for (kept, stream) in &self.0 {
            let subject = match kept {
                Kept::Facts => format!("facts.{service}"),
                Kept::Ratings => format!("ratings.*.{id}"),
                Kept::Samples => format!("samples.{service}.*"),
                Kept::Propriety => format!("propriety.{service}"),
                Kept::Usage => crate::usage::subject(&service),
                Kept::Feedback => format!("feedback.{id}"),
                Kept::Requests
                | Kept::Keys
                | Kept::Votes
                | Kept::Judges
                | Kept::Texts
                | Kept::Experiments
                | Kept::Transcripts
                | Kept::Erasures => continue,
            };
            if stream.last(&subject).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
