//! A decided battle as an example for preference training, in TRL's conversational form.

use serde_json::{Value, json};
use tiltyard_domain::{
    arena::{Winner, ledger::Vote},
    chat::ChatRequest,
};

/// One line of JSON. `None` for a tie.
pub fn write(vote: &Vote, chat: &ChatRequest, replies: [&str; 2]) -> Option<String> {
    let (chosen, rejected) = match vote.winner {
        Winner::A => (0, 1),
        Winner::B => (1, 0),
        Winner::Tie => return None,
    };
    let system = Some(chat.persona()).filter(|it| !it.is_empty()).map(|it| message("system", &it));
    let turns = chat.chat_history.iter().map(|turn| {
        message(if chat.is_from_user(turn) { "user" } else { "assistant" }, &turn.message)
    });
    let pair = json!({
        "prompt": Vec::from_iter(system.into_iter().chain(turns)),
        "chosen": [message("assistant", replies[chosen])],
        "rejected": [message("assistant", replies[rejected])],
        "chosen_model": vote.models[chosen].as_str(),
        "rejected_model": vote.models[rejected].as_str(),
        "judge": vote.judge(),
    });
    Some(pair.to_string())
}

fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}
