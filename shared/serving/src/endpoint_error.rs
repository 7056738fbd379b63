//! Why an endpoint gave no reply, and whose fault that is.

use std::time::Duration;

use reqwest::StatusCode;
use tiltyard_domain::{
    failure::{Failure, Fault},
    text::excerpt,
};

use crate::{client::ClientError, openai::response::Refusal};

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    #[error("the endpoint cannot be reached: {0}")]
    Unreachable(String),
    #[error("the endpoint did not answer within {}s", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("too many requests are waiting for the endpoint")]
    Crowded,
    #[error("the endpoint's rate limit or quota is used up: {message}")]
    RateLimited { message: String, retry_after: Option<Duration> },
    #[error("the endpoint answered {0}: {1}")]
    Down(StatusCode, String),
    /// What it said is left out, since servers quote a part of the key.
    #[error("the endpoint does not accept its key, or has none ({0})")]
    KeyRefused(StatusCode),
    #[error("the endpoint answered {0}, and redirects are not followed")]
    Redirected(StatusCode),
    #[error("the endpoint answered {}: {}", .0.status, excerpt(&.0.message))]
    Refused(Refusal),
    #[error("the endpoint's answer is not a chat completion: {0}")]
    Malformed(String),
}

impl EndpointError {
    /// A refusal's body must have had its secrets taken out.
    pub(crate) fn of(error: ClientError) -> Self {
        let (status, body, retry_after) = match error {
            ClientError::Refused { status, body, retry_after } => (status, body, retry_after),
            ClientError::TimedOut(limit) => return Self::TimedOut(limit),
            ClientError::Oversized(_) => return Self::Malformed(error.to_string()),
            ClientError::Unreachable(_) | ClientError::CutShort => {
                return Self::Unreachable(error.to_string());
            }
        };
        let refusal = Refusal::read(status.as_u16(), &body);
        let message = excerpt(&refusal.message);
        match status.as_u16() {
            300..=399 => Self::Redirected(status),
            401 | 403 if !refusal.is_by_a_filter => Self::KeyRefused(status),
            402 | 429 => Self::RateLimited { message, retry_after },
            408 | 500.. => Self::Down(status, message),
            _ => Self::Refused(refusal),
        }
    }
}

impl From<EndpointError> for Failure {
    fn from(error: EndpointError) -> Self {
        use EndpointError::*;
        let (fault, code, remedy) = match error {
            Unreachable(_) | TimedOut(_) | Down(..) => (
                Fault::Passing,
                "endpoint_unavailable",
                "Try again; if that lasts, its owner should check the server and endpoint.url",
            ),
            Crowded | RateLimited { .. } => {
                (Fault::Passing, "endpoint_rate_limited", "Try again later")
            }
            KeyRefused(_) => (
                Fault::Submitter,
                "endpoint_key_refused",
                "Its owner should give the key with `tiltyard endpoint set-key`, and redeploy it if it has failed",
            ),
            Redirected(_) | Refused(_) | Malformed(_) => (
                Fault::Submitter,
                "endpoint_refused",
                "Check endpoint.url, which usually ends in /v1, endpoint.model and the generation_params, and resubmit",
            ),
        };
        Self::new(fault, code, error, remedy)
    }
}
