//! Why a model gave no reply, and whose fault that is.

use std::time::Duration;

use reqwest::StatusCode;
use tiltyard_domain::{
    chat::CONTEXT_LENGTH_EXCEEDED,
    failure::{Failure, Fault},
    id::ServiceName,
    text::excerpt,
};

use crate::{client::ClientError, endpoint_error::EndpointError};

pub(crate) const REPLY_MAX_BYTES: usize = 4 << 20;
const RATE_LIMITS_WAITED_MAX: u32 = 10;
/// The least is for a server that does not say how long. It doubles each time.
const RATE_LIMIT_WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_mins(1)];

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the inference service {0} is not running")]
    Down(ServiceName),
    /// It could not be found, or not be loaded.
    #[error("{}", .0.cause)]
    Unavailable(Failure),
    #[error("the inference service cannot be reached: {0}")]
    Unreachable(String),
    #[error("the inference service did not answer within {}s", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("the inference service is too busy to take the request")]
    Overloaded,
    #[error("the inference service refused the request: {0}")]
    Refused(String),
    /// The request is valid, but the model cannot read that much.
    #[error("{0}")]
    TooLong(String),
    #[error("the inference service's answer has more than {REPLY_MAX_BYTES} bytes")]
    Oversized,
    #[error("the inference service answered {status}: {body}")]
    Failed { status: u16, body: String },
    #[error("the inference service gave a malformed reply ({problem}): {body}")]
    Malformed { problem: String, body: String },
    #[error(transparent)]
    Endpoint(#[from] EndpointError),
}

/// For a stage, which nobody is waiting on, and which would meet the limit again if it began anew.
pub async fn waiting_out_rate_limits<T, F>(call: impl Fn() -> F) -> Result<T, CallError>
where
    F: Future<Output = Result<T, CallError>>,
{
    let [least, most] = RATE_LIMIT_WAITS;
    for waited in 0..RATE_LIMITS_WAITED_MAX {
        match call().await {
            Err(CallError::Endpoint(EndpointError::RateLimited { retry_after, .. })) => {
                tokio::time::sleep(retry_after.unwrap_or(least * (1 << waited)).min(most)).await;
            }
            result => return result,
        }
    }
    call().await
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        const SEE_LOG: &str = "The operator should read the predictor's log (its pod's, or under services/ in the data directory); then redeploy";
        const LIGHTEN: &str =
            "Lower best_of or max_input_tokens, or redeploy when the machine is less busy";
        let (fault, code, remedy) = match error {
            CallError::Unavailable(failure) => return failure,
            CallError::Endpoint(error) => return error.into(),
            CallError::Down(_) => (
                Fault::Operator,
                "service_down",
                "The operator should check that the deployer is running",
            ),
            CallError::Unreachable(_) => (Fault::Passing, "service_unreachable", SEE_LOG),
            CallError::TimedOut(_) => (Fault::Passing, "service_timed_out", LIGHTEN),
            CallError::Overloaded => (Fault::Passing, "service_overloaded", LIGHTEN),
            CallError::Refused(_) | CallError::TooLong(_) => (
                Fault::Submitter,
                "request_refused",
                "Change the formatter or the generation_params, and resubmit",
            ),
            CallError::Failed { .. } => (Fault::Passing, "service_error", SEE_LOG),
            CallError::Malformed { .. } | CallError::Oversized => {
                (Fault::Passing, "malformed_reply", SEE_LOG)
            }
        };
        Self::new(fault, code, error, remedy)
    }
}

impl From<ClientError> for CallError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Unreachable(_) | ClientError::CutShort => {
                Self::Unreachable(error.to_string())
            }
            ClientError::TimedOut(limit) => Self::TimedOut(limit),
            ClientError::Oversized(_) => Self::Oversized,
            ClientError::Refused { status, body, .. } => Self::of_status(status, &body),
        }
    }
}

impl CallError {
    /// Whether it is this chat that was refused, and the next may be answered.
    pub fn is_about_the_chat(&self) -> bool {
        match self {
            Self::Refused(_) | Self::TooLong(_) => true,
            Self::Endpoint(EndpointError::Refused(refusal)) => {
                refusal.is_by_a_filter || refusal.is_for_length
            }
            _ => false,
        }
    }

    fn of_status(status: StatusCode, body: &str) -> Self {
        match status {
            StatusCode::TOO_MANY_REQUESTS => Self::Overloaded,
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
                let reply: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
                // KServe's errors are text, and OpenAI's are objects.
                let message = reply["error"].as_str().or(reply["error"]["message"].as_str());
                let is_too_long = reply["error"]["code"] == CONTEXT_LENGTH_EXCEEDED;
                let error = if is_too_long { Self::TooLong } else { Self::Refused };
                error(excerpt(message.unwrap_or(body)))
            }
            _ => Self::Failed { status: status.as_u16(), body: excerpt(body) },
        }
    }
}
