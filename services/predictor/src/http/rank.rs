//! `:rank`, which scores given replies to a chat in the way that the model's own candidates are.

use std::sync::Arc;

use serde::Deserialize;
use tiltyard_domain::{chat::ChatRequest, prompt::Overflow};
use tiltyard_engine::generate::{Request, common_prefix};

use crate::{
    error::PredictError,
    predictor::Predictor,
    runner::{Order, Priority, Ranked},
};

const REPLIES_MAX: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ranking {
    chat: ChatRequest,
    replies: Vec<String>,
}

pub(super) async fn scores(
    predictor: &Arc<Predictor>,
    Ranking { chat, replies }: Ranking,
) -> Result<Vec<f32>, PredictError> {
    if !(1..=REPLIES_MAX).contains(&replies.len()) {
        return Err(PredictError::Invalid(format!("replies: send 1 to {REPLIES_MAX}")));
    }
    if let Some(reward) = predictor.reward.clone() {
        let rewards = move |predictor: &Predictor| {
            let replies = Vec::from_iter(replies.iter().map(|reply| reply.trim()));
            Ok(reward.scores(chat, &replies, &predictor.params)?)
        };
        return predictor.compute(rewards).await;
    }
    let mut scores = Vec::new();
    for reply in replies {
        scores.push(mean_logprob(predictor, chat.clone(), reply).await?);
    }
    Ok(scores)
}

/// Over as much of the reply as the model may say itself. An empty reply gets the lowest score.
async fn mean_logprob(
    predictor: &Arc<Predictor>,
    chat: ChatRequest,
    reply: String,
) -> Result<f32, PredictError> {
    let prepare = move |predictor: &Predictor| {
        let (Order { request, .. }, prompt) =
            predictor.chat_order(&chat, &predictor.params, Overflow::Cut)?;
        let mut tokens =
            predictor.prompter.continued(&predictor.model.tokenizer, &prompt, reply.trim())?;
        let start = common_prefix(&prompt.tokens, &tokens).max(1);
        tokens.truncate((start + request.max_tokens).min(predictor.model.dimensions.context));
        let length = tokens.len().saturating_sub(start);
        let request =
            Request { prompt: tokens, candidates: 1, max_tokens: 0, score_prompt: true, ..request };
        Ok((Order { request, reward_input: None }, length))
    };
    let (updates, length) = predictor.submit(Priority::Normal, prepare).await?;
    let Ranked { output, .. } = updates.finished().await?;
    let sum: f32 = output.prompt.iter().rev().take(length).map(|token| token.logprob).sum();
    Ok(if length == 0 { f32::MIN } else { sum / length as f32 })
}
