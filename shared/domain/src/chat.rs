//! One turn of a conversation: what a predictor is asked, and what it answers.

use serde::{Deserialize, Serialize};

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
    /// Chaiverse's clients send `user`; people also write the user's own name.
    pub fn is_from_user(&self, message: &Message) -> bool {
        message.sender == Message::USER
            || (message.sender == self.user_name && message.sender != self.bot_name)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub sender: String,
    pub message: String,
}

impl Message {
    pub const USER: &str = "user";

    pub fn new(sender: &str, message: &str) -> Self {
        Self { sender: sender.to_owned(), message: message.to_owned() }
    }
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub text: String,
    pub score: f32,
}

/// With the value [`BACKGROUND`], it asks a predictor to serve everyone else first.
pub const PRIORITY_HEADER: &str = "tiltyard-priority";
pub const BACKGROUND: &str = "background";
