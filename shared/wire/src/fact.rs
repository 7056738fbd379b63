//! Facts as the log stores them.

use std::time::Duration;

use prost::Message;
use tiltyard_domain::{
    artifact::{Footprint, Location},
    event::{
        Accepted, Action, Artifacts, Base, Commits, Event, Fact, FactId, Outcome, Resubmission,
        Stage, StoredModel, StressReport, Success, Version,
    },
    failure::{Failure, Fault},
    id::ServiceName,
    latency::Latencies,
    spec::Draft,
};

use crate::{
    events::{self, fact::Event as Kind},
    from_proto_time,
    schema::{LATEST, version_needed},
    to_proto_time,
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// Replay skips it.
    #[error("it is not a fact")]
    Junk,
    /// Replay stops at it, since what follows could be misunderstood.
    #[error("it has schema version {0}, and this Tiltyard reads only up to {LATEST}; upgrade it")]
    Newer(u32),
}

pub fn encode_fact(fact: &Fact) -> Vec<u8> {
    events::Fact::from(fact).encode_to_vec()
}

pub fn decode_fact(bytes: &[u8]) -> Result<Fact, DecodeError> {
    let fact = events::Fact::decode(bytes).map_err(|_| DecodeError::Junk)?;
    // Protobuf takes nearly any bytes for a message, so the envelope has to be there.
    let time =
        from_proto_time(fact.time).filter(|_| !fact.id.is_empty()).ok_or(DecodeError::Junk)?;
    if fact.schema_version > LATEST {
        return Err(DecodeError::Newer(fact.schema_version));
    }
    let event =
        fact.event.and_then(|kind| read_event(kind, fact.claim)).ok_or(DecodeError::Junk)?;
    Ok(Fact { id: FactId(fact.id), time, actor: fact.actor, event })
}

impl From<&Fact> for events::Fact {
    fn from(fact: &Fact) -> Self {
        let event = write_event(fact.event.clone());
        Self {
            id: fact.id.0.clone(),
            schema_version: version_needed(&event),
            time: Some(to_proto_time(fact.time)),
            actor: fact.actor.clone(),
            claim: match &fact.event {
                Event::Reported { claim, .. } => Some(claim.0.clone()),
                _ => None,
            },
            event: Some(event),
        }
    }
}

fn write_event(event: Event) -> Kind {
    match event {
        Event::Accepted(accepted) => Kind::Accepted(events::Accepted {
            submission_id: accepted.id.to_string(),
            developer_uid: accepted.developer.to_string(),
            spec: Some((&accepted.spec).into()),
            request_id: accepted.request_id,
            by_admin: accepted.by_admin,
            requires_vllm: accepted.requires_vllm,
            experiment_id: accepted.experiment.map(|id| id.to_string()),
            resubmission: accepted.resubmission.map(|Resubmission { of, kept }| {
                events::Resubmission { of: of.to_string(), kept: Some(kept.into()) }
            }),
        }),
        Event::Requested { action, reason } => {
            let kind = match action {
                Action::Deactivate => Kind::DeactivateRequested,
                Action::Redeploy => Kind::RedeployRequested,
                Action::Evaluate => Kind::EvaluateRequested,
                Action::Teardown => Kind::TeardownRequested,
            };
            kind(events::Requested { reason })
        }
        Event::Claimed { stage, attempt } => {
            Kind::Claimed(events::Claimed { stage: events::Stage::from(stage).into(), attempt })
        }
        Event::ProprietyCounted(score) => {
            Kind::ProprietyCounted(events::ProprietyCounted { score: Some((&score).into()) })
        }
        Event::ServiceLost { reason } => Kind::ServiceLost(events::ServiceLost { reason }),
        Event::Retriggered => Kind::Retriggered(events::Retriggered {}),
        Event::Retired(why) => Kind::Retired((*why).into()),
        Event::PinChanged { pinned } => Kind::PinChanged(events::PinChanged { pinned }),
        Event::AdmissionChanged { admitted } => {
            Kind::AdmissionChanged(events::AdmissionChanged { admitted })
        }
        Event::Promoted => Kind::Promoted(events::Promoted {}),
        Event::PromotionEnded => Kind::PromotionEnded(events::PromotionEnded {}),
        Event::Crowned(why) => Kind::Crowned((*why).into()),
        Event::Reported { outcome, .. } => write_outcome(outcome),
    }
}

fn write_outcome(outcome: Outcome) -> Kind {
    match outcome {
        Outcome::CommitsResolved(commits) => Kind::Pinned(commits.into()),
        Outcome::Reserved { bytes } => Kind::Reserved(events::Reserved { bytes }),
        Outcome::Referenced(models) => Kind::Referenced(events::Referenced {
            models: models.into_iter().map(write_model).collect(),
        }),
        Outcome::Failed { failure, retry_after } => {
            Kind::Failed(events::Failed::new(failure, retry_after))
        }
        Outcome::Waiting { failure, retry_after } => Kind::Waiting(events::Waiting {
            reason: Some(events::Failed::new(failure, Some(retry_after))),
        }),
        Outcome::Yielded => Kind::Yielded(events::Yielded {}),
        Outcome::Succeeded(Success::Quantized(artifacts)) => Kind::Quantized(events::Quantized {
            model: artifacts.model.map(write_model),

            reward: artifacts.reward.map(write_model),
            settings: artifacts.settings.as_ref().map(Into::into),
            service: artifacts.service.map(|service| service.to_string()),
        }),
        Outcome::Succeeded(Success::ServiceReady) => Kind::ServiceReady(events::ServiceReady {}),
        Outcome::Succeeded(Success::StressPassed(report)) => {
            Kind::StressPassed(events::StressPassed {
                sequential_seconds: report.sequential.seconds().to_vec(),
                concurrent_seconds: report.concurrent.seconds().to_vec(),
                measured_with: report.measured_with.map(|id| id.to_string()),
            })
        }
        Outcome::Succeeded(Success::Scored(card)) => Kind::Scored((*card).into()),
        Outcome::Succeeded(Success::ServiceStopped) => {
            Kind::ServiceStopped(events::ServiceStopped {})
        }
        Outcome::Succeeded(Success::Deleted) => Kind::Deleted(events::Deleted {}),
    }
}

fn read_event(kind: Kind, claim: Option<String>) -> Option<Event> {
    let requested =
        |action, events::Requested { reason }| Some(Event::Requested { action, reason });
    let reported = |outcome| Some(Event::Reported { claim: FactId(claim.clone()?), outcome });
    let succeeded = |success| reported(Outcome::Succeeded(success));
    match kind {
        Kind::Accepted(accepted) => Some(Event::Accepted(Box::new(Accepted {
            id: accepted.submission_id.parse().ok()?,
            developer: accepted.developer_uid.parse().ok()?,
            request_id: accepted.request_id,
            spec: Draft::from(accepted.spec?).restore().ok()?,
            by_admin: accepted.by_admin,
            requires_vllm: accepted.requires_vllm,
            experiment: accepted.experiment_id.map(|id| id.parse()).transpose().ok()?,
            resubmission: match accepted.resubmission {
                Some(events::Resubmission { of, kept }) => {
                    Some(Resubmission { of: of.parse().ok()?, kept: read_commits(kept?)? })
                }
                None => None,
            },
        }))),
        Kind::DeactivateRequested(request) => requested(Action::Deactivate, request),
        Kind::RedeployRequested(request) => requested(Action::Redeploy, request),
        Kind::EvaluateRequested(request) => requested(Action::Evaluate, request),
        Kind::TeardownRequested(request) => requested(Action::Teardown, request),
        Kind::Claimed(claimed) => {
            Some(Event::Claimed { stage: read_stage(claimed.stage())?, attempt: claimed.attempt })
        }
        Kind::ServiceLost(lost) => Some(Event::ServiceLost { reason: lost.reason }),
        Kind::Retired(retired) => Some(Event::Retired(Box::new(retired.read()?))),
        Kind::PinChanged(change) => Some(Event::PinChanged { pinned: change.pinned }),
        Kind::AdmissionChanged(it) => Some(Event::AdmissionChanged { admitted: it.admitted }),
        Kind::Promoted(_) => Some(Event::Promoted),
        Kind::PromotionEnded(_) => Some(Event::PromotionEnded),
        Kind::Crowned(crowned) => Some(Event::Crowned(Box::new(crowned.read()?))),
        Kind::Pinned(pinned) => reported(Outcome::CommitsResolved(read_commits(pinned)?)),
        Kind::Retriggered(_) => Some(Event::Retriggered),
        Kind::Reserved(events::Reserved { bytes }) => reported(Outcome::Reserved { bytes }),
        Kind::Failed(failed) => {
            let (failure, retry_after) = failed.read()?;
            reported(Outcome::Failed { failure, retry_after })
        }
        Kind::Waiting(waiting) => {
            let (failure, retry_after) = waiting.reason?.read()?;
            reported(Outcome::Waiting { failure, retry_after: retry_after? })
        }
        Kind::Yielded(_) => reported(Outcome::Yielded),
        Kind::Referenced(events::Referenced { models }) => reported(Outcome::Referenced(
            models.into_iter().map(read_model).collect::<Option<_>>()?,
        )),
        Kind::Quantized(quantized) => {
            succeeded(Success::Quantized(Box::new(read_artifacts(quantized)?)))
        }
        Kind::ServiceReady(_) => succeeded(Success::ServiceReady),
        Kind::StressPassed(passed) => succeeded(Success::StressPassed(StressReport {
            sequential: Latencies::new(passed.sequential_seconds)?,
            concurrent: Latencies::new(passed.concurrent_seconds)?,
            measured_with: if_given(passed.measured_with, |id| id.parse().ok())?,
        })),
        Kind::Scored(scored) => succeeded(Success::Scored(Box::new(scored.into()))),
        Kind::ProprietyCounted(counted) => counted.score?.read().map(Event::ProprietyCounted),
        Kind::ServiceStopped(_) => succeeded(Success::ServiceStopped),
        Kind::Deleted(_) => succeeded(Success::Deleted),
    }
}

impl events::Failed {
    pub fn new(failure: Failure, retry_after: Option<Duration>) -> Self {
        Self {
            fault: events::Fault::from(failure.fault).into(),
            code: failure.code,
            cause: failure.cause,
            remedy: failure.remedy,
            retry_after: retry_after.map(|delay| delay.try_into().unwrap_or_default()),
        }
    }

    /// The failure and its delay; `None` if either makes no sense.
    pub fn read(self) -> Option<(Failure, Option<Duration>)> {
        let retry_after = self.retry_after.map(TryInto::try_into).transpose().ok()?;
        let fault = read_fault(self.fault())?;
        Some((
            Failure { fault, code: self.code, cause: self.cause, remedy: self.remedy },
            retry_after,
        ))
    }
}

impl From<Commits> for events::Pinned {
    fn from(Commits { model, reward }: Commits) -> Self {
        Self {
            model_commit: model.commit,
            reward_commit: reward.commit,
            model_base: model.base.map(Into::into),
            reward_base: reward.base.map(Into::into),
        }
    }
}

impl From<Base> for events::Base {
    fn from(Base { source, commit }: Base) -> Self {
        Self { repo: source.to_string(), commit }
    }
}

fn read_commits(pinned: events::Pinned) -> Option<Commits> {
    let read_base =
        |events::Base { repo, commit }| Some(Base { source: repo.parse().ok()?, commit });
    let version = |commit, base| Some(Version { commit, base: if_given(base, read_base)? });
    Some(Commits {
        model: version(pinned.model_commit, pinned.model_base)?,
        reward: version(pinned.reward_commit, pinned.reward_base)?,
    })
}

/// `None` if there is a value and it cannot be read.
fn if_given<T, U>(value: Option<T>, read: impl FnOnce(T) -> Option<U>) -> Option<Option<U>> {
    value.map_or(Some(None), |value| read(value).map(Some))
}

fn read_artifacts(quantized: events::Quantized) -> Option<Artifacts> {
    Some(Artifacts {
        model: if_given(quantized.model, read_model)?,

        reward: if_given(quantized.reward, read_model)?,
        settings: if_given(quantized.settings, events::Settings::read)?,
        service: if_given(quantized.service, |name| ServiceName::parse(&name))?,
    })
    .filter(|artifacts| artifacts.models().next().is_some())
}

fn write_model(model: StoredModel) -> events::StoredModel {
    events::StoredModel {
        bucket: model.location.bucket().to_owned(),
        prefix: model.location.prefix(),
        store: model.store,
        architecture: model.architecture,
        parameters: model.parameters,
        bytes: model.bytes,
        quantization_error: model.quantization_error,
        digest: model.digest,
        key: model.key,
        seal: model.seal,
        footprint: model.footprint.map(
            |Footprint { token_bytes, state_bytes, pass_bytes, context }| events::Footprint {
                token_bytes,
                state_bytes,
                pass_bytes,
                context,
            },
        ),
    }
}

fn read_model(model: events::StoredModel) -> Option<StoredModel> {
    Some(StoredModel {
        location: Location::new(&model.bucket, model.prefix.strip_suffix('/')?)?,
        store: model.store,
        architecture: model.architecture,
        parameters: model.parameters,
        bytes: model.bytes,
        quantization_error: model.quantization_error,
        digest: model.digest,
        key: model.key,
        seal: model.seal,
        footprint: model.footprint.map(
            |events::Footprint { token_bytes, state_bytes, pass_bytes, context }| Footprint {
                token_bytes,
                state_bytes,
                pass_bytes,
                context,
            },
        ),
    })
}

/// Converts both ways between enums whose variants have the same names.
macro_rules! same_variants {
    ($enum:ident, $read:ident: $($variant:ident),*) => {
        impl From<$enum> for events::$enum {
            fn from(value: $enum) -> Self {
                match value {
                    $($enum::$variant => Self::$variant,)*
                }
            }
        }

        fn $read(value: events::$enum) -> Option<$enum> {
            match value {
                events::$enum::Unspecified => None,
                $(events::$enum::$variant => Some($enum::$variant),)*
            }
        }
    };
}
same_variants!(Stage, read_stage: Quantize, Deploy, StressCheck, Score, Release, Delete);
same_variants!(Fault, read_fault: Submitter, Operator, Passing);
