//! `model: "arena"`: a blind battle, as a chat completion with two choices.

use std::convert::Infallible;

use axum::{
    Json,
    response::{IntoResponse, Response, Sse},
};
use futures_util::stream;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::text::excerpt;
use tiltyard_wire::{
    admin::ChatRequest,
    arena::{StartBattleRequest, StartBattleResponse},
    gateway::IdentifyRequest,
};

use super::{DONE, event};
use crate::{api::battles::read_chat, caller::Caller, error::ApiError, extract::Bytes};

pub(super) const MODEL: &str = "arena";
/// The other fields that a request may have. None of them would change a reply.
const HARMLESS: [&str; 5] = ["model", "stream", "stream_options", "store", "metadata"];

#[derive(Deserialize)]
struct Fields {
    messages: Vec<Value>,
    n: Option<u32>,
    /// Front ends send -1 for any.
    seed: Option<i64>,
    user: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub(super) async fn complete(
    caller: &Caller,
    body: &Bytes,
    is_streamed: bool,
) -> Result<Response, ApiError> {
    let Fields { messages, n, seed, user, others } = body.parse()?;
    let is_setting =
        |(name, value): &(&String, &Value)| !value.is_null() && !HARMLESS.contains(&name.as_str());
    if let Some((name, _)) = others.iter().find(is_setting) {
        return Err(ApiError::invalid(format!(
            "in the arena each model answers with its own settings, which the vote rates; leave {} out",
            excerpt(name)
        )));
    }
    if n.is_some_and(|count| count != 2) {
        return Err(ApiError::invalid("the arena gives two choices; leave n out"));
    }
    let chat = read_chat(json!({"messages": messages})).map_err(ApiError::invalid)?;
    // Anybody's app may send its user, and only an admin's is taken at its word.
    let is_admin = caller.gateway().identify(IdentifyRequest {}).await?.into_inner().admin;
    let request = StartBattleRequest {
        conversation: Some(ChatRequest { seed: seed.and_then(|it| it.try_into().ok()), ..chat }),
        voter: user.filter(|_| is_admin).unwrap_or_default(),
        submission_ids: Vec::new(),
    };
    let battle = caller.arena().start_battle(request).await?.into_inner();
    if !is_streamed {
        return Ok(Json(completion(&battle, "chat.completion", "message")).into_response());
    }
    let chunk = completion(&battle, "chat.completion.chunk", "delta").to_string();
    Ok(Sse::new(stream::iter([event(&chunk), event(DONE)].map(Ok::<_, Infallible>)))
        .into_response())
}

/// It has no `usage`, since a count of tokens would give a model's tokenizer away.
fn completion(battle: &StartBattleResponse, object: &str, field: &str) -> Value {
    let sides = [(&battle.reply_a, battle.hit_limit_a), (&battle.reply_b, battle.hit_limit_b)];
    let choices = sides.into_iter().enumerate().map(|(index, (text, hit_limit))| {
        json!({
            "index": index,
            field: {"role": "assistant", "content": text},
            "logprobs": null,
            "finish_reason": if hit_limit { "length" } else { "stop" },
        })
    });
    json!({
        "id": battle.battle_id,
        "object": object,
        "created": Timestamp::now().as_second(),
        "model": MODEL,
        "choices": Vec::from_iter(choices),
        "battle_id": battle.battle_id,
        "conversation_cut": battle.conversation_cut,
    })
}
