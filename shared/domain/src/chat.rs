//! One turn of a conversation: what a predictor is asked, and what it answers.

use serde::{Deserialize, Serialize};

/// What chat logs call a role, as opposed to somebody's name.
const USER_ROLES: [&str; 2] = [Message::USER, "human"];
const BOT_ROLES: [&str; 6] = [Message::ASSISTANT, "bot", "ai", "model", "gpt", "system"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChatRequest {
    pub bot_name: String,
    pub user_name: String,
    /// Who the bot is.
    pub memory: String,
    /// An example of how it talks.
    pub prompt: String,
    pub chat_history: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
}

impl Default for ChatRequest {
    fn default() -> Self {
        Self {
            bot_name: "Bot".to_owned(),
            user_name: "You".to_owned(),
            memory: String::new(),
            prompt: String::new(),
            chat_history: Vec::new(),
            seed: None,
        }
    }
}

impl ChatRequest {
    /// Chaiverse's clients send `user`; people also write `User`, or the user's own name.
    pub fn is_from_user(&self, message: &Message) -> bool {
        let is = |name: &str| is_same_name(&message.sender, name);
        match message.sender.as_str() {
            Message::USER => true,
            Message::ASSISTANT => false,
            sender if sender == self.bot_name => false,
            sender if sender == self.user_name => true,
            _ => !is(&self.bot_name) && (is(&self.user_name) || USER_ROLES.into_iter().any(is)),
        }
    }

    /// For each message, its speaker's name, where that may not be `bot_name` or `user_name`.
    /// A chat with a single bot is the bot's, whatever its sender is called.
    pub fn speakers(&self) -> impl Iterator<Item = Option<&str>> {
        let is_character = |message: &&Message| {
            !self.is_from_user(message)
                && !message.sender.trim().is_empty()
                && !BOT_ROLES.iter().any(|role| is_same_name(&message.sender, role))
        };
        let mut characters = self.chat_history.iter().filter(is_character);
        let is_group = (characters.next()).is_some_and(|first| {
            characters.any(|other| !is_same_name(&other.sender, &first.sender))
        });
        self.chat_history.iter().map(move |message| {
            let sender = (is_group && is_character(&message)).then_some(&*message.sender);
            message.name.as_deref().or(sender)
        })
    }

    /// The system turn of an exported pair, and so what a reward model that learnt from those reads.
    pub fn persona(&self) -> String {
        [&*self.memory, &*self.prompt].join("\n").trim().to_owned()
    }
}

fn is_same_name(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub sender: String,
    pub message: String,
    /// Only OpenAI's protocol names a speaker apart from the role.
    #[serde(skip)]
    pub name: Option<String>,
}

impl Message {
    pub const USER: &str = "user";
    pub const ASSISTANT: &str = "assistant";

    pub fn new(sender: &str, message: &str) -> Self {
        Self { sender: sender.to_owned(), message: message.to_owned(), name: None }
    }
}

/// What did not fit into a prompt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    /// From the end of the memory.
    pub memory_chars: usize,
    /// From the start of the example prompt.
    pub prompt_chars: usize,
    pub whole_turns: usize,
    /// From the start of the oldest turn that stays.
    pub cut_turn_chars: usize,
}

impl Dropped {
    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

/// Lower limits than the submission's own, for one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenLimits {
    pub max_input_tokens: Option<u32>,
    pub max_output_tokens: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChatReply {
    /// The exact prompt, after truncation.
    pub model_input: String,
    /// The best candidate's text.
    pub model_output: String,
    /// What the reward model read for the best candidate.
    pub reward_input: Option<String>,
    /// Best first.
    pub candidates: Vec<Candidate>,
    #[serde(default)]
    pub dropped: Dropped,
    /// Whether the best candidate ran out of tokens before it ended.
    #[serde(default)]
    pub hit_limit: bool,
}

/// One part of a reply that is streamed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChatUpdate {
    /// More of the only candidate. With several, the best is not known until the end.
    Text(String),
    Reply(ChatReply),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub text: String,
    pub score: f32,
}

/// OpenAI's code for a request that the model cannot read whole. Clients shorten the chat on it.
pub const CONTEXT_LENGTH_EXCEEDED: &str = "context_length_exceeded";

#[cfg(test)]
mod tests {
    use super::*;

    fn chat(senders: &[&str]) -> ChatRequest {
        let chat_history = senders.iter().map(|sender| Message::new(sender, "Hi")).collect();
        ChatRequest { user_name: "Émile".to_owned(), chat_history, ..ChatRequest::default() }
    }

    #[test]
    fn the_user_is_known_however_the_sender_is_typed() {
        let chat =
            chat(&["user", "User", " USER ", "Human", "Émile", "émile", "Bot", "assistant", "Ada"]);
        let from_user = chat.chat_history.iter().map(|message| chat.is_from_user(message));
        assert_eq!(Vec::from_iter(from_user), [[true; 6].as_slice(), &[false; 3]].concat());
    }

    #[test]
    fn a_bot_whose_name_is_a_role_is_still_the_bot() {
        let chat = ChatRequest { bot_name: "Human".to_owned(), ..chat(&["Human"]) };
        assert!(!chat.is_from_user(&chat.chat_history[0]));
    }

    #[test]
    fn senders_keep_their_names_only_among_several_characters() {
        let group = chat(&["Ada", "user", "Bo", "assistant"]);
        assert_eq!(Vec::from_iter(group.speakers()), [Some("Ada"), None, Some("Bo"), None]);
        assert!(chat(&["Ada", "user", "ada", "bot"]).speakers().all(|name| name.is_none()));
    }
}
