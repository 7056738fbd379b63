//! KServe's V1 protocol, whose instances are chat requests.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    Json,
    extract::{Path, Request, State},
    http::header::ACCEPT,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{Candidate, ChatReply, ChatRequest, ChatUpdate, TokenLimits},
    prompt::Overflow,
    spec::GenerationParams,
};
use tiltyard_engine::{generate::Finish, prompter::Prompt};
use tiltyard_host::net::json::merged;

use super::{Shared, incoming, parse, rank};
use crate::{
    call::Call,
    error::PredictError,
    predictor::Predictor,
    runner::{Ranked, Update},
};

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

/// Takes `{"instances": [chat, ...]}`, or one chat by itself, and answers in kind. One chat by
/// itself can be answered as a stream.
pub(super) async fn predict(
    Path(target): Path<String>,
    State(predictor): Shared,
    request: Request,
) -> Result<Response, PredictError> {
    #[derive(Deserialize)]
    struct Instances {
        instances: Option<Vec<ChatRequest>>,
        parameters: Option<TokenLimits>,
    }
    let is_streamed = request.headers().get(ACCEPT).is_some_and(|kind| kind == "text/event-stream");
    let (call, body) = incoming::read(predictor, request).await?;
    if let Some(name) = target.strip_suffix(":rank") {
        check_name(&call.predictor, name)?;
        // Through `json!`, so that a score has the same digits here as in a chat's reply.
        return Ok(Json(json!(rank::scores(&call, parse(&body)?).await?)).into_response());
    }
    check_name(
        &call.predictor,
        target.strip_suffix(":predict").ok_or(PredictError::UnknownRoute)?,
    )?;
    let Instances { instances, parameters } = parse(&body)?;
    let reply = |chat| reply(&call, chat, parameters);
    let answer = match instances {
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
        None if is_streamed => return stream_reply(call, parse(&body)?).await,
        None => json!(reply(parse(&body)?).await?),
    };
    Ok(Json(answer).into_response())
}

async fn reply(
    call: &Call,
    chat: ChatRequest,
    limits: Option<TokenLimits>,
) -> Result<ChatReply, PredictError> {
    let params = within(&call.profile.params, limits);
    let prepare = move |call: &Call| call.chat_order(&chat, &params, Overflow::Cut);
    let (updates, prompt) = call.submit(prepare).await?;
    Ok(chat_reply(prompt, &updates.finished().await?))
}

async fn stream_reply(call: Call, chat: ChatRequest) -> Result<Response, PredictError> {
    let is_live = call.profile.params.best_of == 1;
    let prepare = move |call: &Call| call.chat_order(&chat, &call.profile.params, Overflow::Cut);
    let (mut updates, prompt) = call.submit(prepare).await?;
    let events = async_stream::stream! {
        let _held_to_the_end = call;
        loop {
            match updates.next().await {
                Update::Text(words) if is_live => yield json!(ChatUpdate::Text(words.answer)),
                Update::Text(_) => {}
                Update::Done(Ok(ranked)) => break yield json!(ChatUpdate::Reply(chat_reply(prompt, &ranked))),
                Update::Done(Err(error)) => break yield json!({"error": error.to_string()}),
            }
        }
    };
    let data = events.map(|json| json.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
    Ok(Sse::new(data.map(|it| Ok::<_, Infallible>(Event::default().data(it)))).into_response())
}

fn chat_reply(prompt: Prompt, ranked: &Ranked) -> ChatReply {
    let candidates = ranked.best_first();
    let best = candidates.first().map(|&(reply, _)| reply);
    ChatReply {
        model_input: prompt.text.into(),
        model_output: best.map_or("", |reply| reply.text.trim()).to_owned(),
        reward_input: ranked.best_reward_input.clone(),
        candidates: candidates
            .iter()
            .map(|&(reply, score)| Candidate { text: reply.text.trim().to_owned(), score })
            .collect(),
        dropped: prompt.dropped,
        hit_limit: best.is_some_and(|reply| reply.finish == Finish::Length),
    }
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
