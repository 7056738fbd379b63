//! Whether something in the store may go. The deleter and the sweep go by the same rule.

use tiltyard_domain::{
    artifact::Location,
    sharing::{self, Extent},
    submission::Submission,
};
use tiltyard_log::Roster;

#[derive(PartialEq, Eq)]
pub(crate) enum Verdict {
    Delete,
    Keep,
    /// Another submission refers to it.
    Shared,
    /// A submission whose facts cannot be read may refer to it.
    MayBeShared,
}

/// `roster` must have been read after `of`, which stored or used what is there.
pub(crate) fn verdict(
    roster: &Roster,
    of: &Submission,
    location: &Location,
    extent: Extent,
) -> Verdict {
    let live = roster.live.values();
    let could_be_shared = extent == Extent::Whole && of.models().any(|model| model.key.is_some());
    if !sharing::is_garbage(live.clone(), of, location, extent) {
        if sharing::references(live, location) > 0 { Verdict::Shared } else { Verdict::Keep }
    } else if could_be_shared && !roster.parked.is_empty() {
        Verdict::MayBeShared
    } else {
        Verdict::Delete
    }
}
