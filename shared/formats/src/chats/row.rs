//! One chat, in our own form, OpenAI's, ShareGPT's or TRL's.

use serde_json::{Map, Value, json};
use tiltyard_domain::{
    arena::conversations::Conversation,
    chat::{ChatRequest, Message},
    text::excerpt,
};

use super::messages::{Turn, to_chat};

/// More than most models read, and well within one message of NATS.
pub const CHAT_MAX_BYTES: usize = 512 << 10;
/// Any of these marks our own form, in which `prompt` is an example of how the bot talks.
const OWN_FIELDS: [&str; 3] = ["chat_history", "bot_name", "memory"];
/// Where the other forms have their turns, in the order in which they are looked for.
const TURNS: [&str; 5] = ["messages", "conversations", "conversation", "prompt", "chosen"];
/// Where batch files and gateways' logs have the request.
const ENVELOPES: [&str; 2] = ["body", "request"];
const FORMS: &str =
    "give it OpenAI's `messages`, ShareGPT's `conversations`, TRL's `prompt`, or a `chat_history`";

/// Cuts the chat back to its user's last turn. An error goes on from "the chat".
pub fn read_row(row: Value) -> Result<Conversation, String> {
    let mut fields = match row {
        Value::Object(fields) => fields,
        Value::Array(turns) => Map::from_iter([("messages".to_owned(), turns.into())]),
        _ => return Err(format!("is no JSON object; {FORMS}")),
    };
    // A table that is exported has every column in every row.
    fields.retain(|_, value| !value.is_null());
    let truth = take_truth(&mut fields)?;
    let is_own = OWN_FIELDS.iter().any(|name| fields.contains_key(*name));
    let mut chat = if is_own { own_form(fields)? } else { logged_form(fields)? };
    match chat.chat_history.iter().rposition(|turn| chat.is_from_user(turn)) {
        Some(last) => chat.chat_history.truncate(last + 1),
        // A bot may be asked to go on from its own greeting.
        None if is_own && !chat.chat_history.is_empty() => {}
        None => return Err("has no message from a user; add one, or remove that chat".to_owned()),
    }
    if json!([chat, truth]).to_string().len() > CHAT_MAX_BYTES {
        return Err(format!("has more than {CHAT_MAX_BYTES} bytes; remove its oldest turns"));
    }
    Ok(Conversation { chat, truth, other_truths: Vec::new() })
}

pub(crate) fn take_truth(fields: &mut Map<String, Value>) -> Result<Option<String>, String> {
    match fields.remove("truth") {
        Some(Value::String(truth)) => Ok(Some(truth).filter(|truth| !truth.trim().is_empty())),
        Some(_) => Err("has a truth that is not text; write one statement".to_owned()),
        None => Ok(None),
    }
}

/// Only here is an unknown field refused, since logs have any number of their own.
fn own_form(fields: Map<String, Value>) -> Result<ChatRequest, String> {
    serde_path_to_error::deserialize(Value::from(fields)).map_err(unreadable)
}

fn logged_form(mut fields: Map<String, Value>) -> Result<ChatRequest, String> {
    let Some(turns) = TURNS.iter().find_map(|name| fields.remove(*name)) else {
        return match ENVELOPES.iter().find_map(|name| fields.remove(*name)) {
            Some(Value::Object(request)) => logged_form(request),
            _ => Err(format!("has no turns; {FORMS}")),
        };
    };
    read_turns(fields.remove("system"), as_turns(turns, Message::USER)?)
}

/// A plain text is one turn of `role`.
pub(crate) fn as_turns(field: Value, role: &str) -> Result<Vec<Value>, String> {
    match field {
        Value::Array(turns) => Ok(turns),
        Value::String(text) if !is_a_list_in_quotes(&text) => {
            Ok(vec![json!({"role": role, "content": text})])
        }
        _ => Err("has turns that are no list; write them as a JSON array".to_owned()),
    }
}

pub(crate) fn read_turns(system: Option<Value>, turns: Vec<Value>) -> Result<ChatRequest, String> {
    let system = system.filter(|system| system != "");
    let system = system.map(|system| json!({"role": "system", "content": system}));
    let turns = system.into_iter().map(Ok).chain(turns.into_iter().map(as_openai_has_it));
    let turns: Vec<Turn> = serde_path_to_error::deserialize(turns.collect::<Result<Value, _>>()?)
        .map_err(unreadable)?;
    let mut chat = to_chat(turns, None).map_err(unreadable)?;
    // A sender is all that travels, and by it the characters of a group are told apart.
    for turn in &mut chat.chat_history {
        if let Some(name) = turn.name.take().filter(|_| turn.sender == Message::ASSISTANT) {
            turn.sender = name;
        }
    }
    Ok(chat)
}

/// What a spreadsheet or a database makes of a list of turns.
fn is_a_list_in_quotes(text: &str) -> bool {
    ["[{\"role\"", "[{'role'", "[{\"from\"", "[{'from'"].iter().any(|start| text.starts_with(start))
}

pub(super) fn speaker(turn: &Value) -> Option<&str> {
    turn["role"].as_str().or(turn["from"].as_str())
}

fn as_openai_has_it(mut turn: Value) -> Result<Value, String> {
    let speaker =
        speaker(&turn).ok_or("has a turn with no speaker; give it a `role` or a `from`")?;
    let role = match &*speaker.trim().to_lowercase() {
        "system" | "developer" => "system",
        "user" | "human" => "user",
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "bot" | "ai" | "model"
        | "function_call" => "assistant",
        "tool" | "function" | "observation" => "tool",
        _ => {
            let speaker = excerpt(speaker);
            return Err(format!("has a turn from {speaker:?}; use system, user or assistant"));
        }
    };
    turn["role"] = role.into();
    if turn["content"].is_null() {
        turn["content"] = turn["value"].take();
    }
    // Only a bot's turn can be something other than text.
    if turn["content"].is_null() && role != "assistant" {
        return Err("has a turn with no text; give it a `content` or a `value`".to_owned());
    }
    Ok(turn)
}

fn unreadable(cause: impl ToString) -> String {
    format!("cannot be read: {}", excerpt(&cause.to_string()))
}
