//! OpenAI's two completion routes, and its way of reporting an error.

mod answer;
pub(super) mod chat_completions;
pub(super) mod completions;

mod options;

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tiltyard_domain::chat::CONTEXT_LENGTH_EXCEEDED;

use crate::error::PredictError;

pub(super) struct Error(PredictError);

impl From<PredictError> for Error {
    fn from(error: PredictError) -> Self {
        Self(error)
    }
}

impl Error {
    fn body(&self) -> Value {
        let kind = match self.0 {
            PredictError::Overloaded => "rate_limit_error",
            PredictError::EngineStopped | PredictError::Generator(_) => "server_error",
            _ => "invalid_request_error",
        };
        let code = matches!(self.0, PredictError::TooLong(_)).then_some(CONTEXT_LENGTH_EXCEEDED);
        json!({"message": self.0.to_string(), "type": kind, "param": null, "code": code})
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        self.0.respond_with(self.body())
    }
}
