//! Reads what the server sends back.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use tiltyard_domain::text::excerpt;
use tiltyard_engine::generate::{Finish, Reply, Scored};

use crate::error::PredictError;

/// A whole answer, or one chunk of a stream.
#[derive(Deserialize)]
pub(super) struct Answer {
    #[serde(default)]
    choices: Vec<Choice>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    index: usize,
    text: String,
    logprobs: Option<Logprobs>,
    finish_reason: Option<String>,
    /// For each position but the first, by token.
    prompt_logprobs: Option<Vec<Option<HashMap<u32, Logprob>>>>,
}

#[derive(Deserialize)]
struct Logprob {
    logprob: f32,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Logprobs {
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
struct Row {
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
    fn read(self, alternatives: usize) -> Option<Vec<Scored>> {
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

/// The candidates, as their chunks arrive in any order.
pub(super) struct Replies {
    /// Each with whether it has ended.
    all: Vec<(Reply, bool)>,
    alternatives: usize,
}

impl Replies {
    pub(super) fn new(count: usize, alternatives: usize) -> Self {
        let empty = Reply { text: String::new(), tokens: Vec::new(), finish: Finish::Length };
        Self { all: vec![(empty, false); count], alternatives }
    }

    pub(super) fn add(
        &mut self,
        chunk: Answer,
        on_text: impl Fn(&str),
    ) -> Result<(), PredictError> {
        for Choice { index, text, logprobs, finish_reason, .. } in chunk.choices {
            let (reply, has_ended) =
                self.all.get_mut(index).ok_or_else(|| malformed("it has too many choices"))?;
            if let Some(logprobs) = logprobs {
                let tokens = logprobs.read(self.alternatives);
                reply
                    .tokens
                    .extend(tokens.ok_or_else(|| malformed("its logprobs have no token ids"))?);
            }
            if index == 0 && !text.is_empty() {
                on_text(&text);
            }
            reply.text.push_str(&text);
            match finish_reason.as_deref() {
                None => {}
                Some("stop") => (reply.finish, *has_ended) = (Finish::Stop, true),
                Some("length") => *has_ended = true,
                Some(other) => {
                    return Err(PredictError::Generator(format!(
                        "it ended a reply with {other:?}"
                    )));
                }
            }
        }
        Ok(())
    }

    pub(super) fn check_finished(&self) -> Result<(), PredictError> {
        if !self.all.iter().all(|&(_, has_ended)| has_ended) {
            Err(malformed("it ended before every candidate had"))
        } else if self.all.iter().any(|(reply, _)| reply.tokens.is_empty()) {
            // Such a candidate would have the best mean that there is.
            Err(malformed("a candidate has no logprobs"))
        } else {
            Ok(())
        }
    }

    pub(super) fn into_all(self) -> impl Iterator<Item = Reply> + Clone {
        self.all.into_iter().map(|(reply, _)| reply)
    }
}

fn malformed(problem: &str) -> PredictError {
    PredictError::Generator(format!("its answer is malformed: {problem}"))
}

#[cfg(test)]
mod tests {
    //! vLLM needs a GPU, so these answers are written after its protocol.

    use std::cell::RefCell;

    use serde_json::json;

    use super::*;

    fn answer(json: &Value) -> Result<Answer, PredictError> {
        Answer::parse(json.to_string().as_bytes())
    }

    fn chunk(index: usize, text: &str, token: u32, finish: Option<&str>) -> Answer {
        let token = format!("token_id:{token}");
        let logprobs = json!({
            "tokens": [token], "token_logprobs": [-2.0], "text_offset": [0],
            "top_logprobs": [{token: -2.0, "token_id:1": -0.5}],
        });
        let choice = json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish, "stop_reason": null});
        answer(&json!({"choices": [choice]})).unwrap()
    }

    #[test]
    fn interleaved_chunks_make_whole_candidates_and_only_the_first_is_streamed() {
        let (mut replies, streamed) = (Replies::new(2, 1), RefCell::new(String::new()));
        let on_text = |text: &str| streamed.borrow_mut().push_str(text);
        for chunk in [chunk(1, "x", 5, None), chunk(0, "a", 6, None), chunk(1, "", 7, Some("stop"))]
        {
            replies.add(chunk, on_text).unwrap();
        }
        assert!(replies.check_finished().is_err());
        replies.add(chunk(0, "b", 8, Some("length")), on_text).unwrap();
        replies.check_finished().unwrap();

        let replies = Vec::from_iter(replies.into_all());
        let ends = Vec::from_iter(replies.iter().map(|reply| (reply.text.as_str(), reply.finish)));
        assert_eq!(
            (ends, streamed.take()),
            (vec![("ab", Finish::Length), ("x", Finish::Stop)], "ab".into())
        );
        assert_eq!(
            replies[0].tokens[1],
            Scored { token: 8, logprob: -2.0, alternatives: vec![(1, -0.5)] }
        );
    }

    #[test]
    fn an_error_in_the_stream_and_an_aborted_reply_are_not_taken_for_an_end() {
        let error =
            answer(&json!({"error": {"message": "engine dead", "code": 500}})).err().unwrap();
        assert!(error.to_string().contains("engine dead"));
        assert!(Replies::new(1, 0).add(chunk(0, "", 5, Some("abort")), |_| ()).is_err());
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
