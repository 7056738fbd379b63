//! An endpoint's key, and its admission to open battles.

use axum::{
    Json,
    routing::{MethodRouter, post},
};
use serde_json::Value;
use tiltyard_wire::{
    admin::{AdmitEndpointRequest, SetEndpointKeyRequest},
    status::Record,
};

use super::Reply;
use crate::{
    Shared,
    caller::Caller,
    error::ApiError,
    extract::{Bytes, Id},
};

/// The body is not read into a type, whose errors would quote the key.
pub(super) async fn set_key(
    caller: Caller,
    Id(submission_id): Id,
    Bytes(body): Bytes,
) -> Reply<Record> {
    let fields: Value = serde_json::from_slice(&body).unwrap_or_default();
    let api_key = fields["api_key"].as_str().map(str::to_owned);
    let api_key = api_key
        .ok_or_else(|| ApiError::invalid(r#"the body has no key; send {"api_key": "..."}"#))?;
    let answer =
        caller.admin().set_endpoint_key(SetEndpointKeyRequest { submission_id, api_key }).await?;
    Ok(Json(answer.into_inner().record.unwrap_or_default()))
}

pub(super) fn admission(admitted: bool) -> MethodRouter<Shared> {
    post(async move |caller: Caller, Id(submission_id): Id| -> Reply<Record> {
        let answer =
            caller.admin().admit_endpoint(AdmitEndpointRequest { submission_id, admitted }).await?;
        Ok(Json(answer.into_inner().record.unwrap_or_default()))
    })
}
