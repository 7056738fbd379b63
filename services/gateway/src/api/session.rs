//! Signing in and out, and whom the gateway takes the caller for.

use axum::{Json, extract::State, http::HeaderMap};
use serde::Deserialize;
use serde_json::json;
use tiltyard_host::net::grpc::Key;
use tiltyard_wire::gateway::{
    IdentifyRequest, SignInRequest, SignInResponse, SignOutRequest, SignOutResponse,
};

use super::Reply;
use crate::{
    Shared,
    caller::{self, Caller},
    extract::Body,
};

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Link {
    code: String,
}

pub(super) async fn sign_in(
    State(gateway): State<Shared>,
    Body(Link { code }): Body<Link>,
) -> Reply<SignInResponse> {
    let mut manager = gateway.manager.with(Key::none()).gateway();
    Ok(Json(manager.sign_in(SignInRequest { code }).await?.into_inner()))
}

pub(super) async fn sign_out(caller: Caller) -> Reply<SignOutResponse> {
    Ok(Json(caller.gateway().sign_out(SignOutRequest {}).await?.into_inner()))
}
