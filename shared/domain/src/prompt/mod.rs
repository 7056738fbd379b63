//! Turns a conversation into the text that a model reads.

mod chat_template;
mod choice;
mod layout;
mod preset;
mod template;
mod text;
mod truncate;

use serde::Serialize;

pub use self::{
    chat_template::{ChatTemplate, SpecialTokens, TemplateError},
    choice::FormatterChoice,
    text::Text,
    truncate::{Overflow, Rendered, Window},
};
use self::{
    layout::Layout,
    preset::Preset,
    template::Names,
    truncate::{Format, Renderer},
};
use crate::{
    chat::{ChatRequest, Message},
    spec::Problems,
};

/// The names that [`Templates::preset`] takes.
pub const PRESETS: &[&str] = <Preset as strum::VariantNames>::VARIANTS;

/// A formatter as it is written in a spec. What is left out comes from the preset.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Templates {
    /// Without one, templates that are left out are Pygmalion's.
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
    /// Clients such as LiteLLM know this error by OpenAI's opening words.
    #[error(
        "this model's maximum context length is {max_tokens} tokens, and the system message and the latest turn need more; shorten them"
    )]
    TooLong { max_tokens: usize },
    #[error(transparent)]
    Template(#[from] TemplateError),
}

/// What is left of a conversation.
#[derive(Clone, Copy)]
struct Content<'a> {
    memory: &'a str,
    prompt: &'a str,
    turns: &'a [Turn<'a>],
    /// A finished reply, which closes the text. Without one, the text asks for a reply.
    reply: Option<&'a str>,
}

#[derive(Clone, Copy)]
struct Turn<'a> {
    from_user: bool,
    /// In place of the chat's name for the bot or the user.
    name: Option<&'a str>,
    text: &'a str,
}

impl Formatter {
    /// Each of [`PRESETS`], with its name.
    pub fn presets() -> impl Iterator<Item = (&'static str, Self)> {
        PRESETS.iter().filter_map(|&name| {
            let named = Templates { preset: Some(name.to_owned()), ..Templates::default() };
            Some((name, Self::parse(&named, "", &mut Problems::default())?))
        })
    }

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

    /// A chat template that writes what [`Self::render`] does, after `begin_token` unless the
    /// templates start with that. `None` if it uses the model's own.
    pub fn to_chat_template(&self, begin_token: Option<&str>) -> Option<String> {
        self.layout.as_ref().map(|layout| layout.to_jinja(begin_token))
    }

    /// Whether a bot's turn is one line, so that a line break starts somebody else's.
    pub fn has_one_line_turns(&self) -> bool {
        self.layout.as_ref().is_some_and(Layout::has_one_line_turns)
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

    /// Renders as much of `chat` as fits `window`, up to where the bot's reply starts. `own` is the
    /// model's template, for a formatter that [needs it](Self::needs_chat_template).
    pub fn render(
        &self,
        chat: &ChatRequest,
        own: Option<&ChatTemplate>,
        window: Window<'_>,
    ) -> Result<Rendered, RenderError> {
        Ok(self.renderer(chat, own)?.fit(chat, None, window)?.into_rendered(chat))
    }

    /// Renders `chat` with each of `replies` as the bot's last turn. It is cut once, to fit beside
    /// the longest, so that the texts start alike.
    pub fn render_answered(
        &self,
        chat: &ChatRequest,
        replies: &[&str],
        own: Option<&ChatTemplate>,
        window: Window<'_>,
    ) -> Result<Vec<Rendered>, RenderError> {
        let renderer = self.renderer(chat, own)?;
        let longest = replies.iter().max_by_key(|reply| (window.count_tokens)(&Text::typed(reply)));
        let fit = renderer.fit(chat, longest.copied(), window)?;
        let dropped = fit.dropped(chat);
        let render = |&reply| {
            let text =
                renderer.render(Content { reply: Some(reply), ..fit.content() }, usize::MAX)?;
            Ok(Rendered { text, dropped })
        };
        replies.iter().map(render).collect()
    }

    /// What stands between the words of a bot's turn and those of the next turn, the user's or the
    /// bot's. A model that writes it has finished its reply.
    pub fn turn_separators(&self, chat: &ChatRequest, own: Option<&ChatTemplate>) -> Vec<Text> {
        const WORDS: [&str; 2] = ["Odile-has-answered", "Bram-goes-on"];
        let Ok(renderer) = self.renderer(chat, own) else { return Vec::new() };
        let separator = |from_user| {
            let turns = [(true, Message::USER), (false, WORDS[0]), (from_user, WORDS[1])]
                .map(|(from_user, text)| Turn { from_user, name: None, text });
            let content = Content { memory: "", prompt: "", turns: &turns, reply: None };
            let text = renderer.render(content, usize::MAX).ok()?;
            Some(text.slice(text.find(WORDS[0])? + WORDS[0].len()..text.rfind(WORDS[1])?))
        };
        // A chat template may join two turns of the bot's, or open the second with its thoughts.
        let next_is_user: &[bool] = if own.is_some() { &[true] } else { &[true, false] };
        next_is_user.iter().copied().filter_map(separator).collect()
    }

    fn renderer<'a>(
        &'a self,
        chat: &'a ChatRequest,
        own: Option<&'a ChatTemplate>,
    ) -> Result<Renderer<'a>, TemplateError> {
        let names = Names { bot: &chat.bot_name, user: &chat.user_name };
        let format = match &self.layout {
            Some(layout) => Format::Layout(layout, names),
            None => Format::Own(own.ok_or(TemplateError::Missing)?),
        };
        Ok(Renderer { format, by_message: self.source.truncate_by_message == Some(true) })
    }
}

#[cfg(test)]
mod tests;
