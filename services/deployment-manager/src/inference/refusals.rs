//! Why a model does not answer, as gRPC says so.

use std::time::Duration;

use tiltyard_domain::{failure::Failure, id::SubmissionId, submission::Status as Standing};
use tiltyard_serving::{CallError, EndpointError};
use tonic::Status;

pub(crate) const CHAT_LIMIT: Duration = Duration::from_mins(5);

pub(crate) fn ensure_deployed(id: &SubmissionId, status: Standing) -> Result<(), Status> {
    let remedy = match status {
        Standing::Deployed => return Ok(()),
        Standing::Pending => "wait until it is deployed",
        Standing::Inactive => "redeploy it first",
        Standing::Failed => "`tiltyard status` says why; put that right, and resubmit it",
        Standing::TornDown => "resubmit it",
    };
    Err(Status::failed_precondition(format!("{id} is {status}; {remedy}")))
}

pub(crate) fn unanswered(error: CallError) -> Status {
    match error {
        CallError::Refused(_) => Status::invalid_argument(error.to_string()),
        CallError::TooLong(_) => Status::out_of_range(error.to_string()),
        CallError::Oversized => {
            Status::invalid_argument(format!("{error}; ask for fewer choices, tokens or logprobs"))
        }
        CallError::Overloaded => Status::resource_exhausted(format!("{error}; try again shortly")),
        CallError::Endpoint(error) => {
            let status = match &error {
                EndpointError::Crowded | EndpointError::RateLimited { .. } => {
                    Status::resource_exhausted
                }
                EndpointError::Refused(refusal) if refusal.is_for_length => Status::out_of_range,
                EndpointError::Refused(refusal) if refusal.is_about_the_request() => {
                    Status::invalid_argument
                }
                _ => Status::unavailable,
            };
            status(Failure::from(error).to_string())
        }
        CallError::Unavailable(failure) => Status::unavailable(failure.to_string()),
        // Its own words would tell of sockets and addresses.
        CallError::Unreachable(_) => Status::unavailable(
            "the model has stopped answering; the platform restarts it, so try again shortly",
        ),
        _ => Status::unavailable(format!(
            "{error}; the platform restarts a predictor that has died, so try again shortly"
        )),
    }
}
