//! An endpoint's reply to a chat, as it is written.

use std::time::Duration;

use futures_util::Stream;
use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{ChatRequest, ChatUpdate},
    text::excerpt,
    thoughts::Thinking,
};

use super::{
    EndpointClient, REPLY_MAX_BYTES, choices, reply_of,
    request::{Request, messages_of},
};
use crate::{CallError, endpoint_error::EndpointError};

impl EndpointClient {
    /// Ends in what [`Self::chat`] gives.
    pub(crate) fn stream_chat(
        self,
        chat: ChatRequest,
        limit: Duration,
    ) -> impl Stream<Item = Result<ChatUpdate, CallError>> {
        async_stream::try_stream! {
            if self.target.settled.best_of > 1 {
                yield ChatUpdate::Reply(self.chat(&chat, None, limit).await?);
                return;
            }
            let request = Request::new(&self.target.address.model, messages_of(&chat), &self.target.given);
            let reply = match self.caller.send(&request.streamed(), limit).await {
                Ok(taken) if taken.response.is_stream() => {
                    let mut written = Written::default();
                    for await chunk in self.pass_on(taken, false) {
                        yield ChatUpdate::Text(written.add(&chunk?)?.to_owned());
                    }
                    written.reply()
                }
                Ok(taken) => choices(&[self.caller.read(taken).await?]).next().map(reply_of).unwrap_or_default(),
                Err(EndpointError::Refused(refusal)) if refusal.is_by_a_filter => Default::default(),
                Err(error) => Err(error)?,
            };
            yield ChatUpdate::Reply(self.best_of(&chat, &[reply], limit).await?);
        }
    }
}

/// What the chunks of a stream come to.
#[derive(Default)]
struct Written {
    content: String,
    finish_reason: Value,
    /// The end of what has been passed on.
    shown: usize,
}

impl Written {
    /// Returns what is new of the answer, which leaves thoughts out.
    fn add(&mut self, chunk: &str) -> Result<&str, CallError> {
        let chunk: Value = chunk.parse().unwrap_or_default();
        if let Some(error) = chunk.get("error").filter(|error| !error.is_null()) {
            return Err(EndpointError::Unreachable(excerpt(&error.to_string())).into());
        }
        let choice = &chunk["choices"][0];
        if choice["finish_reason"].is_string() {
            self.finish_reason = choice["finish_reason"].clone();
        }
        if self.content.len() <= REPLY_MAX_BYTES {
            self.content += choice["delta"]["content"].as_str().unwrap_or_default();
        }
        let parts = Thinking::Possible.part(&self.content);
        if parts.may_open {
            return Ok("");
        }
        let start = self.shown.max(parts.answer);
        self.shown = self.content.len();
        Ok(&self.content[start..])
    }

    fn reply(self) -> (String, bool) {
        let is_cut = self.content.len() > REPLY_MAX_BYTES;
        let finish_reason = if is_cut { "length".into() } else { self.finish_reason };
        reply_of(&json!({"message": {"content": self.content}, "finish_reason": finish_reason}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_answer_is_passed_on_and_an_error_in_the_stream_is_one() {
        let mut written = Written::default();
        let shown = ["<th", "ink>Hm.</thi", "nk>\nYes", ", sir"].map(|content| {
            let chunk = json!({"choices": [{"delta": {"content": content}}]});
            written.add(&chunk.to_string()).unwrap().to_owned()
        });
        assert_eq!(shown, ["", "", "Yes", ", sir"]);
        written.add(r#"{"choices": [{"finish_reason": "length"}]}"#).unwrap();
        assert!(written.add(r#"{"error": "out of memory"}"#).is_err());
        assert_eq!(written.reply(), ("Yes, sir".to_owned(), true));
    }
}
