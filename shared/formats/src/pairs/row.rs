//! One pair: plain or conversational, with its prompt apart or at the start of both sides.

use serde_json::{Map, Value};
use tiltyard_domain::{
    arena::conversations::Conversation,
    chat::{ChatRequest, Message},
    preference::{Pair, PromptDigest},
};

use crate::chats::row::{as_turns, read_turns, take_truth};

/// TRL's name for the prompt, and LLaMA-Factory's.
const PROMPTS: [&str; 2] = ["prompt", "conversations"];

/// An error goes on from "the pair".
pub(super) fn read(mut fields: Map<String, Value>) -> Result<Pair, String> {
    // A table that is exported has every column in every row.
    fields.retain(|_, value| !value.is_null());
    let truth = take_truth(&mut fields)?;
    let ((chat, chosen), (other_chat, rejected)) =
        (side(&fields, "chosen")?, side(&fields, "rejected")?);
    if PromptDigest::of(&chat) != PromptDigest::of(&other_chat) {
        return Err("has a chosen and a rejected that differ before their last turn; cut both \
                    after the first reply in which they differ"
            .to_owned());
    }
    let prompt = Conversation { chat, truth, other_truths: Vec::new() };
    Ok(Pair { prompt, replies: [chosen, rejected] })
}

/// A chat, and the reply to it.
fn side(fields: &Map<String, Value>, name: &str) -> Result<(ChatRequest, String), String> {
    let own = match fields.get(name).cloned() {
        None => return Err(format!("has no `{name}`; give it a prompt, a chosen and a rejected")),
        Some(turn @ Value::Object(_)) => vec![turn],
        Some(Value::Bool(_) | Value::Number(_)) => {
            return Err(format!("has a `{name}` that is no text; put it in quotes"));
        }
        Some(turns) => as_turns(turns, Message::ASSISTANT)?,
    };
    let Some((_, earlier)) = own.split_last() else {
        return Err(format!("has a `{name}` with no turn; give it the reply"));
    };
    let prompt = match PROMPTS.iter().find_map(|name| fields.get(*name)) {
        // Many data sets have the prompt apart, and again at the start of both sides.
        Some(Value::String(_)) if !earlier.is_empty() => Vec::new(),
        Some(Value::Array(turns)) if turns.last().is_some_and(|it| earlier.contains(it)) => {
            Vec::new()
        }
        Some(prompt) => as_turns(prompt.clone(), Message::USER)?,
        None => Vec::new(),
    };
    if prompt.is_empty() && earlier.is_empty() {
        return Err("has no `prompt`; give it one, apart from the two replies".to_owned());
    }
    let mut chat = read_turns(fields.get("system").cloned(), [prompt, own].concat())?;
    match chat.chat_history.pop() {
        Some(last) if !chat.is_from_user(&last) => Ok((chat, last.message.trim().to_owned())),
        _ => Err(format!("has a `{name}` that ends in no reply; end it with the assistant's turn")),
    }
}
