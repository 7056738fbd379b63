//! What a request's headers say of how it is to be served.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header::CONTENT_LENGTH, request::Parts},
};
use tiltyard_serving::headers::{BACKGROUND, CACHE_SCOPE, PRIORITY, SETTINGS, decode_settings};

use crate::{
    call::Call,
    error::PredictError,
    predictor::{Predictor, Profile},
    priority::Priority,
    request_memory::BODY_MAX_BYTES,
};

impl FromRequestParts<Arc<Predictor>> for Call {
    type Rejection = PredictError;

    async fn from_request_parts(
        Parts { headers, .. }: &mut Parts,
        predictor: &Arc<Predictor>,
    ) -> Result<Self, PredictError> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let length = text(CONTENT_LENGTH.as_str()).and_then(|length| length.parse().ok());
        let length = length.unwrap_or(BODY_MAX_BYTES);
        Ok(Self {
            profile: profile(headers, predictor)?,
            priority: priority(headers)?,
            cache_scope: text(CACHE_SCOPE).unwrap_or_default().to_owned(),
            body_bytes: Arc::new(predictor.request_memory.for_body(length).await?),
            predictor: Arc::clone(predictor),
        })
    }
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
