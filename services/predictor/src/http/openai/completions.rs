//! `/v1/completions`: the model as it is, with OpenAI's defaults and no formatter.

use std::{mem, sync::Arc};

use axum::{
    extract::{Request, State},
    response::Response,
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::spec::{GenerationParams, Problems, Sampling};
use tiltyard_engine::{
    Outline,
    generate::{Reply, Scored, Words},
    prompter::RewardContext,
};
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
    runner::{Order, Ranked},
};

const PROMPTS_MAX: usize = 256;
/// OpenAI's.
const DEFAULT_MAX_TOKENS: u32 = 16;

#[derive(Deserialize)]
struct Fields {
    /// Null is an empty prompt, but a request without the field is probably meant for another route.
    #[serde(deserialize_with = "Option::deserialize")]
    prompt: Option<Prompts>,
    echo: Option<bool>,
    logprobs: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string or a list of token ids, or a list of such prompts")]
enum Prompts {
    One(Prompt),
    Many(Vec<Prompt>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
}

/// What a request asks for each of its prompts.
struct Terms {
    options: Options,
    params: GenerationParams,
    echo: bool,
    logprobs: Option<usize>,
}

pub(in crate::http) async fn complete(
    State(predictor): Shared,
    request: Request,
) -> Result<Response, Error> {
    let (call, body) = incoming::read(predictor, request).await?;
    let (Fields { prompt, echo, logprobs }, options): (_, Options) = (parse(&body)?, parse(&body)?);
    let defaults = GenerationParams {
        sampling: Sampling { top_k: 0, ..Sampling::default() },
        max_output_tokens: DEFAULT_MAX_TOKENS,
        ..Default::default()
    };
    let params =
        options.resolve(&defaults, &["prompt", "echo", "logprobs"]).map_err(PredictError::from)?;
    let prompts = match prompt {
        None => vec![Prompt::Tokens(Vec::new())],
        Some(Prompts::One(prompt)) => vec![prompt],
        Some(Prompts::Many(prompts)) if prompts.len() <= PROMPTS_MAX => prompts,
        Some(Prompts::Many(_)) => {
            let problem = Problems::one("prompt", format!("send at most {PROMPTS_MAX} at a time"));
            return Err(PredictError::from(problem).into());
        }
    };
    let echo = echo.unwrap_or(false);
    // A token takes at least a byte.
    let positions = (params.max_output_tokens as usize).saturating_mul(prompts.len())
        + if echo { body.len() } else { 0 };
    let answer = Answer::new(&call.predictor, &options, logprobs, positions).await;
    let terms = Arc::new(Terms { options, params, echo, logprobs });
    let start = move |prompt| {
        let (call, terms) = (call.clone(), Arc::clone(&terms));
        async move {
            let prepare = move |call: &Call| terms.prepare(call, prompt);
            call.submit(prepare).await.map(|(updates, plan)| Job { updates, plan })
        }
    };
    answer.send(stream::iter(prompts).then(start)).await
}

impl Terms {
    fn prepare(
        &self,
        call: &Call,
        prompt: Prompt,
    ) -> Result<(Order, Plan<Completions>), PredictError> {
        let Self { ref options, ref params, echo, logprobs } = *self;
        let model = call.model()?;
        let (tokens, text) = match prompt {
            Prompt::Text(text) => (model.tokenizer.encode(&text)?, text),
            Prompt::Tokens(tokens) => (tokens.clone(), model.tokenizer.decode(&tokens)),
        };
        let mut request = call.request(tokens, params, options.seed());
        if request.prompt.is_empty() {
            // A new document starts after a begin token, or else after the end of another.
            request.prompt = model.tokenizer.encode("")?;
            request.prompt.extend(request.ending_tokens(model).last());
            request.prompt.truncate(1);
        }
        request.score_prompt = echo && logprobs.is_some();
        apply(options, &mut request, logprobs, model)?;
        let plan = Plan {
            wording: Completions {
                model: model.clone(),
                echoed: if echo { text } else { String::new() },
                first_token: request.prompt.first().copied().filter(|_| echo),
                has_logprobs: logprobs.is_some(),
            },
            prompt_tokens: request.prompt.len(),
            dropped: Default::default(),
            is_live: request.candidates == 1 && logprobs.is_none(),
        };
        let context = || RewardContext::Prompt(model.tokenizer.decode(&request.prompt));
        let reward_input =
            (request.candidates > 1).then(|| call.reward_input(params, context)).flatten();
        Ok((Order { request, reward_input }, plan))
    }
}

struct Completions {
    model: Outline,
    /// The prompt's text and first token, if they are to be repeated.
    echoed: String,
    first_token: Option<u32>,
    has_logprobs: bool,
}

impl Wording for Completions {
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";

    fn choice(&self, ranked: &Ranked, reply: &Reply) -> Value {
        let logprobs = self
            .has_logprobs
            .then(|| self.logprobs(ranked.output.prompt.iter().chain(&reply.tokens)));
        json!({"text": format!("{}{}", self.echoed, reply.text), "logprobs": logprobs})
    }

    fn whole_delta(&self, ranked: &Ranked, reply: &Reply) -> Value {
        self.choice(ranked, reply)
    }

    fn delta(&mut self, words: Words) -> Value {
        json!({"text": mem::take(&mut self.echoed) + &words.answer, "logprobs": null})
    }
}

impl Completions {
    fn logprobs<'a>(&self, scored: impl Iterator<Item = &'a Scored>) -> Value {
        let piece = |token| self.model.tokenizer.piece(token);
        // Nothing comes before the first token, so it has no probability.
        let first = self.first_token.map(|token| (token, None));
        let all: Vec<_> =
            first.into_iter().chain(scored.map(|scored| (scored.token, Some(scored)))).collect();
        let pieces: Vec<_> = all.iter().map(|&(token, _)| piece(token)).collect();
        let offsets = pieces
            .iter()
            .scan(0, |end, piece| Some(mem::replace(end, *end + piece.chars().count())));
        let alternatives = |scored: &Scored| -> Map<_, _> {
            let mut best = Map::new();
            for &(token, logprob) in &scored.alternatives {
                // Parts of characters all read as U+FFFD; the likeliest keeps the entry.
                best.entry(piece(token)).or_insert(json!(logprob));
            }
            best
        };
        json!({
            "text_offset": offsets.collect::<Vec<_>>(),
            "tokens": pieces,
            "token_logprobs": all.iter().map(|(_, scored)| scored.map(|scored| scored.logprob)).collect::<Vec<_>>(),
            "top_logprobs": all.iter().map(|(_, scored)| scored.map(alternatives)).collect::<Vec<_>>(),
        })
    }
}
