//! The streams that are kept for ever, and so are checked for damage and backed up.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use strum::VariantArray;
use tiltyard_domain::{event::Sequence, id::SubmissionId};

use crate::{Bus, Unavailable, stream::Stream};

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
    Feedback,
    Texts,
    Erasures,
}

impl Kept {
    /// Where an empty message can hold the place of another. No id or key has such a name.
    pub(crate) fn placeholder_subject(self) -> String {
        match self {
            Self::Votes => crate::arena::VOTES_SUBJECT.to_owned(),
            _ => format!("{self}._gone").to_lowercase(),
        }
    }
}

impl Bus {
    pub(crate) async fn kept(&self, kept: Kept) -> Result<Stream, Unavailable> {
        Ok(match kept {
            Kept::Facts => self.events.facts.clone(),
            Kept::Requests => self.reservations().await?.0,
            Kept::Keys => self.keys().await?.0,
            Kept::Ratings => self.rating_log().await?.0,
            Kept::Votes => self.votes().await?,
            Kept::Judges => self.judge_names().await?.0,
            Kept::Samples => self.samples().await?.0,
            Kept::Propriety => self.propriety().await?.0,
            Kept::Feedback => self.feedback().await?.stream,
            Kept::Texts => self.battles().await?.voted,
            Kept::Erasures => self.erasures().await?.0,
        })
    }

    /// Creates those that are not there yet.
    pub async fn kept_streams(&self) -> Result<KeptStreams, Unavailable> {
        let mut streams = Vec::new();
        for &kept in Kept::VARIANTS {
            streams.push((kept, self.kept(kept).await?));
        }
        Ok(KeptStreams(streams))
    }
}

#[derive(Clone)]
pub struct KeptStreams(pub(crate) Vec<(Kept, Stream)>);

impl KeptStreams {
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
                Kept::Feedback => format!("feedback.{id}"),
                Kept::Requests
                | Kept::Keys
                | Kept::Votes
                | Kept::Judges
                | Kept::Texts
                | Kept::Erasures => continue,
            };
            if stream.last(&subject).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
