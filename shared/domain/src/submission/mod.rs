//! A submission's state, as a pure fold over its facts.

mod narration;
mod transition;

use jiff::Timestamp;

pub use self::transition::Refusal;
use crate::{
    event::{Accepted, Artifacts, Commits, Event, Fact, FactId, Sequence, Stage, StressReport},
    failure::Failure,
    replies::ReplyMetrics,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Pending,
    Deployed,
    Failed,
    Inactive,
    TornDown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Evaluation {
    Pending,
    Success,
    Failed,
    /// The model was taken out of service before it had ever been scored.
    Cancelled,
}

/// The one stage that a submission is waiting for.
#[derive(Debug, Clone, PartialEq)]
pub struct Work {
    pub stage: Stage,
    /// The fact that made it due. Only a delivery of that fact may lead to a claim.
    pub trigger: Sequence,
    pub not_before: Timestamp,
    /// Claims so far, less those that were yielded.
    pub attempts: u32,
    /// The only claim whose outcome counts.
    pub claim: Option<FactId>,
    /// A cancelled claim whose holder may still be writing.
    pub void_claim: Option<FactId>,
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Submission {
    pub accepted: Accepted,
    pub submitted_at: Timestamp,
    pub status: Status,
    /// Who caused the status, and why.
    pub status_reason: String,
    pub work: Option<Work>,
    /// The last time that a stage gave up, until it is tried afresh.
    pub failure: Option<(Stage, Failure)>,
    pub commits: Option<Commits>,
    pub artifacts: Option<Artifacts>,
    pub stress: Option<StressReport>,
    pub metrics: Option<ReplyMetrics>,
    pub evaluation: Option<Evaluation>,
    pub service_was_ready: bool,
    teardown_requested: bool,
}

impl Submission {
    /// The state just after the acceptance at `sequence`.
    pub fn new(accepted: Accepted, sequence: Sequence, time: Timestamp) -> Self {
        let mut submission = Self {
            status: Status::Pending,
            status_reason: format!("submission by {}", accepted.developer),
            accepted,
            submitted_at: time,
            work: None,
            failure: None,
            commits: None,
            artifacts: None,
            stress: None,
            metrics: None,
            evaluation: None,
            service_was_ready: false,
            teardown_requested: false,
        };
        submission.make_due(Stage::Quantize, sequence, time);
        submission
    }

    /// `None` unless `fact` is the acceptance that every log starts with.
    pub fn start(sequence: Sequence, fact: &Fact) -> Option<Self> {
        let Event::Accepted(accepted) = &fact.event else { return None };
        Some(Self::new((**accepted).clone(), sequence, fact.time))
    }

    /// Never fails: a fact that cannot follow is skipped, so that it cannot block a replay.
    pub fn replay<'a>(log: impl IntoIterator<Item = (Sequence, &'a Fact)>) -> Option<Self> {
        let mut log = log.into_iter();
        let mut submission = log.find_map(|(sequence, fact)| Self::start(sequence, fact))?;
        for (sequence, fact) in log {
            submission.apply(sequence, fact).ok();
        }
        Some(submission)
    }

    pub fn stage(&self) -> Option<Stage> {
        self.work.as_ref().map(|work| work.stage)
    }

    pub fn is_held_by(&self, claim: &FactId) -> bool {
        self.work.as_ref().is_some_and(|work| work.claim.as_ref() == Some(claim))
    }

    /// Whether the log says that the inference service is up.
    pub fn is_serving(&self) -> bool {
        self.status == Status::Deployed || self.stage() == Some(Stage::StressCheck)
    }
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod story;
#[cfg(test)]
mod tests;
