//! An answer in OpenAI's form, whole or streamed.

use std::convert::Infallible;

use axum::{
    Json,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tiltyard_domain::chat::Dropped;
use tiltyard_engine::generate::{Finish, Reply, Words};
use tiltyard_host::net::json::merged;
use tiltyard_serving::openai::Options;
use tokio::sync::OwnedSemaphorePermit;

use super::Error;
use crate::{
    error::PredictError,
    predictor::Predictor,
    runner::{Ranked, Update, Updates},
};

/// How one route words its answers.
pub(super) trait Wording: Send + 'static {
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    /// A choice's own fields.
    fn choice(&self, ranked: &Ranked, reply: &Reply) -> Value;

    /// The same for a choice that is streamed in one piece.
    fn whole_delta(&self, ranked: &Ranked, reply: &Reply) -> Value;

    /// The same for the next part of a choice that is streamed as it is written.
    fn delta(&mut self, words: Words) -> Value;
}

/// One prompt that is being answered.
pub(super) struct Job<W> {
    pub(super) updates: Updates,
    pub(super) plan: Plan<W>,
}

pub(super) struct Plan<W> {
    pub(super) wording: W,
    pub(super) prompt_tokens: usize,
    pub(super) dropped: Dropped,
    /// Whether text can be streamed as it is written: there is nothing to rank, and no more to report.
    pub(super) is_live: bool,
}

pub(super) struct Answer {
    model: String,
    /// For each prompt.
    choices: usize,
    is_streamed: bool,
    streams_usage: bool,
    logprobs: LogprobLimit,
    text_max_bytes: usize,
}

/// How many log-probabilities an answer may hold in memory.
struct LogprobLimit {
    per_position: usize,
    most: usize,
    _share: OwnedSemaphorePermit,
}

#[derive(Default)]
struct Usage {
    prompt: usize,
    cached: usize,
    completion: usize,
}

impl Answer {
    /// `alternatives` is given if log-probabilities are reported, for at most so many `positions` of a choice.
    pub(super) async fn new(
        predictor: &Predictor,
        options: &Options,
        alternatives: Option<usize>,
        positions: usize,
    ) -> Self {
        let (quota, per_position) =
            (&predictor.request_memory.logprobs, alternatives.map_or(0, |it| it.saturating_add(1)));
        let share =
            quota.take(positions.saturating_mul(options.choices()).saturating_mul(per_position));
        Self {
            model: predictor.name.clone(),
            logprobs: LogprobLimit { per_position, most: quota.total, _share: share.await },
            text_max_bytes: predictor.request_memory.answer_text_max_bytes,
            choices: options.choices(),
            is_streamed: options.is_streamed(),
            streams_usage: options.streams_usage(),
        }
    }

    /// Returns how many positions the answer has with `ranked` added to the `held` ones, unless their
    /// log-probabilities are too many.
    fn count_logprobs(&self, held: usize, ranked: &Ranked) -> Result<usize, PredictError> {
        let LogprobLimit { per_position, most, .. } = self.logprobs;
        let shown = ranked.best_first().into_iter().take(self.choices);
        let held = held
            + shown
                .map(|(reply, _)| ranked.output.prompt.len() + reply.tokens.len())
                .sum::<usize>();
        if held * per_position <= most {
            return Ok(held);
        }
        Err(PredictError::Invalid(format!(
            "logprobs: the answer has more than {most} numbers; ask for fewer prompts, choices, tokens or logprobs"
        )))
    }

    /// With `echo`, every choice repeats its prompt.
    fn check_text(&self, bytes: usize) -> Result<(), PredictError> {
        let most = self.text_max_bytes;
        if bytes <= most {
            return Ok(());
        }
        Err(PredictError::Invalid(format!(
            "the answer has more than {most} bytes of text; ask for fewer prompts or choices, or stream it"
        )))
    }

    /// The prompts are answered in turn, and the choices of each come best first.
    pub(super) async fn send<W: Wording>(
        self,
        jobs: impl Stream<Item = Result<Job<W>, PredictError>> + Send + 'static,
    ) -> Result<Response, Error> {
        let mut jobs = jobs.boxed();
        if self.is_streamed {
            // Until the first is under way, a refusal can still have its own status.
            let first = jobs.try_next().await?;
            return Ok(self.stream(stream::iter(first.map(Ok)).chain(jobs)));
        }
        let (mut choices, mut usage, mut dropped) =
            (Vec::new(), Usage::default(), Dropped::default());
        let (mut positions, mut text_bytes) = (0, 0);
        while let Some(Job { updates, plan }) = jobs.try_next().await? {
            let ranked = updates.finished().await?;
            positions = self.count_logprobs(positions, &ranked)?;
            for (reply, score) in ranked.best_first().into_iter().take(self.choices) {
                let shared = json!({"index": choices.len(), "finish_reason": finish_reason(reply), "score": score});
                let choice = plan.wording.choice(&ranked, reply);
                text_bytes += choice["text"].as_str().map_or(0, str::len);
                self.check_text(text_bytes)?;
                choices.push(merged(choice, shared));
            }
            usage.add(plan.prompt_tokens, &ranked);
            dropped = plan.dropped;
        }
        let mut body =
            merged(self.envelope(W::OBJECT), json!({"usage": usage.json(), "dropped": dropped}));
        // These can be large, and `json!` would copy them.
        body["choices"] = choices.into();
        Ok(Json(body).into_response())
    }

    fn stream<W: Wording>(
        self,
        jobs: impl Stream<Item = Result<Job<W>, PredictError>> + Send + 'static,
    ) -> Response {
        let envelope = self.envelope(W::CHUNK_OBJECT);
        let events = async_stream::stream! {
            for await chunk in self.chunks(jobs) {
                let is_error = chunk.is_err();
                let body = chunk.unwrap_or_else(|error| json!({"error": Error(error).body()}));
                yield merged(&envelope, body).to_string();
                if is_error {
                    return;
                }
            }
            yield "[DONE]".to_owned();
        };
        Sse::new(events.map(|data| Ok::<_, Infallible>(Event::default().data(data))))
            .into_response()
    }

    fn chunks<W: Wording>(
        self,
        jobs: impl Stream<Item = Result<Job<W>, PredictError>>,
    ) -> impl Stream<Item = Result<Value, PredictError>> {
        let chunk = |delta, index: usize, finish: Option<&str>| json!({"choices": [merged(delta, json!({"index": index, "finish_reason": finish}))]});
        async_stream::try_stream! {
            let (mut index, mut usage) = (0, Usage::default());
            for await job in jobs {
                let Job { mut updates, plan: Plan { mut wording, prompt_tokens, dropped, is_live } } = job?;
                let ranked = loop {
                    match updates.next().await {
                        Update::Text(words) if is_live => yield chunk(wording.delta(words), index, None),
                        Update::Text(_) => {}
                        Update::Done(result) => break result?,
                    }
                };
                self.count_logprobs(0, &ranked)?;
                for (reply, _) in ranked.best_first().into_iter().take(self.choices) {
                    let rest = if is_live { wording.delta(Words::default()) } else { wording.whole_delta(&ranked, reply) };
                    yield merged(chunk(rest, index, Some(finish_reason(reply))), json!({"dropped": dropped}));
                    index += 1;
                }
                usage.add(prompt_tokens, &ranked);
            }
            if self.streams_usage {
                yield json!({"choices": [], "usage": usage.json()});
            }
        }
    }

    fn envelope(&self, object: &str) -> Value {
        let id = format!("cmpl-{}", uuid::Uuid::new_v4().simple());
        json!({"id": id, "object": object, "created": jiff::Timestamp::now().as_second(), "model": self.model})
    }
}

impl Usage {
    fn add(&mut self, prompt_tokens: usize, Ranked { output, .. }: &Ranked) {
        self.prompt += prompt_tokens;
        self.cached += output.cached_tokens;
        self.completion += output.replies.iter().map(|reply| reply.tokens.len()).sum::<usize>();
    }

    fn json(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt,
            "completion_tokens": self.completion,
            "total_tokens": self.prompt + self.completion,
            "prompt_tokens_details": {"cached_tokens": self.cached},
        })
    }
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Stop => "stop",
        Finish::Length => "length",
    }
}
