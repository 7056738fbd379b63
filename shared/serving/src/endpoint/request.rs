//! What an endpoint is sent, in the form that it has been found to take.

use serde_json::{Map, Value, json};
use tiltyard_domain::{chat::ChatRequest, spec::GivenParams};

use crate::openai::response::Refusal;

/// Only what somebody has set is in it, so the server's own defaults hold for the rest.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) messages: Vec<Value>,
    pub(super) fields: Map<String, Value>,
}

/// Each is learnt from a refusal and never unlearnt, so asking again must come to an end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Dialect {
    /// It writes one choice for each request.
    pub(super) omits_n: bool,
    renames_max_tokens: bool,
    omits_stream_options: bool,
    /// It takes no system turn, and the user and the bot must take turns, the user first.
    alternates: bool,
}

impl Request {
    pub(super) fn new(model: &str, messages: Vec<Value>, params: &GivenParams) -> Self {
        let mut fields = json!(params.sampling).as_object().cloned().unwrap_or_default();
        fields.insert("model".to_owned(), model.into());
        fields.insert("max_tokens".to_owned(), params.max_output_tokens.into());
        let stops = params.stopping_words.clone().filter(|words| !words.is_empty());
        fields.insert("stop".to_owned(), stops.into());
        fields.retain(|_, value| !value.is_null());
        Self { messages, fields }
    }

    pub(super) fn streamed(self) -> Self {
        self.with("stream", true).with("stream_options", json!({"include_usage": true}))
    }

    pub(super) fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(field.to_owned(), value.into());
        self
    }

    /// One of several that stand in for a request with `n`. The same seed would give the same reply.
    pub(super) fn numbered(&self, number: usize) -> Self {
        match self.fields.get("seed").and_then(Value::as_i64) {
            Some(seed) => self.clone().with("seed", seed.wrapping_add(number as i64)),
            None => self.clone(),
        }
    }

    pub(super) fn body(&self, dialect: Dialect) -> Value {
        let mut fields = self.fields.clone();
        let mut take_if =
            |applies: bool, name| applies.then(|| fields.shift_remove(name)).flatten();
        take_if(dialect.omits_n, "n");
        take_if(dialect.omits_stream_options, "stream_options");
        let limit = take_if(dialect.renames_max_tokens, "max_tokens");
        fields.extend(limit.map(|limit| ("max_completion_tokens".to_owned(), limit)));
        let messages =
            if dialect.alternates { alternating(&self.messages) } else { self.messages.clone() };
        fields.insert("messages".to_owned(), messages.into());
        fields.into()
    }

    /// `None` if the refusal is about nothing that can be changed.
    pub(super) fn avoiding(&self, refusal: &Refusal, dialect: Dialect) -> Option<Dialect> {
        let (has, says) = (|name| self.fields.contains_key(name), |word| refusal.mentions(word));
        let ways = [
            (
                has("max_tokens") && says("max_completion_tokens"),
                Dialect { renames_max_tokens: true, ..dialect },
            ),
            (
                has("stream_options") && says("stream_options"),
                Dialect { omits_stream_options: true, ..dialect },
            ),
            (says("role") || says("alternate"), Dialect { alternates: true, ..dialect }),
            // Servers have too many words for this one to look for them.
            (has("n"), Dialect { omits_n: true, ..dialect }),
        ];
        let may_help =
            refusal.is_about_the_request() && !refusal.is_by_a_filter && !refusal.is_for_length;
        ways.into_iter()
            .find(|&(applies, way)| may_help && applies && way != dialect)
            .map(|way| way.1)
    }
}

impl Dialect {
    /// Requests that are sent at once may each have learnt something.
    pub(super) fn merge(&mut self, other: Self) {
        self.omits_n |= other.omits_n;
        self.renames_max_tokens |= other.renames_max_tokens;
        self.omits_stream_options |= other.omits_stream_options;
        self.alternates |= other.alternates;
    }
}

/// The persona is the system turn. Some servers refuse an empty message, so none is sent.
pub(super) fn messages_of(chat: &ChatRequest) -> Vec<Value> {
    let turns = chat.chat_history.iter().map(|turn| {
        (if chat.is_from_user(turn) { "user" } else { "assistant" }, turn.message.clone())
    });
    let all = [("system", chat.persona())].into_iter().chain(turns);
    all.filter(|(_, text)| !text.trim().is_empty())
        .map(|(role, text)| message(role, &text))
        .collect()
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn alternating(messages: &[Value]) -> Vec<Value> {
    let mut turns = vec![("user", Vec::new())];
    for one in messages {
        let role = if one["role"] == "assistant" { "assistant" } else { "user" };
        let parts = one["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
        let texts = [&one["content"]].into_iter().chain(parts).filter_map(Value::as_str);
        match turns.last_mut() {
            Some((last, so_far)) if *last == role => so_far.extend(texts),
            _ => turns.push((role, texts.collect())),
        }
    }
    turns.iter().map(|(role, texts)| message(role, &texts.join("\n\n"))).collect()
}

#[cfg(test)]
mod tests {
    use tiltyard_domain::{chat::Message, spec::GivenSampling};

    use super::*;

    fn request() -> Request {
        let turns = [("Ada", "Ahoy"), ("user", "Hi"), ("Ada", ""), ("User", "Hello?")];
        let chat = ChatRequest {
            memory: "Ada sails.".to_owned(),
            chat_history: turns.map(|(sender, text)| Message::new(sender, text)).into(),
            ..ChatRequest::default()
        };
        let sampling = GivenSampling { temperature: Some(1.0), ..GivenSampling::default() };
        let params = GivenParams { sampling, max_output_tokens: Some(9), ..GivenParams::default() };
        Request::new("prod", messages_of(&chat), &params)
    }

    #[test]
    fn only_what_the_spec_sets_is_sent_even_where_that_is_our_default() {
        let turns =
            [("system", "Ada sails."), ("assistant", "Ahoy"), ("user", "Hi"), ("user", "Hello?")];
        let messages = turns.map(|(role, text)| message(role, text));
        let expected =
            json!({"model": "prod", "temperature": 1.0, "max_tokens": 9, "messages": messages});
        assert_eq!(request().body(Dialect::default()), expected);
    }

    #[test]
    fn each_refusal_that_can_be_avoided_changes_the_request_once() {
        let (request, mut dialect) = (request().with("n", 4), Dialect::default());
        let refusals = [
            "Use 'max_completion_tokens' instead",
            "Conversation roles must alternate",
            "Only one choice",
        ];
        for words in refusals {
            dialect = request.avoiding(&Refusal::read(400, words), dialect).unwrap();
        }
        assert!(
            refusals.iter().all(|it| request.avoiding(&Refusal::read(400, it), dialect).is_none())
        );
        let turns = [("user", "Ada sails."), ("assistant", "Ahoy"), ("user", "Hi\n\nHello?")];
        let messages = turns.map(|(role, text)| message(role, text));
        let expected = json!({"model": "prod", "temperature": 1.0, "max_completion_tokens": 9, "messages": messages});
        assert_eq!(request.body(dialect), expected);
    }
}
