//! Which submissions share an artifact or an inference service, and when either may go.
//!
//! Sharing an artifact takes no lock. A submission logs a reference to it, and then checks that it
//! is still [on offer](is_on_offer). If it is, whoever tears down its last holder will see that
//! reference. So an artifact that nobody refers to is never referred to again, and deleting it is
//! safe however late that comes.

use crate::{
    artifact::Location,
    event::{Accepted, Artifacts, Stage, StoredModel},
    id::ServiceName,
    submission::{Status, Submission},
};

/// The code of a failure to load an artifact, which may be damaged.
pub const LOAD_FAILED: &str = "load_failed";

/// The submissions that are not torn down.
pub trait Live<'a>: Iterator<Item = &'a Submission> + Clone {}
impl<'a, T: Iterator<Item = &'a Submission> + Clone> Live<'a> for T {}

impl Submission {
    /// The artifacts that it has, and is not giving up.
    fn holdings(&self) -> impl Iterator<Item = &StoredModel> {
        self.models().filter(|_| self.teardowns == 0)
    }

    fn refers_to(&self, location: &Location) -> bool {
        let intended = self.referenced.iter().filter(|_| self.stage() == Some(Stage::Quantize));
        self.holdings().chain(intended).any(|model| model.location == *location)
    }

    fn failed_to_load(&self, location: &Location) -> bool {
        self.failure.as_ref().is_some_and(|(_, failure)| failure.code == LOAD_FAILED)
            && self.models().any(|model| model.location == *location)
    }
}

/// The stored artifacts that a new submission with this key may share.
pub fn offers<'a>(live: impl Live<'a>, key: &str) -> Vec<StoredModel> {
    let held = live.clone().flat_map(Submission::holdings);
    let mut offers = Vec::from_iter(held.filter(|model| model.key.as_deref() == Some(key)));
    offers.sort_by_key(|model| &model.location);
    offers.dedup_by_key(|model| &model.location);
    // Otherwise resubmitting would be no remedy for a damaged one.
    offers.retain(|model| !live.clone().any(|one| one.failed_to_load(&model.location)));
    offers.into_iter().cloned().collect()
}

pub fn is_on_offer<'a>(live: impl Live<'a>, location: &Location) -> bool {
    live.flat_map(Submission::holdings).any(|model| model.location == *location)
}

/// How many submissions keep it from being deleted.
pub fn references<'a>(live: impl Live<'a>, location: &Location) -> usize {
    live.filter(|one| one.refers_to(location)).count()
}

/// How much of an artifact is in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// It has its manifest.
    Whole,
    Pieces,
}

/// Whether what is at `location` may be deleted on behalf of a submission that stored or used it.
/// `live` must have been read after `of`.
pub fn is_garbage<'a>(
    live: impl Live<'a>,
    of: &Submission,
    location: &Location,
    extent: Extent,
) -> bool {
    // A whole artifact waits for a teardown, since the log may have lost its fact.
    let is_given_up =
        of.teardowns > 0 || (extent == Extent::Pieces && of.stage() != Some(Stage::Quantize));
    is_given_up && references(live, location) == 0
}

/// The service of the submissions that have the same artifacts on the same platform, if there are any.
pub fn service_for<'a>(
    mut live: impl Live<'a>,
    artifacts: &Artifacts,
    accepted: &Accepted,
) -> Option<ServiceName> {
    let platform = |it: &Accepted| (it.spec.platform, it.requires_vllm);
    let has_the_same = |one: &&Submission| {
        let theirs = one.holdings().map(|model| &model.location);
        platform(&one.accepted) == platform(accepted)
            && theirs.eq(artifacts.models().map(|model| &model.location))
    };
    live.find(has_the_same).map(Submission::service)
}

/// The submissions that need a service to be there.
pub fn users<'a>(live: impl Live<'a>, service: &ServiceName) -> impl Live<'a> {
    live.filter(|one| one.is_active() && one.service() == *service)
}

pub fn is_used<'a>(live: impl Live<'a>, service: &ServiceName) -> bool {
    users(live, service).next().is_some()
}

/// Whether the sweep may stop a service: nobody needs it, and no stage is about to stop it.
pub fn is_abandoned<'a>(live: impl Live<'a>, service: &ServiceName) -> bool {
    let mut own = live.filter(|one| one.service() == *service);
    own.all(|one| one.work.is_none() && one.status != Status::Deployed)
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
