//! KServe's V1 protocol, whose instances are chat requests.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::chat::{Candidate, ChatReply, ChatRequest};

use super::{Body, Shared, parse, read};
use crate::{error::PredictError, predictor::Predictor};

pub(super) async fn readiness(
    State(predictor): Shared,
    Path(name): Path<String>,
) -> Result<Json<Value>, PredictError> {
    check_name(&predictor, &name)?;
    Ok(Json(json!({"name": name, "ready": true})))
}

/// Takes `{"instances": [chat, ...]}`, or one chat by itself, and answers in kind.
pub(super) async fn predict(
    State(predictor): Shared,
    Path(target): Path<String>,
    body: Body,
) -> Result<Json<Value>, PredictError> {
    #[derive(Deserialize)]
    struct Instances {
        instances: Option<Vec<ChatRequest>>,
    }
    check_name(&predictor, target.strip_suffix(":predict").ok_or(PredictError::UnknownRoute)?)?;
    let body = read(body)?;
    Ok(Json(match parse::<Instances>(&body)?.instances {
        Some(chats) => {
            json!({"predictions": try_join_all(chats.into_iter().map(|chat| reply(&predictor, chat))).await?})
        }
        None => json!(reply(&predictor, parse(&body)?).await?),
    }))
}

async fn reply(predictor: &Arc<Predictor>, chat: ChatRequest) -> Result<ChatReply, PredictError> {
    let prepare = move |predictor: &Predictor| {
        let (order, prompt) = predictor.chat_order(&chat, &predictor.spec.generation)?;
        let reward_context = order.reward_context.clone();
        Ok((order, (prompt, reward_context)))
    };
    let (updates, (model_input, reward_context)) = predictor.submit(prepare).await?;
    let ranked = updates.finished().await?;
    let ranked = ranked.best_first();
    let best = ranked.first().map_or("", |(reply, _)| &reply.text);
    Ok(ChatReply {
        model_input,
        model_output: best.trim().to_owned(),
        reward_input: reward_context.map(|context| context + best),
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
