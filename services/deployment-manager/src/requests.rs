//! Submission requests that arrive as NATS messages.

use prost::Message;
use tiltyard_domain::spec::Problems;
use tiltyard_runtime::{Bus, Delivery, LogError, subjects};
use tiltyard_wire::{events::SubmissionRequest, status::Receipt};

use crate::intake::{Intake, IntakeError, Request};

pub(crate) async fn answer(
    delivery: &Delivery,
    intake: &Intake,
    bus: &Bus,
) -> Result<(), LogError> {
    let receipt = receipt(delivery, intake).await?;
    let subject = format!("{}.{}", subjects::RECEIPT, delivery.topic());
    Ok(bus.broadcast(subject, &receipt).await?)
}

/// The developer is the one whom the subject names, which NATS has checked; the body has no say.
async fn receipt(delivery: &Delivery, intake: &Intake) -> Result<Receipt, LogError> {
    let rejection = |request_id, problems: Problems| {
        tracing::info!(developer = delivery.topic(), "rejected a submission: {problems}");
        Receipt {
            request_id,
            problems: problems.0.into_iter().map(Into::into).collect(),
            ..Receipt::default()
        }
    };
    let Ok(SubmissionRequest { request_id, spec }) = SubmissionRequest::decode(delivery.payload())
    else {
        let problem = Problems::one(
            "message",
            "cannot be read; publish a tiltyard.events.v1.SubmissionRequest in protobuf",
        );
        return Ok(rejection(String::new(), problem));
    };
    let request = Request {
        developer: delivery.topic().to_owned(),
        // A second delivery of one message must not make a second submission.
        request_id: if request_id.is_empty() { delivery.identity() } else { request_id.clone() },
        draft: spec.unwrap_or_default().into(),
    };
    match intake.submit(request).await {
        Ok(submission) => Ok(Receipt {
            request_id,
            submission_id: Some(submission.accepted.id.to_string()),
            problems: Vec::new(),
            warnings: submission.accepted.spec.warnings(),
        }),
        Err(IntakeError::Rejected(problems)) => Ok(rejection(request_id, problems)),
        Err(IntakeError::Log(error)) => Err(error),
    }
}
