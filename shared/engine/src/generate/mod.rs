//! Best-of-N generation: one prefill, then every candidate of every request in one batch.

mod branch;
mod candidate;
mod generation;
mod prefix_cache;
mod reply_text;
mod sampler;
mod scheduler;
mod transcript;

use tiltyard_domain::{memory::PROMPT_STATES, spec::GenerationParams, thoughts::Thinking};

use self::scheduler::WORTH_WAITING_TOKENS;
pub use self::{
    prefix_cache::{PrefixLimits, common_prefix},
    sampler::Sampler,
    scheduler::Scheduler,
    transcript::{Transcript, Words},
};
use crate::{
    Model, Outline,
    cache::{REWIND_TOKENS, round_to_blocks},
};

#[derive(Debug, Clone)]
pub struct Request {
    pub prompt: Vec<u32>,
    pub candidates: usize,
    /// A ceiling, which [`Request::check`] lowers to what there is room for.
    pub max_tokens: usize,
    pub sampling: Sampler,
    /// Added to these tokens' logits before sampling.
    pub logit_bias: Vec<(u32, f32)>,
    /// A reply ends just before the first of these.
    pub stop: Vec<String>,
    /// Tokens that end a reply, besides the model's own.
    pub end_tokens: Vec<u32>,
    /// Whether to go on past both kinds.
    pub ignore_eos: bool,
    pub thinking: Thinking,
    /// With the rest of the request, this fixes the replies, whatever else is in the batch.
    pub seed: u64,
    /// How many of the likeliest tokens to report at each position.
    pub alternatives: usize,
    /// Whether to report the log-probabilities of the prompt's own tokens.
    pub score_prompt: bool,
    /// Only cached prompts of the same scope are reused: a cache hit reveals how one of them began.
    pub cache_scope: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("the prompt is empty; give at least one token")]
    EmptyPrompt,
    #[error(
        "the request has the token {token}, but the model has only {vocabulary} tokens; leave it out"
    )]
    UnknownToken { token: u32, vocabulary: usize },
    /// Clients such as LiteLLM know this error by OpenAI's opening words.
    #[error(
        "this model's maximum context length is {context} tokens, and a prompt of {prompt} leaves no room for a reply; shorten it"
    )]
    TooLong { prompt: usize, context: usize },
    #[error(
        "a prompt of {prompt} tokens leaves no room in the KV cache of {limit}; shorten it, or ask for fewer candidates"
    )]
    TooLarge { prompt: usize, limit: usize },
}

impl Request {
    /// For a plain text to be continued, with a seed of 0.
    pub fn new(prompt: Vec<u32>, params: &GenerationParams) -> Self {
        Self {
            prompt,
            candidates: params.best_of as usize,
            max_tokens: params.max_output_tokens as usize,
            sampling: params.sampling.into(),
            logit_bias: Vec::new(),
            stop: params.stopping_words.clone(),
            end_tokens: params.eos_token_id.clone(),
            ignore_eos: false,
            thinking: Thinking::Unsought,
            seed: 0,
            alternatives: 0,
            score_prompt: false,
            cache_scope: String::new(),
        }
    }

    /// Makes sure that it can run on `model` within so many tokens of KV cache.
    pub fn check(self, model: &Outline, cache_tokens: usize) -> Result<Checked, RequestError> {
        let crate::architecture::Dimensions { vocabulary, context, .. } = model.dimensions;
        let (prompt, least) = (self.prompt.len(), self.max_tokens.min(1));
        let mut tokens = self.prompt.iter().chain(self.logit_bias.iter().map(|(token, _)| token));
        let states = (PROMPT_STATES + self.candidates as u64)
            .saturating_mul(model.footprint.state_tokens()) as usize;
        let free = cache_tokens.saturating_sub(states);
        if prompt == 0 {
            Err(RequestError::EmptyPrompt)
        } else if let Some(&token) = tokens.find(|&&token| token as usize >= vocabulary) {
            Err(RequestError::UnknownToken { token, vocabulary })
        } else if prompt + least > context {
            Err(RequestError::TooLong { prompt, context })
        } else if prompt + least * self.candidates > free {
            Err(RequestError::TooLarge { prompt, limit: cache_tokens })
        } else {
            let room = (context - prompt).min((free - prompt) / self.candidates.max(1));
            let request = Self { max_tokens: self.max_tokens.min(room), ..self };
            let shared_tokens = request.shared_tokens(model);
            Ok(Checked { request, state_tokens: states, shared_tokens })
        }
    }

    /// As [`Checked::shared_tokens`].
    fn shared_tokens(&self, model: &Outline) -> usize {
        let (len, is_long) = (self.prompt.len(), |tokens| model.cache_layout.is_long(tokens));
        if self.score_prompt || is_long(len) != is_long(len + self.max_tokens) {
            return 0;
        }
        round_to_blocks(len).saturating_sub(round_to_blocks(WORTH_WAITING_TOKENS + REWIND_TOKENS))
    }

    /// Every token that ends a reply.
    pub fn ending_tokens(&self, model: &Outline) -> Vec<u32> {
        // Special tokens leave no text to match, so as stops they are matched as tokens.
        let mut tokens =
            Vec::from_iter(self.stop.iter().filter_map(|word| model.tokenizer.special_token(word)));
        if !self.ignore_eos {
            tokens.extend(model.end_tokens.iter().chain(&self.end_tokens));
        }
        tokens
    }
}

/// A request that has passed [`Request::check`].
#[derive(Debug)]
pub struct Checked {
    request: Request,
    /// What all of its recurrent states count for.
    state_tokens: usize,
    shared_tokens: usize,
}

impl Checked {
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The KV cache that it holds while it runs, in whole blocks.
    pub fn cache_tokens(&self) -> usize {
        let Request { prompt, candidates, max_tokens, .. } = &self.request;
        round_to_blocks(prompt.len())
            + candidates * round_to_blocks(*max_tokens)
            + self.state_tokens
    }

    /// How much of that is held only once by all the requests of one scheduler that have this
    /// prompt and scope. It is none for a request that may read its prompt by itself.
    pub fn shared_tokens(&self) -> usize {
        self.shared_tokens
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    /// From the prompt's second token on, if they were asked for.
    pub prompt: Vec<Scored>,
    /// How much of the prompt had been read for another request.
    pub cached_tokens: usize,
    pub replies: Vec<Reply>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    /// Without its thoughts.
    pub text: String,
    pub thoughts: String,
    /// All that were sampled, including those that ended the reply.
    pub tokens: Vec<Scored>,
    /// How many of them come before the answer.
    pub thought_tokens: usize,
    pub finish: Finish,
}

impl Reply {
    pub fn new(transcript: Transcript, tokens: Vec<Scored>, finish: Finish) -> Self {
        let thought_tokens = transcript.thought_tokens;
        let Words { thoughts, answer } = transcript.into_words();
        Self { text: answer, thoughts, tokens, thought_tokens, finish }
    }

    /// Whether it ended before it came to an answer.
    pub fn is_only_thoughts(&self) -> bool {
        self.text.is_empty() && (self.thought_tokens > 0 || !self.thoughts.is_empty())
    }

    pub fn mean_logprob(&self) -> f32 {
        self.tokens.iter().map(|token| token.logprob).sum::<f32>() / self.tokens.len().max(1) as f32
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    Stop,
    Length,
}

/// A token with the model's own log-probability for it, before any sampling setting.
#[derive(Debug, Clone, PartialEq)]
pub struct Scored {
    pub token: u32,
    pub logprob: f32,
    pub alternatives: Vec<(u32, f32)>,
}

impl Scored {
    fn new(model: &Model, logits: &[f32], token: u32, alternatives: usize) -> Self {
        let normalizer = model.cpu.log_sum_exp(logits);
        let best = if alternatives > 0 {
            model.cpu.top_k(named(model, logits), alternatives)
        } else {
            Vec::new()
        };
        Self {
            token,
            logprob: logits[token as usize] - normalizer,
            alternatives: best
                .into_iter()
                .map(|(token, logit)| (token, logit - normalizer))
                .collect(),
        }
    }
}

/// Some models have spare rows that no token names.
fn named<'a>(model: &Model, logits: &'a [f32]) -> &'a [f32] {
    &logits[..logits.len().min(model.tokenizer.size())]
}
