//! Answers a client of OpenAI's chat route from an endpoint.
//!
//! The request is held to the rules that a predictor has, and only the fields known here go on. So
//! whoever calls the champion cannot use its owner's key for another model or for a paid tool.

use std::{pin::pin, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::{chat::ChatRequest, spec::Problems};
use tiltyard_formats::chats::messages::{Turn, to_chat};
use tiltyard_host::net::json::{merged, parse};

use super::{
    EndpointClient, best_first, choices, reply_of,
    request::Request,
    server::{ANSWER_MAX_BYTES, Taken},
};
use crate::{
    CallError, client::ClientError, endpoint_error::EndpointError, openai::Options,
    predictor::RANKED_MAX,
};

/// They go on as the client wrote them.
const OWN_FIELDS: [&str; 4] = ["messages", "logprobs", "top_logprobs", "logit_bias"];
/// Each token comes with a few hundred bytes around it.
const STREAM_MAX_BYTES: usize = 16 << 20;

type Parts = BoxStream<'static, Result<String, CallError>>;

/// A client's request, once it has been checked.
struct Asked {
    request: Request,
    options: Options,
    chat: ChatRequest,
    candidates: usize,
}

impl EndpointClient {
    /// As [`PredictorClient::complete`](crate::PredictorClient::complete).
    pub(crate) async fn complete(self, json: &[u8], limit: Duration) -> Result<Parts, CallError> {
        let Asked { request, options, chat, candidates } =
            self.check(json).map_err(CallError::Refused)?;
        let answers = if options.is_streamed() && candidates == 1 {
            let taken = self.caller.send(&request.streamed(), limit).await?;
            if taken.response.is_stream() {
                return Ok(self.pass_on(taken, options.streams_usage()));
            }
            vec![self.caller.read(taken).await?]
        } else {
            self.caller.answers(&request, candidates, limit).await?
        };
        let all = Vec::from_iter(choices(&answers).take(candidates));
        let replies = Vec::from_iter(all.iter().map(|choice| reply_of(choice).0));
        let scores = self
            .rank(&chat, &Vec::from_iter(replies.iter().map(String::as_str)), limit)
            .await?
            .scores;
        let best = best_first(&scores).into_iter().take(options.choices()).enumerate().map(
            |(index, at)| {
                merged(
                    all[at],
                    json!({"index": index, "score": self.ranker.as_ref().map(|_| scores[at])}),
                )
            },
        );
        let whole =
            merged(&answers[0], json!({"choices": Vec::from_iter(best), "usage": usage(&answers)}));
        let parts = if options.is_streamed() {
            chunks(whole, options.streams_usage())
        } else {
            vec![whole]
        };
        Ok(stream::iter(parts).map(|part| Ok(part.to_string())).boxed())
    }

    fn check(&self, json: &[u8]) -> Result<Asked, String> {
        #[derive(Deserialize)]
        struct Fields {
            messages: Vec<Turn>,
        }
        let invalid = |error| format!("the request is not valid: {error}");
        let (Fields { messages }, options): (_, Options) =
            (parse(json).map_err(invalid)?, parse(json).map_err(invalid)?);
        let mut raw: Value = parse(json).map_err(invalid)?;
        let in_words = |problems: Problems| problems.to_string();
        let chat = to_chat(messages, None).map_err(in_words)?;
        let params = options.resolve(&self.target.settled, &OWN_FIELDS).map_err(in_words)?;
        let candidates =
            if self.ranker.is_some() { params.best_of as usize } else { options.choices() };
        if options.ignores_eos() || candidates > RANKED_MAX {
            return Err(format!(
                "an endpoint takes no ignore_eos, and an n or best_of of at most {RANKED_MAX}"
            ));
        }
        let [messages, others @ ..] = OWN_FIELDS.map(|name| (name, raw[name].take()));
        let messages = messages.1.as_array().cloned().unwrap_or_default();
        let request =
            Request::new(&self.target.address.model, messages, &options.over(&self.target.given));
        let seed = ("seed", options.seed().map(u64::cast_signed).into());
        let set = others.into_iter().chain([seed]).filter(|(_, value)| !value.is_null());
        Ok(Asked {
            request: set.fold(request, |it, (name, value)| it.with(name, value)),
            options,
            chat,
            candidates,
        })
    }

    pub(super) fn pass_on(&self, taken: Taken, streams_usage: bool) -> Parts {
        let (Taken { response, mut meter, slot }, client) = (taken, self.caller.client.clone());
        let parts = async_stream::try_stream! {
            let (_slot, mut bytes, mut has_finished) = (slot, 0, false);
            let mut events = pin!(response.events(ANSWER_MAX_BYTES));
            while let Some(event) = events.next().await {
                let event = match event {
                    // Some servers end without `[DONE]`.
                    Err(ClientError::CutShort) if has_finished => break,
                    Ok(event) if bytes + event.len() > STREAM_MAX_BYTES => Err(ClientError::Oversized(STREAM_MAX_BYTES)),
                    event => event,
                };
                let event = client.without_secrets(event.map_err(EndpointError::of)?);
                let chunk: Value = event.parse().unwrap_or_default();
                bytes += event.len();
                has_finished |= chunk["choices"][0]["finish_reason"].is_string();
                meter.read(&chunk);
                if streams_usage || chunk["choices"] != json!([]) {
                    yield event;
                }
            }
            meter.finish().await;
        };
        parts.boxed()
    }
}

/// `None` unless every answer says what it used.
fn usage(answers: &[Value]) -> Option<Value> {
    let sum = |name| {
        answers.iter().try_fold(0_u64, |sum, it| sum.checked_add(it["usage"][name].as_u64()?))
    };
    let (prompt, completion) = (sum("prompt_tokens")?, sum("completion_tokens")?);
    let total = prompt.saturating_add(completion);
    Some(json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}))
}

/// A whole answer as a stream, in which each choice comes in one piece.
fn chunks(mut whole: Value, streams_usage: bool) -> Vec<Value> {
    let (mut choices, usage) = (whole["choices"].take(), whole["usage"].take());
    let chunk = |fields| merged(merged(&whole, json!({"object": "chat.completion.chunk"})), fields);
    let pieces = choices.as_array_mut().into_iter().flatten().map(|choice| {
        let delta = choice.as_object_mut().and_then(|fields| fields.shift_remove("message"));
        chunk(json!({"choices": [merged(&*choice, json!({"delta": delta}))]}))
    });
    pieces.chain(streams_usage.then(|| chunk(json!({"choices": [], "usage": usage})))).collect()
}
