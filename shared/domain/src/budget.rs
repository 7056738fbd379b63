//! Storage, and memory on KServe, for which submissions wait in line.
//!
//! A submission logs what it needs, and the log's order is the line. It may go on once it fits
//! beside all those before it. Every reader works out the same answer, so no lock is needed.

use std::collections::BTreeMap;

use crate::{
    artifact::Location,
    event::{Sequence, StoredModel},
    failure::{Failure, Fault},
    id::ServiceName,
    sharing::Live,
    submission::{Share, Submission},
    text::size,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Resource {
    Storage,
    Memory,
}

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub resource: Resource,
    pub bytes: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Taker {
    Artifact(Location),
    /// A service, or the artifacts that are yet to be stored under its name.
    Service(ServiceName),
}

impl Budget {
    pub fn share_of(&self, submission: &Submission) -> Option<Share> {
        match self.resource {
            Resource::Storage => submission.storage,
            Resource::Memory => submission.memory,
        }
    }

    /// A need that no wait could meet is refused outright.
    pub fn could_hold(&self, bytes: u64) -> Result<(), Failure> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let (resource, needed, all) = (self.resource, size(bytes), size(self.bytes));
        Err(Failure::new(
            Fault::Submitter,
            &format!("over_{resource}_budget"),
            format!("the model needs {needed} of {resource}, and the whole budget is {all}"),
            &format!("Use a smaller model or int4, or have the operator raise {}", self.setting()),
        ))
    }

    /// What all have, or are waiting for.
    pub fn taken<'a>(&self, live: impl Live<'a>) -> u64 {
        self.taken_before(Sequence::MAX, live).values().sum()
    }

    /// What is in use, and what those before `place` are waiting for. Shared things count once.
    fn taken_before<'a>(&self, place: Sequence, live: impl Live<'a>) -> BTreeMap<Taker, u64> {
        let mut taken = BTreeMap::new();
        for submission in live {
            let Some(share) = self.share_of(submission) else { continue };
            if self.resource == Resource::Storage && submission.artifacts.is_some() {
                let artifact =
                    |model: &StoredModel| (Taker::Artifact(model.location.clone()), model.bytes);
                taken.extend(submission.models().map(artifact));
            } else if share.place < place || submission.is_serving() {
                let bytes = taken.entry(Taker::Service(submission.service())).or_default();
                *bytes = share.bytes.max(*bytes);
            }
        }
        taken
    }

    /// Whether it is the turn of this submission's share.
    pub fn admit<'a>(&self, submission: &Submission, live: impl Live<'a>) -> Result<(), Failure> {
        let Some(share) = self.share_of(submission) else { return Ok(()) };
        self.could_hold(share.bytes)?;
        let others = live.filter(|other| other.accepted.id != submission.accepted.id);
        let service = submission.service();
        let is_covered = others.clone().any(|other| {
            let theirs = self.share_of(other).map_or(0, |share| share.bytes);
            other.is_serving() && other.service() == service && theirs >= share.bytes
        });
        let mut taken = self.taken_before(share.place, others);
        taken.remove(&Taker::Service(service));
        let taken: u64 = taken.values().sum();
        if is_covered || taken.saturating_add(share.bytes) <= self.bytes {
            return Ok(());
        }
        let resource = self.resource;
        let verb = if resource == Resource::Memory { "Deactivate" } else { "Tear down" };
        Err(Failure::new(
            Fault::Operator,
            &format!("{resource}_budget_full"),
            format!(
                "the model needs {} of {resource}, and earlier ones take {} of the budget of {}",
                size(share.bytes),
                size(taken),
                size(self.bytes)
            ),
            &format!("{verb} another model, or have the operator raise {}", self.setting()),
        ))
    }

    fn setting(&self) -> String {
        format!("TILTYARD_{}_BUDGET", self.resource).to_uppercase()
    }
}
