//! A formatter's five templates, parsed.

use super::{
    Content, Text,
    template::{Names, Template, jinja_string},
};
use crate::{chat::ChatRequest, spec::Problems};

/// Each template's field, and the placeholder of its content.
const FIELDS: [(&str, Option<&str>); 5] = [
    ("memory_template", Some("memory")),
    ("prompt_template", Some("prompt")),
    ("bot_template", Some("message")),
    ("user_template", Some("message")),
    ("response_template", None),
];

/// In the order of `FIELDS`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Layout([Template; 5]);

impl Layout {
    pub(super) fn parse(texts: [&str; 5], prefix: &str, problems: &mut Problems) -> Option<Self> {
        let parsed = FIELDS.into_iter().zip(texts).filter_map(|((field, content), text)| {
            problems.note(&format!("{prefix}{field}"), Template::parse(text, content))
        });
        parsed.collect::<Vec<_>>().try_into().ok().map(Self)
    }

    /// `None` as soon as it outgrows `max_bytes`.
    pub(super) fn render(
        &self,
        names: Names<'_>,
        content: Content<'_>,
        max_bytes: usize,
    ) -> Option<Text> {
        let [memory, prompt, bot, user, response] = &self.0;
        let turns = content.turns.iter().map(|turn| match (turn.from_user, turn.name) {
            (true, name) => (user, Names { user: name.unwrap_or(names.user), ..names }, turn.text),
            (false, name) => (bot, Names { bot: name.unwrap_or(names.bot), ..names }, turn.text),
        });
        let last = content.reply.map_or((response, names, ""), |reply| (bot, names, reply));
        let mut text = Text::default();
        for (template, names, content) in
            [(memory, names, content.memory), (prompt, names, content.prompt)]
                .into_iter()
                .chain(turns)
                .chain([last])
        {
            template.fill(names, content, &mut text, max_bytes)?;
        }
        Some(text)
    }

    pub(super) fn render_memory(
        &self,
        names: Names<'_>,
        memory: &str,
        max_bytes: usize,
    ) -> Option<Text> {
        let mut text = Text::default();
        self.0[0].fill(names, memory, &mut text, max_bytes)?;
        Some(text)
    }

    /// As a chat template, which reads messages as our OpenAI route does.
    pub(super) fn to_jinja(&self, begin_token: Option<&str>) -> String {
        let ChatRequest { bot_name, user_name, .. } = ChatRequest::default();
        let constants = [
            ("default_bot", &*bot_name),
            ("default_user", &user_name),
            ("begin_token", begin_token.unwrap_or_default()),
        ]
        .map(|(name, text)| format!("{{%- set {name} = {} -%}}\n", jinja_string(text)));
        let macros =
            FIELDS.iter().zip(&self.0).map(|((name, _), template)| template.to_jinja(name));
        String::from_iter(constants.into_iter().chain(macros)) + include_str!("layout.jinja")
    }

    pub(super) fn has_one_line_turns(&self) -> bool {
        let [_, _, bot, ..] = &self.0;
        bot.is_one_line()
    }

    pub(super) fn markup(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(Template::markup)
    }

    pub(super) fn unused_content(&self) -> impl Iterator<Item = String> {
        FIELDS.into_iter().zip(&self.0).filter_map(|((field, content), template)| {
            let content = content.filter(|_| !template.has_content())?;
            Some(format!("{field} has no {{{content}}}, so the model never reads that text"))
        })
    }

    pub(super) fn slips(&self) -> impl Iterator<Item = String> {
        let [.., bot, user, response] = &self.0;
        let unseparated =
            [("bot_template", bot, [user, user]), ("user_template", user, [bot, response])]
                .into_iter()
                .filter(|(_, turn, next)| {
                    turn.ends_bare() && next.iter().any(|next| next.starts_bare())
                })
                .map(|(field, ..)| {
                    format!(
                        "{field} has no separator, so turns run together; end it with a line break"
                    )
                });
        let escaped = (FIELDS.into_iter().zip(&self.0))
            .filter(|(_, template)| template.markup().any(|markup| markup.contains("\\n")))
            .map(|((field, _), _)| {
                format!("{field} has a backslash and an n, not a line break; use double quotes")
            });
        unseparated.chain(escaped)
    }
}
