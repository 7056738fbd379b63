//! Choosing the champion by hand.

use axum::Json;
use tiltyard_wire::arena::{PromoteRequest, PromoteResponse};

use super::Reply;
use crate::{caller::Caller, extract::Id};

pub(super) async fn promote(caller: Caller, Id(submission_id): Id) -> Reply<PromoteResponse> {
    let request = PromoteRequest { submission_id, automatic: false };
    Ok(Json(caller.arena().promote(request).await?.into_inner()))
}

pub(super) async fn leave_to_votes(caller: Caller) -> Reply<PromoteResponse> {
    let request = PromoteRequest { submission_id: String::new(), automatic: true };
    Ok(Json(caller.arena().promote(request).await?.into_inner()))
}
