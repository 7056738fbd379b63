//! The facts of a submission's life.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    arena::{champion::Crowning, retirement::Retirement},
    artifact::{Footprint, Location, Role, measurements},
    failure::Failure,
    id::{Developer, ExperimentId, ServiceName, SubmissionId, request_key},
    latency::Latencies,
    scores::{Score, Scorecard},
    spec::{Settings, Source, Spec},
};

/// A position in the log. It only ever orders and names facts; it counts nothing.
pub type Sequence = u64;

/// Random, because sequence numbers can repeat after a power cut.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FactId(pub String);

#[derive(Debug, Clone, PartialEq)]
pub struct Fact {
    pub id: FactId,
    pub time: Timestamp,
    /// The person or service that caused it.
    pub actor: String,
    pub event: Event,
}

/// A piece of work that one worker does under one claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    Quantize,
    Deploy,
    StressCheck,
    Score,
    /// Stops the service unless it is shared, and keeps the artifacts if they are whole.
    Release,
    /// Stops the service and deletes the artifacts, but for what is shared.
    Delete,
}

impl Stage {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The service that does it, and whose queue delivers it.
    pub const fn worker(self) -> &'static str {
        match self {
            Self::Quantize => "mkmlizer",
            Self::Deploy => "deployer",
            Self::StressCheck => "stress-checker",
            Self::Score => "scorer",
            Self::Release | Self::Delete => "deleter",
        }
    }

    /// The name under which the stage's main step appears in logs, as it did in Chaiverse's.
    pub const fn log_name(self) -> &'static str {
        match self {
            Self::Quantize => "MKMLizer",
            Self::Deploy => "ISVCDeployer",
            Self::StressCheck => "StressChecker",
            Self::Score => "DaemonicModelEvalScorer",
            Self::Release => "ISVCDeleter",
            Self::Delete => "MKMLModelDeleter",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Accepted(Box<Accepted>),
    /// Something that a person or a policy wants done.
    Requested {
        action: Action,
        reason: String,
    },
    /// A worker takes the stage that is due. This fact's id is its fencing token.
    Claimed {
        stage: Stage,
        attempt: u32,
    },
    /// What the holder of a claim has to report.
    Reported {
        claim: FactId,
        outcome: Outcome,
    },
    /// The service should be running and could not be brought back, so it is deployed afresh.
    ServiceLost {
        reason: String,
    },
    /// The verdicts on its replies in battles have reached a [milestone](crate::scores::is_milestone).
    ProprietyCounted(Score),
    /// The message that should have woken a worker was lost, so this fact takes its place.
    Retriggered,
    /// The votes show that the model is surely worse than the others, so it is deactivated.
    Retired(Box<Retirement>),
    /// A pinned model is never retired.
    PinChanged {
        pinned: bool,
    },
    /// An admin lets an endpoint have other people's chats, or ends that.
    AdmissionChanged {
        admitted: bool,
    },
    /// An admin makes it the champion, in place of any that was promoted before.
    Promoted,
    /// An admin leaves the title to the votes again.
    PromotionEnded,
    /// The votes give it the title.
    Crowned(Box<Crowning>),
}

impl Event {
    /// Whether it is only a step within an attempt, which makes nothing due and changes no status.
    pub fn is_within_attempt(&self) -> bool {
        matches!(
            self,
            Self::Claimed { .. }
                | Self::Reported {
                    outcome: Outcome::CommitsResolved(_)
                        | Outcome::Reserved { .. }
                        | Outcome::Referenced(_),
                    ..
                }
        )
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Accepted {
    pub id: SubmissionId,
    pub developer: Developer,
    pub request_id: String,
    pub spec: Spec,
    /// An admin sent it, in their own name or a developer's.
    pub by_admin: bool,
    pub resubmission: Option<Resubmission>,
    /// Without it, our engine serves a spec for vLLM on one machine, as it did in 0.1.0.
    pub requires_vllm: bool,
    /// The experiment that created it.
    pub experiment: Option<ExperimentId>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Resubmission {
    /// The submission whose spec it started from.
    pub of: SubmissionId,
    /// The commits of that one which it reads again.
    pub kept: Commits,
}

impl Accepted {
    /// Whether the two come from copies of one request.
    pub fn is_same_request(&self, other: &Self) -> bool {
        (&self.id, self.request_key(), &self.spec) == (&other.id, other.request_key(), &other.spec)
    }

    pub fn is_from_an_admin(&self) -> bool {
        self.by_admin || self.developer == Developer::admin()
    }

    pub fn request_key(&self) -> String {
        request_key(&self.developer, &self.request_id)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Deactivate,
    Redeploy,
    Evaluate,
    Teardown,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// The commits that every attempt will read. The claim goes on.
    CommitsResolved(Commits),
    /// A place in the line for storage or for memory, as the stage needs. The claim goes on.
    Reserved {
        bytes: u64,
    },
    /// Other submissions' artifacts that it means to [share](crate::sharing). The claim goes on.
    Referenced(Vec<StoredModel>),
    /// Something must change before the stage can go on. Costs no attempt.
    Waiting {
        failure: Failure,
        retry_after: Duration,
    },
    Succeeded(Success),
    /// Without a delay, the stage gives up.
    Failed {
        failure: Failure,
        retry_after: Option<Duration>,
    },
    /// The worker stopped because it was shutting down or its claim was void. Costs no attempt.
    Yielded,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Success {
    Quantized(Box<Artifacts>),
    ServiceReady,
    StressPassed(StressReport),
    Scored(Box<Scorecard>),
    ServiceStopped,
    Deleted,
}

impl Success {
    pub fn stage(&self) -> Stage {
        match self {
            Self::Quantized(_) => Stage::Quantize,
            Self::ServiceReady => Stage::Deploy,
            Self::StressPassed(_) => Stage::StressCheck,
            Self::Scored(_) => Stage::Score,
            Self::ServiceStopped => Stage::Release,
            Self::Deleted => Stage::Delete,
        }
    }
}

/// What is read of each of a submission's models.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Commits {
    pub model: Version,
    pub reward: Version,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Version {
    /// A folder has none.
    pub commit: Option<String>,
    /// For an adapter.
    pub base: Option<Base>,
}

/// The model that an adapter is merged into.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Base {
    pub source: Source,
    pub commit: Option<String>,
}

impl Commits {
    pub fn of(&self, role: Role) -> &Version {
        match role {
            Role::Generator => &self.model,
            Role::Reward => &self.reward,
        }
    }

    pub fn bases(&self) -> impl Iterator<Item = &Base> {
        self.model.base.iter().chain(&self.reward.base)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Artifacts {
    /// An endpoint has only its reward model.
    pub model: Option<StoredModel>,
    pub reward: Option<StoredModel>,
    /// What they are served with, unless the spec states all of that.
    pub settings: Option<Settings>,
    /// The inference service that it shares, unless that has its own name.
    pub service: Option<ServiceName>,
}

impl Artifacts {
    pub fn models(&self) -> impl Iterator<Item = &StoredModel> {
        self.model.iter().chain(&self.reward)
    }

    pub fn of(&self, role: Role) -> Option<&StoredModel> {
        match role {
            Role::Generator => self.model.as_ref(),
            Role::Reward => self.reward.as_ref(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.models().map(|model| model.bytes).sum()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredModel {
    /// The kind of store that has it.
    pub store: String,
    pub location: Location,
    pub architecture: String,
    pub parameters: u64,
    pub bytes: u64,
    pub quantization_error: Option<f64>,
    /// As [`Manifest::digest`](crate::artifact::Manifest::digest). Facts of version 1 have none.
    pub digest: Option<String>,
    /// A digest of its source's content, its scheme and the converter's version. One without is never shared.
    pub key: Option<String>,
    /// The [seal](crate::submission::Submission::seal) of the submission that stored it.
    pub seal: Option<String>,
    pub footprint: Option<Footprint>,
}

impl StoredModel {
    /// What [tells](crate::artifact::Manifest::has_fingerprint) its artifact from any other.
    pub fn fingerprint(&self) -> String {
        self.digest.clone().unwrap_or_else(|| measurements(self.bytes, self.quantization_error))
    }

    pub fn has_fingerprint(&self, fingerprint: &str) -> bool {
        fingerprint == self.fingerprint()
            || fingerprint == measurements(self.bytes, self.quantization_error)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct StressReport {
    pub sequential: Latencies,
    pub concurrent: Latencies,
    /// Set if the times are those of another submission, on the same service and requests of the same size.
    pub measured_with: Option<SubmissionId>,
}
