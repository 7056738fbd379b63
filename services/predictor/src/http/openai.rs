//! What OpenAI's two completion routes share.

use std::convert::Infallible;

use axum::{
    Json,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::spec::{GenerationParams, Problems};
use tiltyard_engine::generate::{Finish, Reply, Request};
use tiltyard_runtime::net::json::merged;

use crate::{
    error::PredictError,
    predictor::Predictor,
    runner::{Ranked, Update, Updates},
};

pub(super) struct Error(PredictError);

impl From<PredictError> for Error {
    fn from(error: PredictError) -> Self {
        Self(error)
    }
}

impl Error {
    fn body(&self) -> Value {
        let kind = match self.0 {
            PredictError::Overloaded => "rate_limit_error",
            PredictError::EngineStopped | PredictError::Generator(_) => "server_error",
            _ => "invalid_request_error",
        };
        json!({"message": self.0.to_string(), "type": kind, "param": null, "code": null})
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        self.0.respond_with(self.body())
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
struct StreamOptions {
    #[serde(default)]
    include_usage: bool,
}

/// The fields of both routes. `model` is taken and not checked, since there is only one.
#[derive(Deserialize)]
pub(super) struct Options {
    n: Option<u32>,
    best_of: Option<u32>,
    #[serde(alias = "max_completion_tokens")]
    max_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    /// 0 and -1 turn it off.
    top_k: Option<i32>,
    min_p: Option<f64>,
    presence_penalty: Option<f64>,
    frequency_penalty: Option<f64>,
    repetition_penalty: Option<f64>,
    stop: Option<Stop>,
    seed: Option<i64>,
    ignore_eos: Option<bool>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// Fields that do not change the reply.
const HARMLESS: [&str; 4] = ["model", "user", "metadata", "store"];

impl Options {
    /// The request's settings over `defaults`, checked. `own_fields` are those of the route itself.
    pub(super) fn resolve(
        &self,
        defaults: &GenerationParams,
        own_fields: &[&str],
    ) -> Result<GenerationParams, PredictError> {
        let params = GenerationParams {
            temperature: self.temperature.unwrap_or(defaults.temperature),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            top_k: self.top_k.map_or(defaults.top_k, |k| k.max(0) as u32),
            presence_penalty: self.presence_penalty.unwrap_or(defaults.presence_penalty),
            frequency_penalty: self.frequency_penalty.unwrap_or(defaults.frequency_penalty),
            repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
            stopping_words: match &self.stop {
                Some(Stop::One(word)) => vec![word.clone()],
                Some(Stop::Many(words)) => words.clone(),
                None => defaults.stopping_words.clone(),
            },
            eos_token_id: defaults.eos_token_id.clone(),
            max_input_tokens: defaults.max_input_tokens,
            best_of: self.best_of.unwrap_or(defaults.best_of.max(self.n.unwrap_or(1))),
            max_output_tokens: self.max_tokens.unwrap_or(defaults.max_output_tokens),
        };

        let mut problems = Problems::default();
        params.check_sampling("", &mut problems);
        let most = GenerationParams::BEST_OF.end();
        if !(1..=params.best_of).contains(&self.n.unwrap_or(1)) || params.best_of > *most {
            problems.add("n and best_of", format!("use 1 to {most}, with best_of at least n"));
        }
        if self.top_k.is_some_and(|k| k < -1) {
            problems.add("top_k", "use a count, or 0 or -1 for no limit");
        }
        if self.is_streamed() && self.n.is_some_and(|n| n > 1) {
            problems.add("stream", "only one reply can be streamed; leave out n");
        }
        for (field, value) in &self.others {
            let says_nothing = [Value::Null, json!(false), json!({}), json!([])].contains(value);
            if !says_nothing && !HARMLESS.iter().chain(own_fields).any(|known| known == field) {
                problems.add(field, "is not supported; leave it out");
            }
        }
        if problems.is_empty() { Ok(params) } else { Err(problems.into()) }
    }

    pub(super) fn choices(&self) -> usize {
        self.n.unwrap_or(1) as usize
    }

    pub(super) fn seed(&self) -> Option<u64> {
        self.seed.map(i64::cast_unsigned)
    }

    pub(super) fn ignores_eos(&self) -> bool {
        self.ignore_eos.unwrap_or(false)
    }

    pub(super) fn is_streamed(&self) -> bool {
        self.stream.unwrap_or(false)
    }
}

/// How one route words its answers.
pub(super) trait Wording: Send + 'static {
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    /// A choice's own fields.
    fn choice(&self, ranked: &Ranked, reply: &Reply) -> Value;

    /// A streamed choice's own fields.
    fn delta(&mut self, text: &str) -> Value;
}

pub(super) struct Answer<W> {
    wording: W,
    model: String,
    options: Options,
    candidates: usize,
    prompt_tokens: usize,
}

impl<W: Wording> Answer<W> {
    pub(super) fn new(
        wording: W,
        predictor: &Predictor,
        options: Options,
        request: &Request,
    ) -> Self {
        let (candidates, prompt_tokens) = (request.candidates, request.prompt.len());
        Self { wording, model: predictor.name.clone(), options, candidates, prompt_tokens }
    }

    /// The choices come best first.
    pub(super) async fn send(self, updates: Updates) -> Result<Response, Error> {
        if self.options.is_streamed() {
            return Ok(self.stream(updates));
        }
        let ranked = updates.finished().await?;
        let n = self.options.choices();
        let choices =
            ranked.best_first().into_iter().take(n).enumerate().map(|(index, (reply, score))| {
                let shared =
                    json!({"index": index, "finish_reason": finish_reason(reply), "score": score});
                merged(self.wording.choice(&ranked, reply), shared)
            });
        let body = json!({"choices": choices.collect::<Vec<_>>(), "usage": self.usage(&ranked)});
        Ok(Json(merged(self.envelope(W::OBJECT), body)).into_response())
    }

    /// One candidate is sent as it is written. Of several, the best is sent once it is known.
    fn stream(mut self, mut updates: Updates) -> Response {
        let envelope = self.envelope(W::CHUNK_OBJECT);
        let event = move |body| {
            Ok::<_, Infallible>(Event::default().data(merged(envelope.clone(), body).to_string()))
        };
        let chunk = |delta, finish: Option<&str>| json!({"choices": [merged(delta, json!({"index": 0, "finish_reason": finish}))]});
        let events = async_stream::stream! {
            loop {
                match updates.next().await {
                    Update::Text(text) if self.candidates == 1 => yield event(chunk(self.wording.delta(&text), None)),
                    Update::Text(_) => {}
                    Update::Done(Err(error)) => break yield event(json!({"error": Error(error).body()})),
                    Update::Done(Ok(ranked)) => {
                        if let Some((best, _)) = ranked.best_first().first() {
                            let rest = if self.candidates == 1 { "" } else { &best.text };
                            yield event(chunk(self.wording.delta(rest), Some(finish_reason(best))));
                        }
                        if self.options.stream_options.as_ref().is_some_and(|options| options.include_usage) {
                            yield event(json!({"choices": [], "usage": self.usage(&ranked)}));
                        }
                        break yield Ok(Event::default().data("[DONE]"));
                    }
                }
            }
        };
        Sse::new(events).into_response()
    }

    fn envelope(&self, object: &str) -> Value {
        let id = format!("cmpl-{}", uuid::Uuid::new_v4().simple());
        json!({"id": id, "object": object, "created": jiff::Timestamp::now().as_second(), "model": self.model})
    }

    fn usage(&self, ranked: &Ranked) -> Value {
        let completion_tokens: usize =
            ranked.output.replies.iter().map(|reply| reply.tokens.len()).sum();
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": self.prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": ranked.output.cached_tokens},
        })
    }
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Stop => "stop",
        Finish::Length => "length",
    }
}
