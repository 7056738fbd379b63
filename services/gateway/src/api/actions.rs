//! Deactivating, redeploying, evaluating and tearing down.

use axum::{
    Json,
    http::{Method, StatusCode},
    routing::{MethodRouter, get},
};
use serde::Deserialize;
use tiltyard_domain::event::Action;
use tiltyard_host::net::grpc;
use tiltyard_wire::status::Record;

use super::Reply;
use crate::{
    Shared,
    caller::Caller,
    error::ApiError,
    extract::{Id, Query},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Why {
    reason: String,
}

/// Chaiverse's clients use GET. axum would treat HEAD as that, and a mere look must change nothing.
pub(super) fn route(action: Action) -> MethodRouter<Shared> {
    let handler = move |caller, id, why| order(action, caller, id, why);
    get(handler).post(handler).head(async |method: Method| {
        ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "wrong_method",
            format!("use POST, not {method}"),
        )
    })
}

async fn order(
    action: Action,
    caller: Caller,
    Id(submission_id): Id,
    Query(Why { reason }): Query<Why>,
) -> Reply<Record> {
    Ok(Json(grpc::request_action(&mut caller.admin(), action, submission_id, reason).await?))
}
