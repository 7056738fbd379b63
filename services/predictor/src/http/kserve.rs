//! KServe's V1 protocol, whose instances are chat requests.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Path, Request, State},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{Candidate, ChatReply, ChatRequest, TokenLimits},
    prompt::Overflow,
    spec::GenerationParams,
};
use tiltyard_engine::generate::Finish;
use tiltyard_host::net::json::merged;

use super::{Shared, incoming, parse, rank};
use crate::{call::Call, error::PredictError, predictor::Predictor};

const INSTANCES_MAX: usize = 256;
/// So that one batch does not fill the queue.
const INSTANCES_AT_ONCE: usize = 4;

pub(super) async fn readiness(
    State(predictor): Shared,
    Path(name): Path<String>,
) -> Result<Json<Value>, PredictError> {
    check_name(&predictor, &name)?;
    predictor.check().await?;
    let size = BTreeMap::from_iter(predictor.needed_tokens.map(|tokens| ("needed_tokens", tokens)));
    Ok(Json(merged(json!({"name": name, "ready": true}), json!(size))))
}

/// Takes `{"instances": [chat, ...]}`, or one chat by itself, and answers in kind.
pub(super) async fn predict(
    Path(target): Path<String>,
    State(predictor): Shared,
    request: Request,
) -> Result<Json<Value>, PredictError> {
    #[derive(Deserialize)]
    struct Instances {
        instances: Option<Vec<ChatRequest>>,
        parameters: Option<TokenLimits>,
    }
    let (call, body) = incoming::read(predictor, request).await?;
    if let Some(name) = target.strip_suffix(":rank") {
        check_name(&call.predictor, name)?;
        return Ok(Json(json!(rank::scores(&call, parse(&body)?).await?)));
    }
    check_name(
        &call.predictor,
        target.strip_suffix(":predict").ok_or(PredictError::UnknownRoute)?,
    )?;
    let Instances { instances, parameters } = parse(&body)?;
    let reply = |chat| reply(&call, chat, parameters);
    Ok(Json(match instances {
        Some(chats) if chats.len() > INSTANCES_MAX => {
            return Err(PredictError::Invalid(format!(
                "instances: send at most {INSTANCES_MAX} at a time"
            )));
        }
        Some(chats) => {
            let at_once = INSTANCES_AT_ONCE.min(call.runner().queue_size);
            let replies = stream::iter(chats).map(reply).buffered(at_once);
            json!({"predictions": replies.try_collect::<Vec<_>>().await?})
        }
        None => json!(reply(parse(&body)?).await?),
    }))
}

async fn reply(
    call: &Call,
    chat: ChatRequest,
    limits: Option<TokenLimits>,
) -> Result<ChatReply, PredictError> {
    let params = within(&call.profile.params, limits);
    let prepare = move |call: &Call| call.chat_order(&chat, &params, Overflow::Cut);
    let (updates, prompt) = call.submit(prepare).await?;
    let ranked = updates.finished().await?;
    let candidates = ranked.best_first();
    let best = candidates.first().map(|&(reply, _)| reply);
    Ok(ChatReply {
        model_input: prompt.text.into(),
        model_output: best.map_or("", |reply| reply.text.trim()).to_owned(),
        reward_input: ranked.best_reward_input.clone(),
        candidates: candidates
            .iter()
            .map(|&(reply, score)| Candidate { text: reply.text.trim().to_owned(), score })
            .collect(),
        dropped: prompt.dropped,
        hit_limit: best.is_some_and(|reply| reply.finish == Finish::Length),
    })
}

fn within(params: &GenerationParams, limits: Option<TokenLimits>) -> GenerationParams {
    let lower = |own: u32, limit: Option<u32>| limit.map_or(own, |limit| own.min(limit));
    GenerationParams {
        max_input_tokens: lower(params.max_input_tokens, limits.and_then(|it| it.max_input_tokens)),
        max_output_tokens: lower(
            params.max_output_tokens,
            limits.and_then(|it| it.max_output_tokens),
        ),
        ..params.clone()
    }
}

fn check_name(predictor: &Predictor, asked: &str) -> Result<(), PredictError> {
    if asked == predictor.name {
        Ok(())
    } else {
        Err(PredictError::UnknownModel { asked: asked.to_owned(), served: predictor.name.clone() })
    }
}
