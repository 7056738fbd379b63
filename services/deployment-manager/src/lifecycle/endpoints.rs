//! What can be done to an endpoint after it is submitted.

use tiltyard_domain::{
    event::Event,
    spec::Secret,
    submission::{Refusal, Submission},
};
use tiltyard_log::{Bus, LogError, SecretKind, Secrets};
use tonic::Status;

use crate::{access::Caller, error::to_status};

/// A key that is stored during a teardown is erased by the reconciler.
pub(super) async fn set_key(
    secrets: &Secrets,
    endpoint: &Submission,
    key: &str,
) -> Result<(), Status> {
    check(endpoint)?;
    let key = Secret::parse(key).and_then(|key| key.ok_or("is empty; give the new key".to_owned()));
    let key = key.map_err(|problem| Status::invalid_argument(format!("api_key {problem}")))?;
    secrets
        .put(SecretKind::EndpointKey, &endpoint.accepted.request_key(), &key)
        .await
        .map_err(to_status)
}

pub(super) async fn admit(
    bus: &Bus,
    admin: &Caller,
    endpoint: &Submission,
    admitted: bool,
) -> Result<(), Status> {
    check(endpoint)?;
    let (actor, change) =
        (admin.name.to_string(), |_: &Submission| Ok(Event::AdmissionChanged { admitted }));
    match bus.events.append_as(&actor, &endpoint.accepted.id, None, change).await {
        Ok(_) | Err(LogError::Refused(Refusal::Redundant)) => Ok(()),
        Err(error) => Err(to_status(error)),
    }
}

fn check(Submission { accepted, teardowns, .. }: &Submission) -> Result<(), Status> {
    let problem = match (accepted.spec.kind.endpoint(), teardowns) {
        (Some(_), 0) => return Ok(()),
        (Some(_), _) => "is torn down; resubmit it",
        (None, _) => "is no endpoint; give the id of a submission whose spec has one",
    };
    Err(Status::failed_precondition(format!("{} {problem}", accepted.id)))
}
