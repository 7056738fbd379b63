//! The parts of a request, within limits and with refusals in JSON.

use std::time::Duration;

use axum::{
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tiltyard_host::net::json;

use crate::error::ApiError;

const BODY_MAX_BYTES: usize = 1 << 20;
const UPLOAD_SECONDS: u64 = 30;
/// Hanging up on a client that is still sending would hide the refusal from it, so this much of a
/// body that is too large is read and thrown away.
const DISCARD_MAX_BYTES: usize = 32 << 20;

pub(crate) struct Bytes(pub(crate) Vec<u8>);

impl<S: Sync> FromRequest<S> for Bytes {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        Self::read(request, BODY_MAX_BYTES).await
    }
}

impl Bytes {
    pub(crate) async fn read(request: Request, max_bytes: usize) -> Result<Self, ApiError> {
        // A large file gets a second more for each further MiB.
        let seconds = UPLOAD_SECONDS + ((max_bytes - BODY_MAX_BYTES) >> 20) as u64;
        let (mut chunks, mut body, mut length) =
            (request.into_body().into_data_stream(), Vec::new(), 0);
        let upload = async {
            while length <= max_bytes + DISCARD_MAX_BYTES
                && let Some(chunk) = chunks.next().await
            {
                let chunk = chunk?;
                length += chunk.len();
                if length <= max_bytes {
                    body.extend_from_slice(&chunk);
                }
            }
            Ok::<_, axum::Error>(())
        };
        match tokio::time::timeout(Duration::from_secs(seconds), upload).await {
            _ if length > max_bytes => {
                let detail = format!(
                    "the body has more than {max_bytes} bytes; send less, such as a shorter history"
                );
                Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail))
            }
            Ok(Ok(())) => Ok(Self(body)),
            Ok(Err(_)) => Err(ApiError::invalid("the body was cut off; send it again")),
            Err(_) => {
                let detail = format!("the body did not arrive within {seconds}s; send it again");
                Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "too_slow", detail))
            }
        }
    }

    /// As JSON whatever the content type, since `curl -d` does not say. No body is an empty object.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        json::parse(if self.0.is_empty() { b"{}" } else { &self.0[..] })
            .map_err(|error| ApiError::invalid(format!("the body is not valid: {error}")))
    }
}

pub(crate) struct Body<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        Bytes::from_request(request, state).await?.parse().map(Self)
    }
}

pub(crate) struct Query<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|error| ApiError::invalid(error.body_text()))
    }
}

/// The one variable of a route's path.
pub(crate) struct Id(pub(crate) String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|error| ApiError::invalid(error.body_text()))
    }
}
