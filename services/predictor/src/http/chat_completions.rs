//! `/v1/chat/completions`: a chat at the submission's own formatter and settings.

use axum::{extract::State, response::Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::chat::{ChatRequest, Message};
use tiltyard_engine::generate::Reply;

use super::{
    Body, Shared,
    openai::{Answer, Error, Options, Wording},
    parse, read,
};
use crate::{
    error::PredictError,
    predictor::Predictor,
    runner::{Priority, Ranked},
};

#[derive(Deserialize)]
struct Fields {
    messages: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    role: Speaker,
    content: Content,
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Speaker {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string, or a list of text parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    text: String,
}

/// System messages become the persona, and a message's `name` names its speaker.
fn to_chat(turns: Vec<Turn>, seed: Option<u64>) -> ChatRequest {
    let (mut chat, mut persona) = (ChatRequest { seed, ..ChatRequest::default() }, Vec::new());
    for Turn { role, content, name } in turns {
        let text = match content {
            Content::Text(text) => text,
            Content::Parts(parts) => parts.into_iter().map(|part| part.text).collect(),
        };
        let (sender, speakers_name) = match role {
            Speaker::System => (None, &mut chat.bot_name),
            Speaker::Assistant => (Some("assistant"), &mut chat.bot_name),
            Speaker::User => (Some(Message::USER), &mut chat.user_name),
        };
        if let Some(name) = name {
            *speakers_name = name;
        }
        match sender {
            Some(sender) => chat.chat_history.push(Message::new(sender, &text)),
            None => persona.push(text),
        }
    }
    ChatRequest { memory: persona.join("\n"), ..chat }
}

pub(super) async fn complete(
    State(predictor): Shared,
    priority: Priority,
    body: Body,
) -> Result<Response, Error> {
    let body = read(body)?;
    let (Fields { messages }, options): (_, Options) = (parse(&body)?, parse(&body)?);
    if messages.is_empty() {
        return Err(PredictError::Invalid("messages: give at least one".to_owned()).into());
    }
    let params = options.resolve(&predictor.spec.generation, &["messages"])?;
    let prepare = move |predictor: &Predictor| {
        let (mut order, _) = predictor.chat_order(&to_chat(messages, options.seed()), &params)?;
        order.request.ignore_eos = options.ignores_eos();
        let answer = Answer::new(Chat::default(), predictor, options, &order.request);
        Ok((order, answer))
    };
    let (updates, answer) = predictor.submit(priority, prepare).await?;
    answer.send(updates).await
}

#[derive(Default)]
struct Chat {
    has_begun: bool,
    has_spoken: bool,
    /// White space that is sent only if more text follows, so that a stream is trimmed too.
    held: String,
}

impl Wording for Chat {
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn choice(&self, _: &Ranked, reply: &Reply) -> Value {
        json!({"message": {"role": "assistant", "content": reply.text.trim()}, "logprobs": null})
    }

    fn delta(&mut self, text: &str) -> Value {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        self.held.push_str(text);
        let content: String = self.held.drain(..self.held.trim_end().len()).collect();
        let content = if self.has_spoken { &content } else { content.trim_start() };
        self.has_spoken |= !content.is_empty();
        // Clients join the strings of all deltas, so the role comes only once.
        json!({"delta": if is_first { json!({"role": "assistant", "content": content}) } else { json!({"content": content}) }})
    }
}
