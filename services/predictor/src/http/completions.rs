//! `/v1/completions`: the model as it is, with OpenAI's defaults and no formatter.

use std::mem;

use axum::{extract::State, response::Response};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::spec::{GenerationParams, Problems};
use tiltyard_engine::{
    Outline,
    generate::{Reply, Request, Scored},
};

use super::{
    Body, Shared,
    openai::{Answer, Error, Options, Wording},
    parse, read,
};
use crate::{
    error::PredictError,
    predictor::{Predictor, request},
    runner::{Order, Priority, Ranked},
};

const LOGPROBS_MAX: usize = 20;
/// In one answer, over all its choices and positions.
const REPORTED_LOGPROBS_MAX: usize = 200_000;

#[derive(Deserialize)]
struct Fields {
    prompt: Prompt,
    echo: Option<bool>,
    logprobs: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "one prompt, as a string or as a list of token ids")]
enum Prompt {
    Text(String),
    Tokens(Vec<u32>),
    /// Some clients wrap their one prompt in a list.
    ListedText([String; 1]),
    ListedTokens([Vec<u32>; 1]),
}

impl Prompt {
    /// Token ids are used as they are given.
    fn into_tokens_and_text(self, model: &Outline) -> Result<(Vec<u32>, String), PredictError> {
        match self {
            Self::Text(text) | Self::ListedText([text]) => {
                Ok((model.tokenizer.encode(&text)?, text))
            }
            Self::Tokens(tokens) | Self::ListedTokens([tokens]) => {
                Ok((tokens.clone(), model.tokenizer.decode(&tokens)))
            }
        }
    }
}

pub(super) async fn complete(
    State(predictor): Shared,
    priority: Priority,
    body: Body,
) -> Result<Response, Error> {
    let body = read(body)?;
    let (fields, options): (Fields, Options) = (parse(&body)?, parse(&body)?);
    let defaults = GenerationParams {
        top_k: 0,
        stopping_words: Vec::new(),
        best_of: 1,
        max_output_tokens: 16,
        ..Default::default()
    };
    let params = options.resolve(&defaults, &["prompt", "echo", "logprobs"])?;
    let Fields { prompt, logprobs, .. } = fields;
    let echo = fields.echo.unwrap_or(false);
    if logprobs.is_some_and(|count| count > LOGPROBS_MAX || options.is_streamed()) {
        let problem =
            Problems::one("logprobs", format!("use 0 to {LOGPROBS_MAX}, and not with stream"));
        return Err(PredictError::from(problem).into());
    }

    let prepare = move |predictor: &Predictor| {
        let (tokens, text) = prompt.into_tokens_and_text(&predictor.model)?;
        let request = Request {
            ignore_eos: options.ignores_eos(),
            alternatives: logprobs.unwrap_or(0),
            score_prompt: echo && logprobs.is_some(),
            ..request(tokens, &params, options.seed())
        };
        let positions = request.max_tokens + if echo { request.prompt.len() } else { 0 };
        if logprobs.is_some_and(|count| {
            options.choices() * positions * (count + 1) > REPORTED_LOGPROBS_MAX
        }) {
            let message =
                format!("would report more than {REPORTED_LOGPROBS_MAX} numbers; lower it, or n");
            return Err(Problems::one("logprobs", message).into());
        }
        let wording = Completions {
            model: predictor.model.clone(),
            echoed: if echo { text } else { String::new() },
            first_token: request.prompt.first().copied().filter(|_| echo),
            has_logprobs: logprobs.is_some(),
        };
        let reward_context = (request.candidates > 1)
            .then(|| predictor.reward_context(&request.prompt, &params))
            .flatten();
        let answer = Answer::new(wording, predictor, options, &request);
        Ok((Order { request, reward_context }, answer))
    };
    let (updates, answer) = predictor.submit(priority, prepare).await?;
    answer.send(updates).await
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

    fn delta(&mut self, text: &str) -> Value {
        json!({"text": mem::take(&mut self.echoed) + text, "logprobs": null})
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
