//! `:rank`, which scores given replies to a chat in the way that the model's own candidates are.

use serde::{Deserialize, Serialize};
use tiltyard_domain::{chat::ChatRequest, prompt::Overflow, spec::GenerationParams};
use tiltyard_engine::generate::{Request, common_prefix};
use tiltyard_serving::RANKED_MAX;

use crate::{
    call::Call,
    error::PredictError,
    runner::{Order, Ranked, text_of_best},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ranking {
    chat: ChatRequest,
    replies: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Scores {
    scores: Vec<f32>,
    /// What the reward model read for the best reply.
    reward_input: Option<String>,
    /// Whether it has learnt from this very chat.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    trained_on: bool,
}

pub(super) async fn scores(
    call: &Call,
    Ranking { chat, replies }: Ranking,
) -> Result<Scores, PredictError> {
    if !(1..=RANKED_MAX).contains(&replies.len()) {
        return Err(PredictError::Invalid(format!("replies: send 1 to {RANKED_MAX}")));
    }
    if let Some(reward) = call.profile.reward.clone() {
        let trained_on = reward.was_trained_on(&chat);
        let read = move |call: &Call| {
            let replies = Vec::from_iter(replies.iter().map(|reply| reply.trim()));
            Ok(reward.rank_replies(chat, &replies, &call.profile.params)?)
        };
        let (ranking, _held) = call.prepare(read).await?;
        let (scores, texts) = call.runner().score(ranking).await?;
        return Ok(Scores { reward_input: text_of_best(&texts, &scores), scores, trained_on });
    }
    let mut scores = Vec::new();
    for reply in replies {
        scores.push(mean_logprob(call, chat.clone(), reply).await?);
    }
    Ok(Scores { scores, reward_input: None, trained_on: false })
}

/// Over as much of the reply as the model may say itself. An empty reply gets the lowest score.
async fn mean_logprob(call: &Call, chat: ChatRequest, reply: String) -> Result<f32, PredictError> {
    let prepare = move |call: &Call| {
        // The reply comes without thoughts.
        let params = GenerationParams { enable_thinking: None, ..call.profile.params.clone() };
        let (Order { request, .. }, prompt) = call.chat_order(&chat, &params, Overflow::Cut)?;
        let mut tokens =
            call.prompter()?.continued(&call.model()?.tokenizer, &prompt, reply.trim())?;
        let start = common_prefix(&prompt.tokens, &tokens).max(1);
        tokens.truncate((start + request.max_tokens).min(call.model()?.dimensions.context));
        let length = tokens.len().saturating_sub(start);
        let request =
            Request { prompt: tokens, candidates: 1, max_tokens: 0, score_prompt: true, ..request };
        Ok((Order { request, reward_input: None }, length))
    };
    let (updates, length) = call.submit(prepare).await?;
    let Ranked { output, .. } = updates.finished().await?;
    let sum: f32 = output.prompt.iter().rev().take(length).map(|token| token.logprob).sum();
    Ok(if length == 0 { f32::MIN } else { sum / length as f32 })
}
