//! Turns a conversation into the text that a model reads.

mod chat_template;

mod layout;
mod preset;
mod template;
mod text;
mod truncate;

use serde::Serialize;

pub use self::{
    chat_template::{ChatTemplate, TemplateError},
    text::Text,
    truncate::{Dropped, Rendered},
};
use self::{
    layout::Layout,
    preset::Preset,
    template::Names,
    truncate::{Renderer, Window},
};
use crate::{chat::ChatRequest, spec::Problems};

/// The names that [`Templates::preset`] takes, the default first.
pub const PRESETS: &[&str] = <Preset as strum::VariantNames>::VARIANTS;

/// A formatter as it is written in a spec. What is left out comes from the preset.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Templates {
    /// Pygmalion's format if there is none.
    pub preset: Option<String>,
    pub memory_template: Option<String>,
    pub prompt_template: Option<String>,
    pub bot_template: Option<String>,
    pub user_template: Option<String>,
    pub response_template: Option<String>,
    /// Whether old messages are dropped whole, rather than cut.
    pub truncate_by_message: Option<bool>,
}

impl Templates {
    fn texts(&self) -> [Option<&str>; 5] {
        [
            &self.memory_template,
            &self.prompt_template,
            &self.bot_template,
            &self.user_template,
            &self.response_template,
        ]
        .map(Option::as_deref)
    }
}

/// Templates that have been parsed, or the decision to use the model's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Formatter {
    source: Templates,
    /// `None` for the model's chat template.
    layout: Option<Layout>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RenderError {
    #[error("the templates and names alone need more than {max_tokens} tokens; shorten them")]
    WindowTooSmall { max_tokens: usize },
    #[error(transparent)]
    Template(#[from] TemplateError),
}

/// What is left of a conversation.
#[derive(Clone, Copy)]
struct Content<'a> {
    memory: &'a str,
    prompt: &'a str,
    turns: &'a [Turn<'a>],
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    from_user: bool,
    text: &'a str,
}

impl Formatter {
    /// On `None`, the reasons are in `problems`, with `prefix` before each template's name.
    pub fn parse(given: &Templates, prefix: &str, problems: &mut Problems) -> Option<Self> {
        let field = prefix.trim_end_matches('.');
        let named =
            problems.note(field, Preset::named(given.preset.as_deref().unwrap_or_default()));
        let preset = named.unwrap_or_default();
        let truncate_by_message = given.truncate_by_message.or(Some(preset.truncates_by_message()));
        let Some(defaults) = preset.templates() else {
            if given.texts().iter().any(Option::is_some) {
                problems.add(field, "has templates, but chat_template uses none; leave one out");
                return None;
            }
            let preset = Some(preset.to_string());
            let source = Templates { preset, truncate_by_message, ..Templates::default() };
            return Some(Self { source, layout: None });
        };
        let texts = std::array::from_fn(|index| given.texts()[index].unwrap_or(defaults[index]));
        let layout = Layout::parse(texts, prefix, problems).filter(|_| named.is_some())?;
        let [memory_template, prompt_template, bot_template, user_template, response_template] =
            texts.map(|text| Some(text.to_owned()));
        let source = Templates {
            preset: None,
            memory_template,
            prompt_template,
            bot_template,
            user_template,
            response_template,
            truncate_by_message,
        };
        Some(Self { source, layout: Some(layout) })
    }

    /// With the preset written out, so that a later change to it alters no submission.
    pub fn templates(&self) -> &Templates {
        &self.source
    }

    pub fn needs_chat_template(&self) -> bool {
        self.layout.is_none()
    }

    /// The text of the templates, between their placeholders.
    pub fn markup(&self) -> impl Iterator<Item = &str> {
        self.layout.iter().flat_map(Layout::markup)
    }

    /// Warnings about templates that leave their content out.
    pub(crate) fn unused_content(&self, prefix: &str) -> impl Iterator<Item = String> {
        self.layout
            .iter()
            .flat_map(Layout::unused_content)
            .map(move |text| format!("{prefix}{text}"))
    }

    /// Warnings about markup that was probably mistyped.
    pub(crate) fn slips(&self, prefix: &str) -> impl Iterator<Item = String> {
        self.layout.iter().flat_map(Layout::slips).map(move |text| format!("{prefix}{text}"))
    }

    /// Renders `chat` in at most `max_tokens`, as `count_tokens` measures the whole text. `own` is
    /// the model's template, for a formatter that [needs it](Self::needs_chat_template).
    ///
    /// Content is cut, never markup. Memory keeps at most half the window and loses its end; then
    /// the example prompt loses its start; then the oldest history goes. The latest user turn
    /// stays, and loses its start only if it cannot fit alone.
    pub fn render(
        &self,
        chat: &ChatRequest,
        own: Option<&ChatTemplate>,
        max_tokens: usize,
        count_tokens: &dyn Fn(&Text) -> usize,
    ) -> Result<Rendered, RenderError> {
        let renderer = match &self.layout {
            Some(layout) => {
                Renderer::Layout(layout, Names { bot: &chat.bot_name, user: &chat.user_name })
            }
            None => Renderer::Own(own.ok_or(TemplateError::Missing)?),
        };
        let by_message = self.source.truncate_by_message == Some(true);
        Window { renderer, by_message, max_tokens, count_tokens, fault: Default::default() }
            .fill(chat)
    }
}

#[cfg(test)]
mod tests;
