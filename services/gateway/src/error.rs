//! Every refusal is JSON, in the shape that the caller's client reads.

use std::error::Error;

use axum::{
    Json,
    body::Body,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tonic::{Code, Status};

#[derive(Debug, Clone)]
pub(crate) struct ApiError {
    pub(crate) status: StatusCode,
    /// Stable, for programs to match on.
    pub(crate) code: &'static str,
    /// The cause, then the remedy.
    detail: String,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, code: &'static str, detail: impl ToString) -> Self {
        Self { status, code, detail: detail.to_string() }
    }

    pub(crate) fn invalid(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    pub(crate) fn unauthorized(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "invalid_api_key", detail)
    }

    pub(crate) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
    }

    pub(crate) fn for_chaiverse(&self) -> Value {
        json!({"detail": self.detail, "code": self.code})
    }

    pub(crate) fn for_openai(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.detail, "type": kind, "param": null, "code": self.code}})
    }
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        // The manager words its errors for people. One with a source is the connection's own.
        if status.source().is_some() {
            return Self::unavailable("the deployment manager does not answer; try again shortly");
        }
        let detail = status.message();
        let (http, code) = match status.code() {
            Code::InvalidArgument | Code::OutOfRange => return Self::invalid(detail),
            Code::Unauthenticated => return Self::unauthorized(detail),
            Code::Unavailable | Code::Aborted | Code::DeadlineExceeded => {
                return Self::unavailable(detail);
            }
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "forbidden"),
            Code::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Code::FailedPrecondition | Code::AlreadyExists => (StatusCode::CONFLICT, "conflict"),
            Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "exhausted"),
            _ => (StatusCode::BAD_GATEWAY, "manager_failed"),
        };
        Self::new(http, code, detail)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let mut response = (self.status, challenge, Json(self.for_chaiverse())).into_response();
        response.extensions_mut().insert(self);
        response
    }
}

/// Rewords the errors of OpenAI's routes, wherever they arose.
pub(crate) async fn in_callers_dialect(request: Request, next: Next) -> Response {
    let is_openai = request.uri().path().starts_with("/v1/");
    let mut response = next.run(request).await;
    if is_openai && let Some(error) = response.extensions_mut().remove::<ApiError>() {
        *response.body_mut() = Body::from(error.for_openai().to_string());
        response.headers_mut().remove(header::CONTENT_LENGTH);
        if error.status == StatusCode::CONFLICT {
            // OpenAI's clients take a 409 for a lock that will soon be free.
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
    }
    response
}
