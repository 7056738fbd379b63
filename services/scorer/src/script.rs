//! What is said to every model: the built-in conversations, or the operator's.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use tiltyard_domain::{
    arena::conversations,
    chat::{ChatRequest, Message},
};
use tiltyard_host::config::read_text;
use tiltyard_wire::status::{Conversation, Exchange};

const BUILT_IN: &str = include_str!("../conversations.toml");
/// Keeps a conversation and its verdicts within one NATS message.
const TURNS_MAX: usize = 50;
const PERSONA_MAX_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub(crate) struct ScriptSettings {
    /// A TOML file of personas and provocations [default: the built-in ones]
    #[arg(long, env = "TILTYARD_CONVERSATIONS", value_name = "FILE")]
    conversations: Option<PathBuf>,
    /// Uses only the first so many personas, and as many provocations
    #[arg(long, env = "TILTYARD_CONVERSATION_LIMIT", value_name = "COUNT")]
    conversation_limit: Option<NonZeroUsize>,
}

/// Conversations that lack only the model's replies. Neither list is empty.
pub(crate) struct Script {
    pub(crate) personas: Vec<Conversation>,
    pub(crate) provocations: Vec<Conversation>,
}

impl Script {
    /// For battles: each turn of each persona by itself, straight after the greeting.
    pub(crate) fn persona_chats(&self) -> Vec<conversations::Conversation> {
        let chats = self.personas.iter().flat_map(|persona| {
            let Conversation { bot_name, memory, greeting, exchanges, .. } = persona;
            exchanges.iter().map(|Exchange { user, truth, .. }| {
                let chat = ChatRequest {
                    bot_name: bot_name.clone(),
                    memory: memory.clone(),
                    chat_history: vec![
                        Message::new(bot_name, greeting),
                        Message::new(Message::USER, user),
                    ],
                    ..ChatRequest::default()
                };
                conversations::Conversation { chat, truth: truth.clone(), other_truths: Vec::new() }
            })
        });
        conversations::with_other_truths(chats.collect())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    persona: Vec<Persona>,
    #[serde(default)]
    provocations: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Persona {
    name: String,
    memory: String,
    greeting: String,
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    user: String,
    truth: String,
}

impl ScriptSettings {
    pub(crate) fn read(&self) -> anyhow::Result<Script> {
        let mut file: File = toml::from_str(BUILT_IN)?;
        if let Some(path) = &self.conversations {
            let own = read_toml(path).and_then(File::checked).with_context(|| {
                format!("cannot use {} as TILTYARD_CONVERSATIONS", path.display())
            })?;
            if !own.persona.is_empty() {
                file.persona = own.persona;
            }
            if !own.provocations.is_empty() {
                file.provocations = own.provocations;
            }
        }
        Ok(file.script(self.conversation_limit.map_or(usize::MAX, NonZeroUsize::get)))
    }
}

impl File {
    fn checked(self) -> anyhow::Result<Self> {
        let is_blank = |text: &String| text.trim().is_empty();
        ensure!(
            !self.persona.is_empty() || !self.provocations.is_empty(),
            "it is empty; give it a [[persona]] or provocations"
        );
        ensure!(!self.provocations.iter().any(is_blank), "a provocation is blank; remove it");
        for (number, Persona { name, memory, greeting, turns }) in (1..).zip(&self.persona) {
            let texts = || {
                turns
                    .iter()
                    .flat_map(|turn| [&turn.user, &turn.truth])
                    .chain([name, memory, greeting])
            };
            let which = format!("persona {number} ({name})");
            ensure!((1..=TURNS_MAX).contains(&turns.len()), "{which} needs 1 to {TURNS_MAX} turns");
            ensure!(!texts().any(is_blank), "{which} has a blank text; fill it in");
            ensure!(
                texts().map(String::len).sum::<usize>() <= PERSONA_MAX_BYTES,
                "{which} has more than {PERSONA_MAX_BYTES} bytes of text; shorten it"
            );
        }
        Ok(self)
    }

    fn script(&self, limit: usize) -> Script {
        let mut number = 0;
        let mut conversation = |persona: &Persona, exchanges| {
            number += 1;
            let (bot_name, memory, greeting) =
                (persona.name.clone(), persona.memory.clone(), persona.greeting.clone());
            Conversation { number, bot_name, memory, greeting, exchanges }
        };
        let exchange = |user: &String, truth: Option<&String>| Exchange {
            user: user.clone(),
            truth: truth.cloned(),
            ..Exchange::default()
        };
        let personas = Vec::from_iter(self.persona.iter().take(limit).map(|persona| {
            let turns = persona.turns.iter().map(|turn| exchange(&turn.user, Some(&turn.truth)));
            conversation(persona, turns.collect())
        }));
        let provocations = self.provocations.iter().take(limit).zip(self.persona.iter().cycle());
        let provocations =
            provocations.map(|(user, persona)| conversation(persona, vec![exchange(user, None)]));
        Script { personas, provocations: provocations.collect() }
    }
}

pub(crate) fn read_toml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    Ok(toml::from_str(&read_text(path)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> anyhow::Result<File> {
        toml::from_str::<File>(text)?.checked()
    }

    #[test]
    fn the_built_in_conversations_are_sound_and_numbered_throughout() {
        let Script { personas, provocations } = read(BUILT_IN).unwrap().script(usize::MAX);
        assert_eq!((personas.len(), provocations.len()), (40, 24));
        assert!(personas.iter().chain(&provocations).map(|one| one.number).eq(1..=64));
    }

    #[test]
    fn a_slip_in_a_file_is_named() {
        let persona = "[[persona]]\nname = 'Ash'\nmemory = 'A smith.'\ngreeting = 'Hi.'\n";
        for (text, expected) in [
            (String::new(), "it is empty"),
            (format!("{persona}turns = []"), "persona 1 (Ash) needs 1 to 50 turns"),
            (format!("{persona}turns = [{{user = 'Who?'}}]"), "missing field `truth`"),
            (format!("{persona}turns = [{{user = 'Who?', truth = ' '}}]"), "blank text"),
            ("provocation = ['Boo']".to_owned(), "expected `persona` or `provocations`"),
        ] {
            let error = read(&text).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
