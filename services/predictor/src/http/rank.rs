//! `:rank`, which scores given replies to a chat in the way that the model's own candidates are.

use std::sync::Arc;

use serde::Deserialize;
use tiltyard_domain::{chat::ChatRequest, prompt::Text};
use tiltyard_engine::{RewardModel, generate::Request, prompter::reward_context};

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
        return predictor
            .compute(move |predictor| rewards(predictor, &reward, &chat, &replies))
            .await;
    }
    let mut scores = Vec::new();
    for reply in replies {
        scores.push(mean_logprob(predictor, chat.clone(), reply).await?);
    }
    Ok(scores)
}

fn rewards(
    Predictor { spec, .. }: &Predictor,
    reward: &RewardModel,
    chat: &ChatRequest,
    replies: &[String],
) -> Result<Vec<f32>, PredictError> {
    let context =
        reward_context(&spec.reward_formatter, reward.tokenizer(), chat, &spec.generation)?.text;
    let replies = Vec::from_iter(replies.iter().map(|reply| spaced(&context, reply)));
    Ok(reward.begin(&context, &Vec::from_iter(replies.iter().map(String::as_str)))?.finish())
}

/// Over as much of the reply as the model may say itself. An empty reply gets the lowest score.
async fn mean_logprob(
    predictor: &Arc<Predictor>,
    chat: ChatRequest,
    reply: String,
) -> Result<f32, PredictError> {
    let prepare = move |predictor: &Predictor| {
        let (Order { mut request, .. }, prompt) =
            predictor.chat_order(&chat, &predictor.spec.generation)?;
        let reply = Text::default().followed_by(&spaced(&prompt, &reply));
        let mut tokens = predictor.model.tokenizer.encode_bare(&reply)?;
        tokens.truncate(request.max_tokens);
        request.prompt.extend(&tokens);
        let request = Request { candidates: 1, max_tokens: 0, score_prompt: true, ..request };
        Ok((Order { request, reward_context: None }, tokens.len()))
    };
    let (updates, length) = predictor.submit(Priority::Normal, prepare).await?;
    let Ranked { output, .. } = updates.finished().await?;
    let sum: f32 = output.prompt.iter().rev().take(length).map(|token| token.logprob).sum();
    Ok(if length == 0 { f32::MIN } else { sum / length as f32 })
}

/// Replies are handed out trimmed, but after `Bot:` a model begins with a space.
fn spaced(prompt: &str, reply: &str) -> String {
    let needs_space = prompt.ends_with(':') && !reply.trim().is_empty();
    format!("{}{}", if needs_space { " " } else { "" }, reply.trim())
}
