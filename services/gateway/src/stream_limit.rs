//! Limits how many endless responses one key has open.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use sha2::{Digest, Sha256};
use tiltyard_host::net::grpc::Clients;

use crate::{
    Shared,
    caller::{self, NO_KEY},
    error::ApiError,
};

const OPEN_MAX: usize = 32;

/// Each response holds a share of its key's token, so the shares are the count.
#[derive(Default)]
pub(crate) struct StreamLimit(Mutex<HashMap<[u8; 32], Weak<()>>>);

impl StreamLimit {
    fn admit(&self, key: &[u8]) -> Option<Arc<()>> {
        let mut tokens = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tokens.retain(|_, token| token.strong_count() > 0);
        let token = tokens.entry(Sha256::digest(key).into()).or_default();
        let place = token.upgrade().unwrap_or_default();
        *token = Arc::downgrade(&place);
        (Arc::strong_count(&place) <= OPEN_MAX).then_some(place)
    }
}

/// Somebody with a key, who has a place for as long as this is kept.
pub(crate) struct StreamCaller {
    pub(crate) clients: Clients,
    _place: Arc<()>,
}

impl FromRequestParts<Shared> for StreamCaller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Shared) -> Result<Self, ApiError> {
        let key = caller::key(&parts.headers)?.ok_or_else(|| ApiError::unauthorized(NO_KEY))?;
        let place = gateway.stream_limit.admit(key.as_bytes()).ok_or_else(|| {
            let detail = format!("this key follows {OPEN_MAX} submissions already; close one");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "exhausted", detail)
        })?;
        Ok(Self { clients: gateway.manager.apart(key), _place: place })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_only_so_many_places_and_gets_each_back() {
        let stream_limit = StreamLimit::default();
        let mut places =
            Vec::from_iter(std::iter::from_fn(|| stream_limit.admit(b"ada")).take(100));
        assert!(places.len() == OPEN_MAX && stream_limit.admit(b"bob").is_some());
        places.pop();
        assert!(stream_limit.admit(b"ada").is_some());
    }
}
