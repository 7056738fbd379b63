//! Logs that a service is lost, which has its submissions deployed again.

use tiltyard_domain::{
    event::Event,
    failure::Failure,
    submission::{Refusal, Submission},
};
use tiltyard_log::{Bus, LogError};

/// Says nothing if the submission has moved on since it was `seen`.
pub(crate) async fn report(bus: &Bus, seen: &Submission, cause: &str) -> Result<(), LogError> {
    let reason = format!("the loss of its service: {cause}");
    let decide = |now: &Submission| {
        let is_same_service = now.deployment == seen.deployment;
        is_same_service
            .then(|| Event::ServiceLost { reason: reason.clone() })
            .ok_or(Refusal::OutOfTurn)
    };
    match bus.events.append(&seen.accepted.id, decide).await {
        Ok(_) | Err(LogError::Refused(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// `deployed` means that it will answer, so a submission whose service cannot load is deployed
/// again, and fails there with the cause. A full budget or an outage of the store is no loss.
pub(crate) async fn report_failed_load(bus: &Bus, seen: &Submission, failure: &Failure) {
    let passes = failure.is_waited_out()
        || matches!(failure.code.as_str(), "load_interrupted" | "store_unavailable");
    if !passes && let Err(error) = report(bus, seen, &failure.cause).await {
        tracing::warn!(%error, "cannot log that a service does not load");
    }
}
