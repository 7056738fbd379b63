//! Turns a conversation into the text that a model reads.

mod template;
mod truncate;

use serde::{Deserialize, Serialize};

use self::template::{Names, Template};
pub use self::truncate::WindowTooSmall;
use crate::{chat::ChatRequest, spec::Problems};

/// A formatter as it is written in a spec. The default is Pygmalion's format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Templates {
    pub memory_template: String,
    pub prompt_template: String,
    pub bot_template: String,
    pub user_template: String,
    pub response_template: String,
    /// Whether old messages are dropped whole, rather than cut.
    pub truncate_by_message: bool,
}

impl Default for Templates {
    fn default() -> Self {
        Self {
            memory_template: "{bot_name}'s Persona: {memory}\n####\n".to_owned(),
            prompt_template: "{prompt}\n<START>\n".to_owned(),
            bot_template: "{bot_name}: {message}\n".to_owned(),
            user_template: "{user_name}: {message}\n".to_owned(),
            response_template: "{bot_name}:".to_owned(),
            truncate_by_message: false,
        }
    }
}

/// Templates that have been parsed, and so always render.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Formatter {
    source: Templates,
    memory: Template,
    prompt: Template,
    bot: Template,
    user: Template,
    response: Template,
}

impl Formatter {
    /// On `None`, the reasons are in `problems`, with `prefix` before each template's name.
    pub fn parse(source: &Templates, prefix: &str, problems: &mut Problems) -> Option<Self> {
        let mut parse = |field: &str, text: &str, content| {
            problems.note(&format!("{prefix}{field}"), Template::parse(text, content))
        };
        let memory = parse("memory_template", &source.memory_template, Some("memory"));
        let prompt = parse("prompt_template", &source.prompt_template, Some("prompt"));
        let bot = parse("bot_template", &source.bot_template, Some("message"));
        let user = parse("user_template", &source.user_template, Some("message"));
        let response = parse("response_template", &source.response_template, None);
        Some(Self {
            source: source.clone(),
            memory: memory?,
            prompt: prompt?,
            bot: bot?,
            user: user?,
            response: response?,
        })
    }

    pub fn templates(&self) -> &Templates {
        &self.source
    }

    /// The templates that leave their content out, each with the placeholder that it lacks.
    pub(crate) fn unused_content(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        [
            (&self.memory, "memory_template", "memory"),
            (&self.prompt, "prompt_template", "prompt"),
            (&self.bot, "bot_template", "message"),
            (&self.user, "user_template", "message"),
        ]
        .into_iter()
        .filter(|(template, ..)| !template.has_content())
        .map(|(_, field, placeholder)| (field, placeholder))
    }

    /// Renders `chat` in at most `max_tokens`, as `count_tokens` measures the whole text.
    ///
    /// Content is cut, never markup. Memory keeps at most half the window and loses its end; then
    /// the example prompt loses its start; then the oldest history goes. The latest user turn
    /// stays, and loses its start only if it cannot fit alone.
    pub fn render(
        &self,
        chat: &ChatRequest,
        max_tokens: usize,
        count_tokens: &dyn Fn(&str) -> usize,
    ) -> Result<String, WindowTooSmall> {
        let names = Names { bot: &chat.bot_name, user: &chat.user_name };
        truncate::Window { formatter: self, names, max_tokens, count_tokens }.fill(chat)
    }
}

#[cfg(test)]
mod tests;
