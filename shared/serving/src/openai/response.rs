//! What the many servers that call themselves OpenAI-compatible send back.
//!
//! They share no error codes, and proxies drop those that there are, so refusals are told apart by
//! their words.

use serde_json::Value;
use tiltyard_domain::thoughts;

/// In the codes and the messages of Azure, OpenAI, LiteLLM, OpenRouter and DashScope.
const FILTER_MARKS: [&str; 7] = [
    "content_filter",
    "content_policy",
    "contentpolicyviolation",
    "content management policy",
    "invalid_prompt",
    "was flagged",
    "data_inspection_failed",
];
/// In those of OpenAI, vLLM, llama.cpp and Anthropic.
const LENGTH_MARKS: [&str; 4] =
    ["context_length_exceeded", "context length", "context size", "prompt is too long"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Finished,
    OutOfRoom,
    Filtered,
}

pub(crate) struct Completion {
    /// Without the model's thinking, in which it may try out every verdict.
    pub(crate) text: String,
    pub(crate) ending: Ending,
    pub(crate) has_thought: bool,
}

impl Completion {
    /// `None` if the body is no chat completion.
    pub(crate) fn read(body: &str) -> Option<Self> {
        let body: Value = body.parse().ok()?;
        let completion = Self::of_choice(&body["choices"][0])?;
        let thought_tokens =
            body["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64();
        Some(Self { has_thought: completion.has_thought || thought_tokens > Some(0), ..completion })
    }

    pub(crate) fn of_choice(choice: &Value) -> Option<Self> {
        let (message, ending) = match choice["finish_reason"].as_str() {
            Some("length") => (&choice["message"], Ending::OutOfRoom),
            Some("content_filter") => (&choice["message"], Ending::Filtered),
            _ => (choice.get("message").filter(|message| message.is_object())?, Ending::Finished),
        };
        let content = match &message["content"] {
            Value::String(text) => text.clone(),
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            _ => message["refusal"].as_str().unwrap_or_default().to_owned(),
        };
        let text = thoughts::answer_in(&content).trim();
        let has_thought = text.is_empty()
            || text != content.trim()
            || ["reasoning", "reasoning_content"].iter().any(|field| message[field].is_string());
        Some(Self { text: text.to_owned(), ending, has_thought })
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub(crate) status: u16,
    pub(crate) message: String,
    pub(crate) is_by_a_filter: bool,
    /// The question is more than the model can read.
    pub is_for_length: bool,
    /// The message, the code and the parameter, in lower case.
    words: String,
}

impl Refusal {
    pub(crate) fn read(status: u16, body: &str) -> Self {
        let json: Value = body.parse().unwrap_or_default();
        let error = json.get("error").or(json[0].get("error")).unwrap_or(&json);
        let message = error["message"].as_str().or(error.as_str()).unwrap_or(body);
        let [code, parameter] = ["code", "param"].map(|it| error[it].as_str().unwrap_or_default());
        let words = [message, code, parameter].join(" ").to_lowercase();
        let has_any = |marks: &[&str]| marks.iter().any(|mark| words.contains(mark));
        Self {
            status,
            message: message.to_owned(),
            is_by_a_filter: has_any(&FILTER_MARKS),
            is_for_length: has_any(&LENGTH_MARKS),
            words,
        }
    }

    /// Rather than about the key or the address.
    pub fn is_about_the_request(&self) -> bool {
        matches!(self.status, 400 | 422)
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.words.contains(word)
    }
}
