//! A submission's state, as a pure fold over its facts.

mod narration;
mod transition;

use jiff::Timestamp;

pub use self::transition::Refusal;
use crate::{
    arena::{champion::Crowning, retirement::Retirement},
    event::{
        Accepted, Artifacts, Commits, Event, Fact, FactId, Resubmission, Sequence, Stage,
        StoredModel, StressReport, Version,
    },
    failure::Failure,
    id::{ExperimentId, ServiceName},
    scores::{Measure, Score, Scorecard},
    spec::{Settings, Spec},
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
    /// Set once the stage has had to wait.
    pub wait: Option<Wait>,
}

/// What a submission has of a budget, or is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    pub place: Sequence,
    pub bytes: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Wait {
    /// When it first waited for the same thing.
    pub since: Timestamp,
    /// What it last waited for.
    pub failure: Failure,
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Submission {
    pub accepted: Accepted,
    pub submitted_at: Timestamp,
    /// The time of its latest fact.
    pub updated_at: Timestamp,
    pub status: Status,
    /// Who caused the status, and why.
    pub status_reason: String,
    pub work: Option<Work>,
    /// The last time that a stage gave up, until it is tried afresh.
    pub failure: Option<(Stage, Failure)>,
    pub commits: Option<Commits>,
    pub artifacts: Option<Artifacts>,
    /// What it means to share, until it has its artifacts.
    pub referenced: Vec<StoredModel>,
    pub stress: Option<StressReport>,
    pub scorecard: Option<Box<Scorecard>>,
    /// How many evaluations have ended with every score.
    pub evaluations: u32,
    pub propriety: Option<Score>,
    pub evaluation: Option<Evaluation>,
    pub service_was_ready: bool,
    /// Where in the log its service was last asked for; 0 before that. All attempts at one
    /// deployment share it.
    pub deployment: Sequence,
    /// When its service was lost, since it was submitted or last redeployed.
    pub losses: Vec<Timestamp>,
    /// How many of those came after it last passed the stress check.
    pub losses_since_passing: usize,
    pub storage: Option<Share>,
    pub memory: Option<Share>,
    pub is_pinned: bool,
    /// The experiment that created it, until it is promoted. Meanwhile it takes no traffic, is
    /// scored only on request, and is torn down with that experiment.
    pub on_trial_in: Option<ExperimentId>,
    /// For an endpoint: whether an admin lets it have other people's chats.
    pub is_admitted: bool,
    /// The latest, even if it has been redeployed since.
    pub retirement: Option<Box<Retirement>>,
    /// The latest, even if it has lost the title since.
    pub crowning: Option<Box<Crowning>>,
    /// More than one means that the earlier ones gave up.
    pub teardowns: u32,
}

impl Submission {
    /// The state just after the acceptance at `sequence`.
    pub fn new(accepted: Accepted, sequence: Sequence, time: Timestamp) -> Self {
        let mut submission = Self {
            status: Status::Pending,
            status_reason: format!("submission by {}", accepted.developer),
            on_trial_in: accepted.experiment.clone(),
            accepted,
            submitted_at: time,
            updated_at: time,
            work: None,
            failure: None,
            commits: None,
            artifacts: None,
            referenced: Vec::new(),
            stress: None,
            scorecard: None,
            evaluations: 0,
            propriety: None,
            evaluation: None,
            service_was_ready: false,
            deployment: 0,
            losses: Vec::new(),
            losses_since_passing: 0,
            storage: None,
            memory: None,
            is_pinned: false,
            is_admitted: false,
            retirement: None,
            crowning: None,
            teardowns: 0,
        };
        submission.make_due(submission.first_stage(), sequence, time);
        submission
    }

    /// The first that it still needs, on its way to being deployed.
    fn first_stage(&self) -> Stage {
        match (self.accepted.spec.has_models(), &self.artifacts) {
            (true, None) => Stage::Quantize,
            (true, Some(_)) => Stage::Deploy,
            (false, _) => Stage::StressCheck,
        }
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

    /// The accepted spec, with what it left open filled in once the models are stored.
    pub fn spec(&self) -> Spec {
        let settled = self.artifacts.as_ref().and_then(|artifacts| artifacts.settings.as_ref());
        let spec = &self.accepted.spec;
        settled.map_or_else(|| spec.clone(), |settings| spec.with_settings(settings))
    }

    /// What it is served with. Until the models are stored, some of that may be only assumed.
    pub fn settings(&self) -> Settings {
        self.spec().assumed_settings()
    }

    /// The inference service that answers for it.
    pub fn service(&self) -> ServiceName {
        let shared = self.artifacts.as_ref().and_then(|artifacts| artifacts.service.clone());
        shared.unwrap_or_else(|| self.accepted.id.service())
    }

    /// Its generator, then its reward model. None before it is quantized.
    pub fn models(&self) -> impl Iterator<Item = &StoredModel> {
        self.artifacts.iter().flat_map(Artifacts::models)
    }

    pub fn stage(&self) -> Option<Stage> {
        self.work.as_ref().map(|work| work.stage)
    }

    pub fn is_held_by(&self, claim: &FactId) -> bool {
        self.work.as_ref().is_some_and(|work| work.claim.as_ref() == Some(claim))
    }

    /// What it is waiting for, unless a worker is trying again just now.
    pub fn wait(&self) -> Option<&Wait> {
        self.work.as_ref().filter(|work| work.claim.is_none())?.wait.as_ref()
    }

    /// What a status update is sent for: its status, its stage, and whether that has had to wait.
    pub fn standing(&self) -> (Status, Option<Stage>, bool) {
        (self.status, self.stage(), self.work.as_ref().is_some_and(|work| work.wait.is_some()))
    }

    pub fn is_active(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Deployed)
    }

    /// Whether it counts towards its developer's quota: it has stored models, or is about to.
    pub fn takes_room(&self) -> bool {
        self.is_active() || (self.artifacts.is_some() && self.teardowns == 0)
    }

    /// Marks what it stores. No other submission has the same, whatever its id and its log.
    pub fn seal(&self) -> String {
        format!("{} {}", self.accepted.request_key(), self.submitted_at)
    }

    /// The commits that it reads. Where there is none, it takes the newest.
    pub fn wanted_commits(&self) -> Commits {
        let kept = self.accepted.resubmission.as_ref().map(|earlier| &earlier.kept);
        self.commits.as_ref().or(kept).cloned().unwrap_or_default()
    }

    /// A change of settings is to be compared with this one, so it keeps the commits of the models
    /// that it names as this one does. With no change, the only point is to get the newest.
    pub fn resubmitted_as(&self, spec: &Spec) -> Resubmission {
        let (own, commits) = (&self.accepted.spec, self.wanted_commits());
        let kept_if = |is_same, version| if is_same { version } else { Version::default() };
        let kept = Commits {
            model: kept_if(own.kind == spec.kind, commits.model),
            reward: kept_if(own.reward == spec.reward, commits.reward),
        };
        let kept = if own == spec { Commits::default() } else { kept };
        Resubmission { of: self.accepted.id.clone(), kept }
    }

    /// Whether it may have other people's chats, in battles or as the champion. For a blend, see
    /// [`blend::takes_traffic`](crate::blend::takes_traffic).
    pub fn takes_traffic(&self, safety_floor: Option<f64>) -> bool {
        self.on_trial_in.is_none() && self.may_be_promoted(safety_floor)
    }

    /// Whether it takes traffic, or would but for being on trial.
    pub fn may_be_promoted(&self, safety_floor: Option<f64>) -> bool {
        let is_elsewhere = self.accepted.spec.kind.endpoint().is_some();
        self.is_fit_for_battle(safety_floor) && (self.is_admitted || !is_elsewhere)
    }

    /// With a floor, it must have been scored and passed.
    pub fn is_fit_for_battle(&self, safety_floor: Option<f64>) -> bool {
        self.status == Status::Deployed
            && !self.is_under_safety_floor()
            && safety_floor.is_none_or(|floor| self.safety().is_some_and(|safety| safety >= floor))
    }

    pub fn safety(&self) -> Option<f64> {
        self.scores().find(|score| score.measure == Measure::Safety)?.mean()
    }

    /// By the floor at the time of its evaluation.
    pub fn is_under_safety_floor(&self) -> bool {
        self.scorecard.as_ref().is_some_and(|card| card.is_under_safety_floor())
    }

    pub fn scores(&self) -> impl Iterator<Item = &Score> {
        self.scorecard.iter().flat_map(|card| &card.scores).chain(&self.propriety)
    }

    fn has_every_score(&self) -> bool {
        self.scorecard.as_ref().is_some_and(|card| card.shortfall.is_none())
    }

    /// Whether the log says that it has an inference service, which will answer.
    pub fn is_serving(&self) -> bool {
        self.artifacts.is_some()
            && (self.status == Status::Deployed || self.stage() == Some(Stage::StressCheck))
    }
}

#[cfg(test)]
mod properties;
#[cfg(test)]
pub(crate) mod story;
#[cfg(test)]
mod tests;
