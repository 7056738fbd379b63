//! Whom the gateway takes the caller for.

use axum::{Json, extract::State, http::HeaderMap};
use serde_json::json;
use tiltyard_wire::gateway::IdentifyRequest;

use super::Reply;
use crate::{Shared, caller};

/// A guest gets an answer too, from which the console learns what is open to them.
pub(super) async fn me(State(gateway): State<Shared>, headers: HeaderMap) -> Reply {
    let known = match caller::key(&headers)? {
        Some(key) => Some(
            gateway.manager.with(key).gateway().identify(IdentifyRequest {}).await?.into_inner(),
        ),
        None => None,
    };
    Ok(Json(json!({
        "developer_uid": known.as_ref().map(|known| &known.developer_uid),
        "admin": known.as_ref().is_some_and(|known| known.admin),
        "public": gateway.guests.public,
    })))
}
