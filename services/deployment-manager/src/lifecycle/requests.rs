//! Submission requests that arrive as NATS messages.

use prost::Message;
use tiltyard_domain::{
    id::Developer,
    spec::{Draft, Problems},
};
use tiltyard_host::telemetry::TraceParent;
use tiltyard_log::{Bus, Delivery, LogError, Queue, subjects};
use tiltyard_wire::{events::SubmissionRequest, status::Receipt};
use tracing::Instrument;

use crate::{
    access::Caller,
    error::RequestError,
    lifecycle::intake::{Intake, Request},
};

/// A receipt that is too large to send would be tried again for ever.
const PROBLEMS_MAX: usize = 100;

pub(crate) async fn answer(
    delivery: &Delivery,
    queue: &Queue,
    intake: &Intake,
    bus: &Bus,
) -> Result<(), LogError> {
    let request = SubmissionRequest::decode(delivery.payload()).ok();
    // What cannot be read may hold a token too.
    let is_secret = request.as_ref().is_none_or(|request| {
        !(request.hf_auth_token.is_empty() && request.endpoint_api_key.is_empty())
    });
    let span = TraceParent::adopt(delivery.trace().as_ref(), tracing::info_span!("request"));
    let receipt = receipt(request, delivery, intake).instrument(span).await?;
    bus.broadcast(format!("{}.{}", subjects::RECEIPT, delivery.topic()), &receipt).await?;
    if is_secret {
        queue.erase(delivery).await?;
    }
    Ok(())
}

/// The developer is the one whom the subject names, which NATS has checked; the body has no say.
async fn receipt(
    request: Option<SubmissionRequest>,
    delivery: &Delivery,
    intake: &Intake,
) -> Result<Receipt, LogError> {
    let developer = delivery.topic();
    let rejection = |request_id, problems: Problems| {
        tracing::info!(developer, "rejected a submission: {problems}");
        Receipt {
            request_id,
            problems: problems.0.into_iter().take(PROBLEMS_MAX).map(Into::into).collect(),
            ..Receipt::default()
        }
    };
    let Some(SubmissionRequest { request_id, spec, hf_auth_token, endpoint_api_key }) = request
    else {
        let problem = Problems::one(
            "message",
            "cannot be read; publish a tiltyard.events.v1.SubmissionRequest in protobuf",
        );
        return Ok(rejection(String::new(), problem));
    };
    let request = Request {
        caller: Caller::new(
            developer.parse().unwrap_or_else(|_| Developer::admin()),
            !delivery.subject().starts_with(subjects::SUBMIT_BY_KEY),
        ),
        developer: developer.to_owned(),
        // A second delivery of one message must not make a second submission.
        request_id: if request_id.is_empty() { delivery.identity() } else { request_id.clone() },
        written: Draft::from(spec.unwrap_or_default()).into(),
        token: hf_auth_token,
        api_key: endpoint_api_key,
        earlier: None,
        experiment: None,
    };
    match intake.submit(request).await {
        Ok(submission) => Ok(Receipt {
            request_id,
            submission_id: Some(submission.accepted.id.to_string()),
            problems: Vec::new(),
            warnings: intake.warnings(&submission.accepted.spec).await,
        }),
        Err(RequestError::Rejected(problems)) => Ok(rejection(request_id, problems)),
        Err(RequestError::Log(error)) => Err(error),
        Err(error) => Ok(rejection(request_id, Problems::one("developer_uid", error))),
    }
}
