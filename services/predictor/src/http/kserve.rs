//! KServe's V1 protocol, whose instances are chat requests.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::chat::{Candidate, ChatReply, ChatRequest};

use super::{Body, Shared, parse, rank, read};
use crate::{error::PredictError, predictor::Predictor, runner::Priority};

const INSTANCES_MAX: usize = 256;
/// So that one batch does not fill the queue.
const INSTANCES_AT_ONCE: usize = 4;

pub(super) async fn readiness(
    State(predictor): Shared,
    Path(name): Path<String>,
) -> Result<Json<Value>, PredictError> {
    check_name(&predictor, &name)?;
    predictor.check().await?;
    Ok(Json(json!({"name": name, "ready": true})))
}

/// Takes `{"instances": [chat, ...]}`, or one chat by itself, and answers in kind.
pub(super) async fn predict(
    State(predictor): Shared,
    Path(target): Path<String>,
    priority: Priority,
    body: Body,
) -> Result<Json<Value>, PredictError> {
    #[derive(Deserialize)]
    struct Instances {
        instances: Option<Vec<ChatRequest>>,
    }
    if let Some(name) = target.strip_suffix(":rank") {
        check_name(&predictor, name)?;
        return Ok(Json(json!({"scores": rank::scores(&predictor, parse(&read(body)?)?).await?})));
    }
    check_name(&predictor, target.strip_suffix(":predict").ok_or(PredictError::UnknownRoute)?)?;
    let body = read(body)?;
    Ok(Json(match parse::<Instances>(&body)?.instances {
        Some(chats) if chats.len() > INSTANCES_MAX => {
            return Err(PredictError::Invalid(format!(
                "instances: send at most {INSTANCES_MAX} at a time"
            )));
        }
        Some(chats) => {
            let at_once = INSTANCES_AT_ONCE.min(predictor.queue_size());
            let replies =
                stream::iter(chats).map(|chat| reply(&predictor, priority, chat)).buffered(at_once);
            json!({"predictions": replies.try_collect::<Vec<_>>().await?})
        }
        None => json!(reply(&predictor, priority, parse(&body)?).await?),
    }))
}

async fn reply(
    predictor: &Arc<Predictor>,
    priority: Priority,
    chat: ChatRequest,
) -> Result<ChatReply, PredictError> {
    let prepare = move |predictor: &Predictor| {
        let (order, prompt) = predictor.chat_order(&chat, &predictor.spec.generation)?;
        let reward_context = order.reward_context.clone();
        Ok((order, (prompt, reward_context)))
    };
    let (updates, (model_input, reward_context)) = predictor.submit(priority, prepare).await?;
    let ranked = updates.finished().await?;
    let ranked = ranked.best_first();
    let best = ranked.first().map_or("", |(reply, _)| &reply.text);
    Ok(ChatReply {
        model_input,
        model_output: best.trim().to_owned(),
        reward_input: reward_context.map(|context| context.followed_by(best).into()),
        candidates: ranked
            .iter()
            .map(|&(reply, score)| Candidate { text: reply.text.trim().to_owned(), score })
            .collect(),
    })
}

fn check_name(predictor: &Predictor, asked: &str) -> Result<(), PredictError> {
    if asked == predictor.name {
        Ok(())
    } else {
        Err(PredictError::UnknownModel { asked: asked.to_owned(), served: predictor.name.clone() })
    }
}
