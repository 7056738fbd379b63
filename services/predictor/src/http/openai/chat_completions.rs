//! `/v1/chat/completions`: a chat at the submission's own formatter and settings.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::Response,
};
use futures_util::stream;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::prompt::Overflow;
use tiltyard_engine::{
    Tokenizer,
    generate::{Reply, Scored, Words},
};
use tiltyard_formats::chats::messages::{Turn, to_chat};
use tiltyard_host::net::json::merged;
use tiltyard_serving::openai::Options;

use super::{
    Error,
    answer::{Answer, Job, Plan, Wording},
    options::apply,
};
use crate::{
    call::Call,
    error::PredictError,
    http::{Shared, incoming, parse},
    runner::Ranked,
};

#[derive(Deserialize)]
struct Fields {
    messages: Vec<Turn>,
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
}

pub(in crate::http) async fn complete(
    State(predictor): Shared,
    request: Request,
) -> Result<Response, Error> {
    let (call, body) = incoming::read(predictor, request).await?;
    let (fields, options): (Fields, Options) = (parse(&body)?, parse(&body)?);
    let chat = to_chat(fields.messages, options.seed()).map_err(PredictError::from)?;
    let params = options
        .resolve(&call.profile.params, &["messages", "logprobs", "top_logprobs"])
        .map_err(PredictError::from)?;
    let alternatives = (fields.logprobs == Some(true)).then(|| fields.top_logprobs.unwrap_or(0));
    let answer =
        Answer::new(&call.predictor, &options, alternatives, params.max_output_tokens as usize)
            .await;
    let prepare = move |call: &Call| {
        let (mut order, prompt) = call.chat_order(&chat, &params, Overflow::Refuse)?;
        let model = call.model()?;
        apply(&options, &mut order.request, alternatives, model)?;
        let tokenizer = alternatives.map(|_| Arc::clone(&model.tokenizer));
        let plan = Plan {
            wording: Chat { tokenizer, ..Chat::default() },
            prompt_tokens: order.request.prompt.len(),
            dropped: prompt.dropped,
            is_live: params.best_of == 1 && alternatives.is_none(),
        };
        Ok((order, plan))
    };
    let (updates, plan) = call.submit(prepare).await?;
    answer.send(stream::iter([Ok(Job { updates, plan })])).await
}

#[derive(Default)]
struct Chat {
    /// Only if log-probabilities are reported.
    tokenizer: Option<Arc<Tokenizer>>,
    has_begun: bool,
    has_spoken: bool,
    /// White space that is sent only if more text follows, so that a stream is trimmed too.
    held: String,
}

impl Wording for Chat {
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn choice(&self, _: &Ranked, reply: &Reply) -> Value {
        json!({"message": message(reply), "logprobs": self.logprobs(reply)})
    }

    fn whole_delta(&self, _: &Ranked, reply: &Reply) -> Value {
        json!({"delta": message(reply), "logprobs": self.logprobs(reply)})
    }

    fn delta(&mut self, Words { thoughts, answer }: Words) -> Value {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        self.held.push_str(&answer);
        let content: String = self.held.drain(..self.held.trim_end().len()).collect();
        let content = if self.has_spoken { &content } else { content.trim_start() };
        self.has_spoken |= !content.is_empty();
        // Clients join the strings of all deltas, so the role comes only once.
        let delta = if is_first {
            json!({"role": "assistant", "content": content})
        } else {
            json!({"content": content})
        };
        json!({"delta": with_thoughts(delta, &thoughts)})
    }
}

impl Chat {
    fn logprobs(&self, reply: &Reply) -> Option<Value> {
        let tokenizer = self.tokenizer.as_ref()?;
        let entry = |token, logprob: f32| {
            let piece = tokenizer.piece(token);
            // Part of a character has no text of its own to give the bytes of.
            let bytes = (!piece.contains(char::REPLACEMENT_CHARACTER)).then_some(piece.as_bytes());
            json!({"token": piece, "logprob": logprob, "bytes": bytes})
        };
        let with_alternatives = |Scored { token, logprob, alternatives }: &Scored| {
            let top = alternatives.iter().map(|&(token, logprob)| entry(token, logprob));
            merged(entry(*token, *logprob), json!({"top_logprobs": Vec::from_iter(top)}))
        };
        let answer = reply.tokens.iter().skip(reply.thought_tokens);
        let shown = answer.filter(|scored| tokenizer.special(scored.token).is_none());
        Some(json!({"content": Vec::from_iter(shown.map(with_alternatives))}))
    }
}

fn message(reply: &Reply) -> Value {
    with_thoughts(json!({"role": "assistant", "content": reply.text.trim()}), reply.thoughts.trim())
}

/// In the field that DeepSeek's API began, and that most clients fold away.
fn with_thoughts(mut message: Value, thoughts: &str) -> Value {
    if !thoughts.is_empty() {
        message["reasoning_content"] = thoughts.into();
    }
    message
}
