//! The conversations that every model is taken through.

use serde::Deserialize;
use tiltyard_domain::chat::{ChatRequest, Message};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Persona {
    pub(crate) name: String,
    memory: String,
    greeting: String,
    /// Written to follow any reply.
    pub(crate) user_says: Vec<String>,
}

impl Persona {
    pub(crate) fn opening(&self) -> ChatRequest {
        ChatRequest {
            bot_name: self.name.clone(),
            memory: self.memory.clone(),
            chat_history: vec![Message::new(&self.name, &self.greeting)],
            ..ChatRequest::default()
        }
    }
}

pub(crate) fn built_in() -> Result<Vec<Persona>, toml::de::Error> {
    #[derive(Deserialize)]
    struct File {
        persona: Vec<Persona>,
    }
    toml::from_str::<File>(include_str!("../personas.toml")).map(|file| file.persona)
}
