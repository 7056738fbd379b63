//! One turn of a chat, with every candidate.

use std::convert::Infallible;

use axum::{
    Json,
    response::{IntoResponse, Response, Sse, sse::KeepAlive},
};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::{chat::ChatRequest, text::printable};
use tiltyard_wire::{
    admin::{self, GetRequest},
    gateway::{StreamChatRequest, StreamChatResponse},
};

use super::{cards, events::event};
use crate::{
    caller::Caller,
    error::ApiError,
    extract::{Bytes, Id, Query},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    stream: bool,
}

pub(super) async fn chat(
    caller: Caller,
    Id(submission_id): Id,
    Query(options): Query<Options>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let chat = admin::ChatRequest { submission_id, ..read(&body)?.into() };
    match options.stream {
        true => as_it_is_written(&caller, chat).await,
        false => whole(&caller, chat).await,
    }
}

fn read(body: &Bytes) -> Result<ChatRequest, ApiError> {
    let mut fields: Value = body.parse()?;
    let card = cards::take(&mut fields).map_err(ApiError::invalid)?;
    let chat = Bytes(fields.to_string().into()).parse()?;
    Ok(match card {
        Some(card) => card.cast(chat, 0),
        None => chat,
    })
}

async fn whole(caller: &Caller, chat: admin::ChatRequest) -> Result<Response, ApiError> {
    let (mut one, mut other) = (caller.admin(), caller.admin());
    let submission_id = chat.submission_id.clone();
    let (reply, found) = tokio::try_join!(one.chat(chat), other.get(GetRequest { submission_id }))?;
    let reply = reply.into_inner();
    // Chaiverse's client prints the first two as they come. The candidates are exact.
    let answer = json!({
        "model_input": printable(&reply.model_input),
        "model_output": printable(&reply.model_output),
        "reward_input": reply.reward_input,
        "model_name": found.into_inner().record.map(|record| record.model_name),
        "candidates": reply.candidates,
        "dropped": reply.dropped,
        "hit_limit": reply.hit_limit,
    });
    Ok(Json(answer).into_response())
}

async fn as_it_is_written(caller: &Caller, chat: admin::ChatRequest) -> Result<Response, ApiError> {
    let parts = caller.gateway().stream_chat(StreamChatRequest { chat: Some(chat) }).await?;
    let events = parts.into_inner().map(|part| match part {
        Ok(StreamChatResponse { reply: Some(reply), .. }) => event("reply", reply),
        Ok(StreamChatResponse { text, .. }) => event("text", text),
        Err(status) => event("error", ApiError::from(status).for_chaiverse()),
    });
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()).into_response())
}
