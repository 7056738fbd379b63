//! One turn of a chat, with every candidate.

use axum::Json;
use serde_json::json;
use tiltyard_domain::{chat::ChatRequest, text::printable};
use tiltyard_wire::admin::{self, GetRequest};

use super::Reply;
use crate::{
    caller::Caller,
    extract::{Body, Id},
};

pub(super) async fn chat(caller: Caller, Id(id): Id, Body(chat): Body<ChatRequest>) -> Reply {
    let (mut one, mut other) = (caller.admin(), caller.admin());
    let (reply, found) = tokio::try_join!(
        one.chat(admin::ChatRequest { submission_id: id.clone(), ..chat.into() }),
        other.get(GetRequest { submission_id: id }),
    )?;
    let reply = reply.into_inner();
    // Chaiverse's client prints the first two as they come. The candidates are exact.
    Ok(Json(json!({
        "model_input": printable(&reply.model_input),
        "model_output": printable(&reply.model_output),
        "reward_input": reply.reward_input,
        "model_name": found.into_inner().record.map(|record| record.model_name),
        "candidates": reply.candidates,
        "dropped": reply.dropped,
        "hit_limit": reply.hit_limit,
    })))
}
