//! OpenAI's messages as a chat.

use serde::Deserialize;
use serde_json::Value;
use tiltyard_domain::{
    chat::{ChatRequest, Message},
    spec::Problems,
    text::excerpt,
};

#[derive(Deserialize)]
pub struct Turn {
    role: Role,
    content: Option<Content>,
    name: Option<String>,
    refusal: Option<String>,
    tool_calls: Option<Vec<Value>>,
    function_call: Option<Value>,
    audio: Option<Value>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    #[serde(alias = "function")]
    Tool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string, or a list of text parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    r#type: Option<String>,
    #[serde(alias = "refusal")]
    text: Option<String>,
}

impl Turn {
    /// Calls that another model made earlier are read as their JSON.
    fn into_text(self) -> Result<String, String> {
        let unreadable = |kind: &str| {
            format!("has {}, and models here read only text; leave it out", excerpt(kind))
        };
        let said = match self.content {
            None if self.audio.is_some() => return Err(unreadable("audio")),
            None => self.refusal,
            Some(Content::Text(text)) => Some(text),
            Some(Content::Parts(parts)) => {
                let text = |part: Part| {
                    part.text.ok_or_else(|| {
                        unreadable(part.r#type.as_deref().unwrap_or("a part with no text"))
                    })
                };
                Some(parts.into_iter().map(text).collect::<Result<_, _>>()?)
            }
        };
        let calls = self.tool_calls.into_iter().flatten().chain(self.function_call);
        let lines = said.into_iter().chain(calls.map(|call| call.to_string()));
        Ok(Vec::from_iter(lines).join("\n"))
    }
}

/// System messages become the memory, and a tool's result is a turn of the user's. A message's
/// `name` names its speaker, and the latest name of each side is that of the messages without one.
pub fn to_chat(turns: Vec<Turn>, seed: Option<u64>) -> Result<ChatRequest, Problems> {
    if turns.is_empty() {
        return Err(Problems::one("messages", "give at least one"));
    }
    let (mut chat, mut memory) = (ChatRequest { seed, ..ChatRequest::default() }, Vec::new());
    for (index, turn) in turns.into_iter().enumerate() {
        let (role, name) = (turn.role, turn.name.clone().filter(|name| !name.is_empty()));
        let text = turn
            .into_text()
            .map_err(|problem| Problems::one(&format!("messages[{index}]"), problem))?;
        match (role, &name) {
            (Role::System | Role::Assistant, Some(name)) => chat.bot_name.clone_from(name),
            (Role::User, Some(name)) => chat.user_name.clone_from(name),
            _ => {}
        }
        let sender = match role {
            Role::System => {
                memory.push(text);
                continue;
            }
            Role::Assistant => Message::ASSISTANT,
            Role::User | Role::Tool => Message::USER,
        };
        chat.chat_history.push(Message { name, ..Message::new(sender, &text) });
    }
    Ok(ChatRequest { memory: memory.join("\n"), ..chat })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chat(messages: Value) -> Result<ChatRequest, Problems> {
        to_chat(serde_json::from_value(messages).unwrap(), None)
    }

    #[test]
    fn each_turn_keeps_its_own_name() {
        let chat = chat(json!([
            {"role": "assistant", "name": "Ada", "content": "a"},
            {"role": "assistant", "name": "Bo", "content": "b"},
            {"role": "user", "name": "Assistant", "content": "c"},
        ]))
        .unwrap();
        assert_eq!(Vec::from_iter(chat.speakers().flatten()), ["Ada", "Bo", "Assistant"]);
        assert!(chat.bot_name == "Bo" && !chat.is_from_user(&chat.chat_history[0]));
    }

    #[test]
    fn earlier_calls_refusals_and_results_are_read_as_text() {
        let chat = chat(json!([
            {"role": "assistant", "content": null, "tool_calls": [{"id": "1"}]},
            {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "Rain"}]},
            {"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]},
        ]))
        .unwrap();
        let turns = chat.chat_history.iter().map(|turn| (chat.is_from_user(turn), &*turn.message));
        assert_eq!(
            Vec::from_iter(turns),
            [(false, r#"{"id":"1"}"#), (true, "Rain"), (false, "No")]
        );
    }

    #[test]
    fn a_picture_is_refused_by_its_place_and_kind() {
        let error =
            chat(json!([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]));
        assert!(error.unwrap_err().to_string().starts_with("messages[0]: has image_url,"));
    }
}
