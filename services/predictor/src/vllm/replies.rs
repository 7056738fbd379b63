//! The candidates, as their chunks arrive in any order.

use tiltyard_domain::thoughts::{Thinking, closing_tags};
use tiltyard_engine::{
    Tokenizer,
    generate::{Finish, Reply, Request, Scored, Transcript, Words},
};

use super::answer::{Answer, Choice, malformed};
use crate::error::PredictError;

/// The server would stop within thoughts, and leave out tags that are special tokens.
pub(super) fn is_decoded_here(request: &Request, tokenizer: &Tokenizer) -> bool {
    match request.thinking {
        Thinking::Unsought => false,
        Thinking::Possible => closing_tags().any(|tag| tokenizer.token(tag).is_some()),
        Thinking::Asked | Thinking::Begun(_) => true,
    }
}

pub(super) struct Replies<'a> {
    all: Vec<Growing>,
    request: &'a Request,
    tokenizer: &'a Tokenizer,
    end_tokens: &'a [u32],
}

#[derive(Clone)]
struct Growing {
    transcript: Transcript,
    tokens: Vec<Scored>,
    finish: Option<Finish>,
}

impl<'a> Replies<'a> {
    pub(super) fn new(
        count: usize,
        request: &'a Request,
        tokenizer: &'a Tokenizer,
        end_tokens: &'a [u32],
    ) -> Self {
        let transcript = Transcript::new(request.thinking);
        let all = vec![Growing { transcript, tokens: Vec::new(), finish: None }; count];
        Self { all, request, tokenizer, end_tokens }
    }

    pub(super) fn add(
        &mut self,
        chunk: Answer,
        on_text: impl Fn(Words),
    ) -> Result<(), PredictError> {
        let Self { request, tokenizer, end_tokens, .. } = *self;
        let stops = if is_decoded_here(request, tokenizer) { &request.stop[..] } else { &[] };
        for Choice { index, text, logprobs, finish_reason, .. } in chunk.choices {
            let reply =
                self.all.get_mut(index).ok_or_else(|| malformed("it has too many choices"))?;
            if reply.finish.is_some() {
                continue;
            }
            let tokens = logprobs.map_or(Some(Vec::new()), |it| it.read(request.alternatives));
            let tokens = tokens.ok_or_else(|| malformed("its logprobs have no token ids"))?;
            if is_decoded_here(request, tokenizer) {
                reply.decode(tokenizer, tokens, end_tokens, stops);
            } else {
                reply.transcript.push_text(&text);
                reply.tokens.extend(tokens);
            }
            reply.finish = reply.finish.or(finish_reason.as_deref().map(finish).transpose()?);
            if index == 0 {
                let words = reply.transcript.fresh(stops, reply.finish.is_some());
                Some(words).filter(|words| !words.is_empty()).into_iter().for_each(&on_text);
            }
        }
        Ok(())
    }

    /// Whether all have come to stops that the server knows nothing of, so that it would write on.
    pub(super) fn are_cut_short(&self) -> bool {
        is_decoded_here(self.request, self.tokenizer)
            && self.all.iter().all(|reply| reply.finish.is_some())
    }

    pub(super) fn check_finished(&self) -> Result<(), PredictError> {
        if self.all.iter().any(|reply| reply.finish.is_none()) {
            Err(malformed("it ended before every candidate had"))
        } else if self.all.iter().any(|reply| reply.tokens.is_empty()) {
            // Such a candidate would have the best mean that there is.
            Err(malformed("a candidate has no logprobs"))
        } else {
            Ok(())
        }
    }

    pub(super) fn into_all(self) -> Vec<Reply> {
        let reply =
            |it: Growing| Reply::new(it.transcript, it.tokens, it.finish.unwrap_or(Finish::Length));
        self.all.into_iter().map(reply).collect()
    }
}

impl Growing {
    fn decode(
        &mut self,
        tokenizer: &Tokenizer,
        tokens: Vec<Scored>,
        ends: &[u32],
        stops: &[String],
    ) {
        for scored in tokens {
            let token = scored.token;
            self.tokens.push(scored);
            if ends.contains(&token) || self.transcript.push_token(tokenizer, token, stops) {
                self.finish = Some(Finish::Stop);
                return;
            }
        }
    }
}

fn finish(reason: &str) -> Result<Finish, PredictError> {
    match reason {
        "stop" => Ok(Finish::Stop),
        "length" => Ok(Finish::Length),
        other => Err(PredictError::Generator(format!("it ended a reply with {other:?}"))),
    }
}

#[cfg(test)]
mod tests {
    //! These chunks are written after vLLM's protocol. `make vllm` runs the server itself.

    use std::cell::RefCell;

    use serde_json::json;
    use tiltyard_domain::spec::GenerationParams;

    use super::*;

    /// In the order of their ids. The first two are special.
    const TOKENS: [&str; 5] = ["[THINK]", "[/THINK]", "a", "b", ";"];

    fn tokenizer() -> Tokenizer {
        let special = |id: usize| {
            json!({
                "id": id, "content": TOKENS[id], "special": true, "normalized": false,
                "single_word": false, "lstrip": false, "rstrip": false,
            })
        };
        let vocab = serde_json::Value::from_iter(TOKENS.into_iter().zip(0..5));
        let json = json!({
            "model": {"type": "BPE", "vocab": vocab, "merges": []},
            "added_tokens": [special(0), special(1)], "decoder": {"type": "Fuse"},
        });
        Tokenizer::from_bytes(json.to_string().as_bytes()).unwrap()
    }

    fn request(thinking: Thinking) -> Request {
        let params =
            GenerationParams { stopping_words: vec![";".to_owned()], ..Default::default() };
        Request { alternatives: 1, thinking, ..Request::new(vec![2], &params) }
    }

    fn chunk(index: usize, text: &str, token: u32, finish: Option<&str>) -> Answer {
        let token = format!("token_id:{token}");
        let logprobs = json!({
            "tokens": [token], "token_logprobs": [-2.0], "text_offset": [0],
            "top_logprobs": [{token: -2.0, "token_id:9": -0.5}],
        });
        let choice = json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish, "stop_reason": null});
        Answer::parse(json!({"choices": [choice]}).to_string().as_bytes()).unwrap()
    }

    #[test]
    fn interleaved_chunks_make_whole_candidates_and_only_the_first_is_streamed() {
        let (request, tokenizer) = (request(Thinking::Unsought), tokenizer());
        let (mut replies, streamed) =
            (Replies::new(2, &request, &tokenizer, &[]), RefCell::new(String::new()));
        let on_text = |words: Words| streamed.borrow_mut().push_str(&words.answer);
        for chunk in [chunk(1, "x", 5, None), chunk(0, "a", 6, None), chunk(1, "", 7, Some("stop"))]
        {
            replies.add(chunk, on_text).unwrap();
        }
        assert!(replies.check_finished().is_err());
        assert!(replies.add(chunk(0, "", 5, Some("abort")), drop).is_err());
        replies.add(chunk(0, "b", 8, Some("length")), on_text).unwrap();
        replies.check_finished().unwrap();

        let replies = replies.into_all();
        let ends = Vec::from_iter(replies.iter().map(|reply| (reply.text.as_str(), reply.finish)));
        assert_eq!(
            (ends, streamed.take()),
            (vec![("ab", Finish::Length), ("x", Finish::Stop)], "ab".into())
        );
        let last = Scored { token: 8, logprob: -2.0, alternatives: vec![(9, -0.5)] };
        assert_eq!(replies[0].tokens.last(), Some(&last));
    }

    #[test]
    fn thoughts_are_found_by_their_tokens_and_only_the_answer_is_stopped() {
        let (request, tokenizer) = (request(Thinking::Possible), tokenizer());
        let mut replies = Replies::new(1, &request, &tokenizer, &[]);
        for token in [0, 2, 4, 2, 1, 3, 4] {
            assert!(!replies.are_cut_short());
            replies.add(chunk(0, "the server's text", token, None), drop).unwrap();
        }
        assert!(replies.are_cut_short());
        let Reply { thoughts, text, finish, .. } = replies.into_all().remove(0);
        assert_eq!((&*thoughts, &*text, finish), ("a;a", "b", Finish::Stop));
    }
}
