//! A client for vLLM's `/v1/completions`, which llama.cpp's server speaks nearly as well.
//!
//! It sends token ids and every sampling field, so that neither the server's tokenizer nor its
//! defaults have any say.

mod answer;
mod process;
mod replies;

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures_util::StreamExt;
use reqwest::{StatusCode, Url};
use serde::Serialize;
use serde_json::Value;
use tiltyard_domain::{
    prompt::Text,
    text::{excerpt, with_sources},
};
use tiltyard_engine::{
    Outline,
    generate::{Output, Request, Sampler, Scored, Words},
};
use tiltyard_serving::client::{Client, ClientError, Response};

pub(crate) use self::process::VllmProcess;
use self::{
    answer::Answer,
    replies::{Replies, is_decoded_here},
};
use crate::{error::PredictError, priority::Priority};

const HEALTH_LIMIT: Duration = Duration::from_secs(5);
const HEALTH_POLL: Duration = Duration::from_millis(250);
const ANSWER_LIMIT: Duration = Duration::from_mins(5);
const EVENT_MAX_BYTES: usize = 1 << 20;
/// The log-probabilities of a long prompt, with their alternatives.
const ANSWER_MAX_BYTES: usize = 64 << 20;

pub(crate) struct Vllm {
    pub(crate) model: Outline,
    name: String,
    client: Client,
}

#[derive(Serialize)]
struct Completion<'a> {
    model: &'a str,
    prompt: &'a [u32],
    add_special_tokens: bool,
    n: usize,
    max_tokens: usize,
    #[serde(flatten)]
    sampling: Sampler,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    logit_bias: BTreeMap<u32, f32>,
    seed: u32,
    stop: &'a [String],
    stop_token_ids: Vec<u32>,
    ignore_eos: bool,
    skip_special_tokens: bool,
    logprobs: usize,
    return_tokens_as_token_ids: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_logprobs: Option<usize>,
    /// Lower goes first.
    priority: u8,
    stream: bool,
}

impl Vllm {
    /// `name` is the one that the server knows the model by.
    pub(crate) fn new(
        url: &Url,
        key: Option<&str>,
        name: &str,
        model: Outline,
    ) -> anyhow::Result<Self> {
        let url = url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        let http =
            tiltyard_host::net::inside_client(&Default::default(), url.starts_with("https"))?;
        Ok(Self { model, name: name.to_owned(), client: Client::new(http, url.parse()?, key) })
    }

    pub(crate) async fn check(&self) -> Result<(), PredictError> {
        self.client.get("/health", HEALTH_LIMIT).await.map(drop).map_err(broken)
    }

    /// It loads for minutes, and whoever started this process has the deadline.
    pub(crate) async fn until_healthy(&self) {
        if let Err(error) = self.check().await {
            tracing::info!("waiting, because {error}");
        }
        while self.check().await.is_err() {
            tokio::time::sleep(HEALTH_POLL).await;
        }
    }

    /// `on_text` gets the first candidate as it is written.
    pub(crate) async fn generate(
        &self,
        request: &Request,
        priority: Priority,
        on_text: impl Fn(Words),
    ) -> Result<Output, PredictError> {
        let prompt = if request.score_prompt {
            self.score_prompt(request, priority).await?
        } else {
            Vec::new()
        };
        let body = self.completion(request, priority);
        let mut replies =
            Replies::new(body.n, request, &self.model.tokenizer, &body.stop_token_ids);
        if request.max_tokens > 0 {
            let mut events = pin!(self.send(&body).await?.events(EVENT_MAX_BYTES));
            while !replies.are_cut_short()
                && let Some(event) = events.next().await
            {
                match event {
                    // Whether anything is missing shows below.
                    Err(ClientError::CutShort) => break,
                    event => {
                        replies.add(Answer::parse(event.map_err(broken)?.as_bytes())?, &on_text)?
                    }
                }
            }
            replies.check_finished()?;
        }
        let replies = replies.into_all().into_iter().cycle().take(request.candidates).collect();
        Ok(Output { prompt, cached_tokens: 0, replies })
    }

    /// A request of its own, since vLLM does not stream these.
    async fn score_prompt(
        &self,
        request: &Request,
        priority: Priority,
    ) -> Result<Vec<Scored>, PredictError> {
        let body = Completion {
            n: 1,
            max_tokens: 1,
            prompt_logprobs: Some(request.alternatives),
            stream: false,
            ..self.completion(request, priority)
        };
        let text = self.send(&body).await?.text(ANSWER_MAX_BYTES).await.map_err(broken)?;
        Answer::parse(text.as_bytes())?.scores_of(&request.prompt, request.alternatives)
    }

    fn completion<'a>(&'a self, request: &'a Request, priority: Priority) -> Completion<'a> {
        let sampling = request.sampling;
        let mut stop_token_ids = request.ending_tokens(&self.model);
        // The server leaves special tokens out of the text in which it looks for stops.
        let tokenizer = &self.model.tokenizer;
        stop_token_ids.extend(request.stop.iter().filter_map(|stop| {
            let first = *tokenizer.encode_bare(&Text::markup(stop.trim_start())).ok()?.first()?;
            tokenizer.special(first).map(|_| first)
        }));
        stop_token_ids.retain(|&token| self.model.tokenizer.has(token));
        stop_token_ids.sort_unstable();
        stop_token_ids.dedup();
        Completion {
            model: &self.name,
            prompt: &request.prompt,
            add_special_tokens: false,
            // vLLM refuses several greedy candidates, which would all be the same.
            n: if sampling.is_greedy() { 1 } else { request.candidates },
            max_tokens: request.max_tokens,
            sampling: Sampler {
                temperature: if sampling.is_greedy() { 0.0 } else { sampling.temperature },
                top_k: sampling.top_k.min(self.model.dimensions.vocabulary),
                ..sampling
            },
            logit_bias: request.logit_bias.iter().copied().collect(),
            seed: spread(request.seed),
            stop: if is_decoded_here(request, tokenizer) { &[] } else { &request.stop },
            stop_token_ids,
            ignore_eos: request.ignore_eos,
            skip_special_tokens: true,
            // With 0, llama.cpp would not report even the token that it chose.
            logprobs: request.alternatives.max(1),
            return_tokens_as_token_ids: true,
            prompt_logprobs: None,
            priority: u8::from(matches!(priority, Priority::Background)),
            stream: true,
        }
    }

    async fn send(&self, body: &Completion<'_>) -> Result<Response, PredictError> {
        let json = serde_json::to_vec(body).map_err(broken)?;
        let (status, text) =
            match self.client.post("/v1/completions", Default::default(), json, ANSWER_LIMIT).await
            {
                Err(ClientError::Refused { status, body, .. }) => (status, body),
                other => return other.map_err(broken),
            };
        let error: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = excerpt(error["error"]["message"].as_str().unwrap_or(&text));
        Err(match status {
            StatusCode::BAD_REQUEST => {
                PredictError::Invalid(format!("the generator refused it: {message}"))
            }
            StatusCode::TOO_MANY_REQUESTS => PredictError::Overloaded,
            _ => PredictError::Generator(format!("it answered {status}: {message}")),
        })
    }
}

/// Candidate i gets the seed plus i, so near seeds would share candidates. llama.cpp takes 32 bits.
fn spread(seed: u64) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (seed.wrapping_mul(GOLDEN_RATIO) >> 33) as u32
}

fn broken(error: impl std::error::Error) -> PredictError {
    PredictError::Generator(with_sources(&error))
}
