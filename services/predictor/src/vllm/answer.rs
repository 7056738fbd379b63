//! Reads what the server sends back.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use tiltyard_domain::text::excerpt;
use tiltyard_engine::generate::Scored;

use crate::error::PredictError;

/// A whole answer, or one chunk of a stream.
#[derive(Deserialize)]
pub(super) struct Answer {
    #[serde(default)]
    pub(super) choices: Vec<Choice>,
    error: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct Choice {
    pub(super) index: usize,
    pub(super) text: String,
    pub(super) logprobs: Option<Logprobs>,
    pub(super) finish_reason: Option<String>,
    /// For each position but the first, by token.
    prompt_logprobs: Option<Vec<Option<HashMap<u32, Logprob>>>>,
}

#[derive(Deserialize)]
struct Logprob {
    logprob: f32,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "its logprobs are not numbers, as when a model computes NaN")]
pub(super) enum Logprobs {
    /// vLLM's, in which a token is written `token_id:7`.
    Columns {
        tokens: Vec<String>,
        token_logprobs: Vec<f32>,
        top_logprobs: Vec<HashMap<String, f32>>,
    },
    /// llama.cpp's.
    Rows { content: Vec<Row> },
}

#[derive(Deserialize)]
pub(super) struct Row {
    id: u32,
    logprob: f32,
    #[serde(default)]
    top_logprobs: Vec<Row>,
}

impl Answer {
    pub(super) fn parse(json: &[u8]) -> Result<Self, PredictError> {
        let answer: Self =
            serde_json::from_slice(json).map_err(|error| malformed(&error.to_string()))?;
        match &answer.error {
            Some(error) => {
                let message =
                    error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
                Err(PredictError::Generator(excerpt(&message)))
            }
            None => Ok(answer),
        }
    }

    /// From the prompt's second token on.
    pub(super) fn scores_of(
        self,
        prompt: &[u32],
        alternatives: usize,
    ) -> Result<Vec<Scored>, PredictError> {
        let positions = self.choices.into_iter().next().and_then(|choice| choice.prompt_logprobs);
        let score = |(&token, all): (&u32, Option<HashMap<u32, Logprob>>)| {
            let all = all?;
            let others = all.iter().map(|(&token, one)| (token, one.logprob));
            Some(scored(token, all.get(&token)?.logprob, others.collect(), alternatives))
        };
        (positions.filter(|positions| positions.len() == prompt.len()))
            .and_then(|positions| prompt.iter().zip(positions).skip(1).map(score).collect())
            .ok_or_else(|| malformed("it does not have the prompt_logprobs that vLLM gives"))
    }
}

impl Logprobs {
    pub(super) fn read(self, alternatives: usize) -> Option<Vec<Scored>> {
        let id = |text: &str| text.strip_prefix("token_id:")?.parse().ok();
        match self {
            Self::Columns { tokens, token_logprobs, top_logprobs } => {
                let columns = tokens.iter().zip(token_logprobs).zip(top_logprobs);
                let read = columns.map(|((token, logprob), top)| {
                    let others = top.iter().map(|(token, &logprob)| Some((id(token)?, logprob)));
                    Some(scored(id(token)?, logprob, others.collect::<Option<_>>()?, alternatives))
                });
                read.collect()
            }
            Self::Rows { content } => Some(Vec::from_iter(content.iter().map(|row| {
                let others = row.top_logprobs.iter().map(|other| (other.id, other.logprob));
                scored(row.id, row.logprob, others.collect(), alternatives)
            }))),
        }
    }
}

fn scored(token: u32, logprob: f32, mut alternatives: Vec<(u32, f32)>, wanted: usize) -> Scored {
    alternatives.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    alternatives.truncate(wanted);
    Scored { token, logprob, alternatives }
}

pub(super) fn malformed(problem: &str) -> PredictError {
    PredictError::Generator(format!("its answer is malformed: {problem}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(json: &Value) -> Result<Answer, PredictError> {
        Answer::parse(json.to_string().as_bytes())
    }

    #[test]
    fn an_error_in_the_stream_is_not_taken_for_an_end() {
        let error =
            answer(&json!({"error": {"message": "engine dead", "code": 500}})).err().unwrap();
        assert!(error.to_string().contains("engine dead"));
    }

    #[test]
    fn a_model_that_computes_nan_is_told_as_such() {
        let logprobs =
            json!({"tokens": ["token_id:0"], "token_logprobs": [null], "top_logprobs": [{}]});
        let json = json!({"choices": [{"index": 0, "text": "", "logprobs": logprobs}]});
        assert!(answer(&json).err().unwrap().to_string().contains("computes NaN"));
    }

    #[test]
    fn a_prompts_own_tokens_are_picked_from_among_the_likeliest() {
        let position =
            json!({"9": {"logprob": -3.0, "rank": 4}, "2": {"logprob": -0.1, "rank": 1}});
        let json =
            json!({"choices": [{"index": 0, "text": "", "prompt_logprobs": [null, position]}]});
        let scores = answer(&json).unwrap().scores_of(&[4, 9], 0).unwrap();
        assert_eq!(scores, [Scored { token: 9, logprob: -3.0, alternatives: vec![] }]);
        assert!(answer(&json).unwrap().scores_of(&[4, 9, 9], 0).is_err());
    }
}
