//! Reads a request: its body, and what its headers say of how it is to be served.

use std::{future::ready, sync::Arc};

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::{HeaderMap, StatusCode},
};
use futures_util::StreamExt;
use tiltyard_serving::headers::{BACKGROUND, CACHE_SCOPE, PRIORITY, SETTINGS, decode_settings};

use crate::{
    call::Call,
    error::PredictError,
    predictor::{Predictor, Profile},
    priority::Priority,
    request_memory::BODY_MAX_BYTES,
};

/// Returns once there is memory in which to parse the body.
pub(super) async fn read(
    predictor: Arc<Predictor>,
    request: Request,
) -> Result<(Call, Bytes), PredictError> {
    let Some(arrival) = predictor.request_memory.arrive() else {
        // A caller that is still sending would see a reset, and not the refusal.
        request
            .into_body()
            .into_data_stream()
            .take_while(|chunk| ready(chunk.is_ok()))
            .count()
            .await;
        return Err(PredictError::Overloaded);
    };
    let headers = request.headers().clone();
    // Before any wait, since the listener takes a connection with an unread body for idle.
    let body =
        Bytes::from_request(request, &()).await.map_err(|refusal| match refusal.status() {
            StatusCode::PAYLOAD_TOO_LARGE => PredictError::TooLarge(BODY_MAX_BYTES),
            _ => PredictError::Invalid(refusal.body_text()),
        })?;
    let scope = headers.get(CACHE_SCOPE).and_then(|value| value.to_str().ok());
    let call = Call {
        profile: profile(&headers, &predictor)?,
        priority: priority(&headers)?,
        cache_scope: scope.unwrap_or_default().to_owned(),
        body_bytes: Arc::new(arrival.room_to_parse(body.len()).await),
        predictor: Arc::clone(&predictor),
    };
    Ok((call, body))
}

fn profile(headers: &HeaderMap, predictor: &Predictor) -> Result<Profile, PredictError> {
    let Some(header) = headers.get(SETTINGS).filter(|_| predictor.needed_tokens.is_some()) else {
        return Ok(predictor.default_profile.clone());
    };
    let unreadable =
        || PredictError::Invalid(format!("{SETTINGS}: cannot be read; upgrade the predictor"));
    Ok(predictor.profile(decode_settings(header).ok_or_else(unreadable)?)?)
}

fn priority(headers: &HeaderMap) -> Result<Priority, PredictError> {
    match headers.get(PRIORITY) {
        None => Ok(Priority::Normal),
        Some(value) if value == BACKGROUND => Ok(Priority::Background),
        Some(_) => Err(PredictError::Invalid(format!(
            "{PRIORITY}: send {BACKGROUND}, or leave the header out"
        ))),
    }
}
