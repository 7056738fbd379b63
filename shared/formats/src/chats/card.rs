//! Character cards: V2 and V3, and the flat V1 before them, as JSON or inside a PNG.

use std::io::Cursor;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tiltyard_domain::{
    arena::conversations::{Conversation, with_other_truths},
    chat::{ChatRequest, Message},
    text::excerpt,
};

use super::CHAT_MAX_BYTES;
use crate::text::{self, NotText};

/// With the longest chat, that is still within one message of NATS.
const TEXT_MAX_BYTES: usize = CHAT_MAX_BYTES / 2;
const PNG_SIGNATURE: &[u8] = b"\x89PNG";
/// The text chunks that hold a card. A V3 picture has both, and the second is for older programs.
const KEYWORDS: [&str; 2] = ["ccv3", "chara"];
/// Cards speak of `{{user}}` in the third person, so "You" would not read as a name.
const DEFAULT_USER: &str = "User";
/// First messages that suit any character, one a line.
const OPENERS: &str = include_str!("../../../../examples/openers.txt");

#[derive(Debug, thiserror::Error)]
pub enum CardError {
    #[error("the picture cannot be read ({0}); download the card again")]
    Picture(#[from] png::DecodingError),
    #[error(
        "the picture has no card in it, which editing or sending a picture can remove; use the original PNG, or the card as JSON"
    )]
    NoCard,
    #[error("its base64 is damaged; download the card again, or use it as JSON")]
    Damaged(#[from] base64::DecodeError),
    #[error("it is neither a PNG nor text; export the card as PNG or JSON")]
    Encoding(#[from] NotText),
    #[error("it is not a character card ({0}); export the card as PNG or JSON")]
    Malformed(String),
    #[error("its text has more than {TEXT_MAX_BYTES} bytes; shorten it")]
    TooLong,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    name: String,
    /// What `{{char}}` stands for, in place of the name.
    nickname: String,
    system_prompt: String,
    description: String,
    personality: String,
    scenario: String,
    post_history_instructions: String,
    mes_example: String,
    first_mes: String,
    alternate_greetings: Vec<String>,
    character_book: Lorebook,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Lorebook {
    entries: Vec<Lore>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Lore {
    content: String,
    keys: Vec<String>,
    constant: bool,
    enabled: Option<bool>,
}

impl Card {
    /// The content decides whether it is a PNG.
    pub fn read(bytes: &[u8]) -> Result<Self, CardError> {
        let embedded = bytes.starts_with(PNG_SIGNATURE).then(|| in_picture(bytes)).transpose()?;
        let json = serde_json::from_str(&text::decode(embedded.as_deref().unwrap_or(bytes))?);
        Self::from_json(json.map_err(|error| CardError::Malformed(error.to_string()))?)
    }

    /// As a request has it: the card itself, or its file in base64.
    pub fn from_field(field: Value) -> Result<Self, CardError> {
        match field {
            Value::String(file) => Self::read(&BASE64_STANDARD.decode(file)?),
            card => Self::from_json(card),
        }
    }

    fn from_json(mut card: Value) -> Result<Self, CardError> {
        if card["data"].is_object() {
            card = card["data"].take();
        }
        without_nulls(&mut card);
        let card: Self = serde_path_to_error::deserialize(card)
            .map_err(|error| CardError::Malformed(excerpt(&error.to_string())))?;
        let texts = [&card.description, &card.personality, &card.first_mes, &card.system_prompt];
        if card.name.trim().is_empty() || texts.iter().all(|text| text.trim().is_empty()) {
            let missing = "it needs a name, and a description or a first_mes";
            return Err(CardError::Malformed(missing.to_owned()));
        }
        let size = card.memory(|_| true).len() + card.mes_example.len();
        if size + card.greetings().map(str::len).max().unwrap_or(0) > TEXT_MAX_BYTES {
            return Err(CardError::TooLong);
        }
        Ok(card)
    }

    /// A card that casts alike, and that is easier to show and to edit: its description has all
    /// that comes before the lore, and the names are filled in where a person reads them.
    pub fn flattened(&self) -> Self {
        let start = Self {
            character_book: Lorebook::default(),
            post_history_instructions: String::new(),
            ..self.clone()
        };
        let chat = start.cast(ChatRequest::default(), 0);
        Self {
            name: chat.bot_name,
            description: chat.memory,
            mes_example: chat.prompt,
            first_mes: chat.chat_history.into_iter().map(|greeting| greeting.message).collect(),
            alternate_greetings: self.greetings().skip(1).map(str::to_owned).collect(),
            character_book: self.character_book.clone(),
            post_history_instructions: self.post_history_instructions.clone(),
            ..Self::default()
        }
    }

    /// The same chats, with this character in place of their own. Its greetings take turns.
    pub fn cast_all(&self, chats: Vec<Conversation>) -> Vec<Conversation> {
        let cast = chats.into_iter().enumerate().map(|(number, conversation)| {
            let chat = self.cast(conversation.chat, number);
            let truth = conversation.truth.map(|truth| with_names(&truth, &chat));
            Conversation { chat, truth, other_truths: Vec::new() }
        });
        with_other_truths(cast.collect())
    }

    /// Chats for a card that comes with none.
    pub fn openings(&self) -> Vec<Conversation> {
        let opening = |line| {
            let chat_history = vec![Message::new(Message::USER, line)];
            let chat = ChatRequest { chat_history, ..ChatRequest::default() };
            Conversation { chat, truth: None, other_truths: Vec::new() }
        };
        self.cast_all(OPENERS.lines().map(opening).collect())
    }

    /// Unless the bot opens the chat already, it gets the greeting of that number, going round them.
    pub fn cast(&self, given: ChatRequest, number: usize) -> ChatRequest {
        let name = if self.nickname.trim().is_empty() { &self.name } else { &self.nickname };
        let is_unnamed = given.user_name == ChatRequest::default().user_name;
        let mut chat = ChatRequest {
            bot_name: name.trim().to_owned(),
            user_name: if is_unnamed { DEFAULT_USER } else { &given.user_name }.to_owned(),
            seed: given.seed,
            ..ChatRequest::default()
        };
        let is_greeted = given.chat_history.first().is_some_and(|turn| !given.is_from_user(turn));
        let greeting = self.greetings().nth(number % self.greetings().count().max(1));
        let turns =
            given.chat_history.iter().map(|turn| (given.is_from_user(turn), &*turn.message));
        let turns = greeting.filter(|_| !is_greeted).map(|it| (false, it)).into_iter().chain(turns);
        chat.chat_history = Vec::from_iter(turns.map(|(from_user, text)| {
            let sender = if from_user { Message::USER } else { Message::ASSISTANT };
            Message::new(sender, &with_names(text, &chat))
        }));

        let said =
            String::from_iter(chat.chat_history.iter().map(|it| it.message.to_lowercase() + "\n"));
        let is_mentioned =
            |key: &str| !key.trim().is_empty() && said.contains(&key.trim().to_lowercase());
        chat.memory = with_names(&self.memory(is_mentioned), &chat);
        chat.prompt = with_names(replace(&self.mes_example, "<start>", "").trim(), &chat);
        chat
    }

    fn greetings(&self) -> impl Iterator<Item = &str> {
        let all = [&self.first_mes].into_iter().chain(&self.alternate_greetings);
        all.map(|greeting| greeting.trim()).filter(|greeting| !greeting.is_empty())
    }

    /// With the lore that is constant, or has a key that `is_mentioned`.
    fn memory(&self, is_mentioned: impl Fn(&str) -> bool) -> String {
        let titled = |title: &str, text: &str| match text.trim() {
            "" => String::new(),
            text => format!("{title}: {text}"),
        };
        let personality = titled("{{char}}'s personality", &self.personality);
        let scenario = titled("Scenario", &self.scenario);
        let applies = |lore: &&Lore| {
            lore.enabled != Some(false)
                && (lore.constant || lore.keys.iter().any(|key| is_mentioned(key)))
        };
        let lore = self.character_book.entries.iter().filter(applies).map(|lore| &lore.content);
        let parts = [&self.system_prompt, &self.description, &personality, &scenario];
        let parts = parts.into_iter().chain(lore).chain([&self.post_history_instructions]);
        // That stands for the app's own system prompt, and here there is none.
        let parts = Vec::from_iter(parts.map(|part| replace(part, "{{original}}", "")));
        Vec::from_iter(parts.iter().map(|it| it.trim()).filter(|it| !it.is_empty())).join("\n\n")
    }
}

fn in_picture(bytes: &[u8]) -> Result<Vec<u8>, CardError> {
    let mut picture = png::Decoder::new(Cursor::new(bytes)).read_info()?;
    // Most programs write the card after the pixels.
    picture.finish()?;
    let chunks = &picture.info().uncompressed_latin1_text;
    let named = |keyword| chunks.iter().find(|chunk| chunk.keyword.eq_ignore_ascii_case(keyword));
    let chunk = KEYWORDS.into_iter().find_map(named).ok_or(CardError::NoCard)?;
    Ok(BASE64_STANDARD.decode(chunk.text.trim())?)
}

/// Editors write null for what was left empty.
fn without_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(without_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(without_nulls),
        _ => {}
    }
}

fn with_names(text: &str, chat: &ChatRequest) -> String {
    let (bot, user) = (&chat.bot_name, &chat.user_name);
    let names =
        [("{{char}}", bot), ("<bot>", bot), ("<char>", bot), ("{{user}}", user), ("<user>", user)];
    names.iter().fold(text.replace("\r\n", "\n"), |text, (mark, name)| replace(&text, mark, name))
}

/// `mark` is in lower case, and is found in any.
fn replace(text: &str, mark: &str, with: &str) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for (at, _) in text.to_ascii_lowercase().match_indices(mark) {
        replaced.extend([&text[copied..at], with]);
        copied = at + mark.len();
    }
    replaced + &text[copied..]
}
