//! The part of Python's `str.format` that formatters use: `{name}`, `{{` and `}}`.

use super::Text;
use crate::text::excerpt;

const TEMPLATE_MAX_BYTES: usize = 8192;
/// Bounds how much larger than its request a prompt can grow.
const PLACEHOLDERS_MAX: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Template(Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece {
    Text(String),
    BotName,
    UserName,
    /// The memory, the prompt or the message, according to the template.
    Content,
}

#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub(super) bot: &'a str,
    pub(super) user: &'a str,
}

impl Template {
    pub(super) fn parse(mut text: &str, content: Option<&str>) -> Result<Self, String> {
        if text.len() > TEMPLATE_MAX_BYTES {
            return Err(format!("is too long; use at most {TEMPLATE_MAX_BYTES} bytes"));
        }
        let mut pieces = Vec::new();
        while let Some(brace) = text.find(['{', '}']) {
            let (plain, rest) = text.split_at(brace);
            pieces.push(Piece::Text(plain.to_owned()));
            if rest.starts_with("{{") || rest.starts_with("}}") {
                pieces.push(Piece::Text(rest[..1].to_owned()));
                text = &rest[2..];
            } else {
                let (name, after) = rest
                    .strip_prefix('{')
                    .and_then(|inside| inside.split_once('}'))
                    .ok_or("has an unmatched brace; write {{ or }} for a literal one")?;
                pieces.push(placeholder(name, content)?);
                text = after;
            }
        }
        pieces.push(Piece::Text(text.to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        if pieces.iter().filter(|piece| !matches!(piece, Piece::Text(_))).count() > PLACEHOLDERS_MAX
        {
            return Err(format!("has too many placeholders; use at most {PLACEHOLDERS_MAX}"));
        }
        Ok(Self(pieces))
    }

    /// As a Jinja macro of this name.
    pub(super) fn to_jinja(&self, name: &str) -> String {
        let parts = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => jinja_string(text),
            Piece::BotName => "bot".to_owned(),
            Piece::UserName => "user".to_owned(),
            Piece::Content => "content".to_owned(),
        });
        let body = String::from_iter(parts.map(|part| format!("{{{{- {part} -}}}}")));
        format!("{{%- macro {name}(bot, user, content) -%}}{body}{{%- endmacro -%}}\n")
    }

    pub(super) fn has_content(&self) -> bool {
        self.0.contains(&Piece::Content)
    }

    pub(super) fn markup(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Text(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// Whether it opens with words, which nothing sets off from the text before.
    pub(super) fn starts_bare(&self) -> bool {
        self.0.first().is_some_and(|piece| match piece {
            Piece::Text(text) => text.starts_with(char::is_alphanumeric),
            _ => true,
        })
    }

    /// Whether its only line break comes straight after its content, and ends it.
    pub(super) fn is_one_line(&self) -> bool {
        let breaks: usize = self.markup().map(|text| text.matches('\n').count()).sum();
        breaks == 1
            && matches!(&self.0[..], [.., Piece::Content, Piece::Text(end)] if end.trim_matches([' ', '\r']) == "\n")
    }

    pub(super) fn ends_bare(&self) -> bool {
        self.0.last() == Some(&Piece::Content)
    }

    /// `None` as soon as `text` outgrows `max_bytes`.
    pub(super) fn fill(
        &self,
        names: Names<'_>,
        content: &str,
        text: &mut Text,
        max_bytes: usize,
    ) -> Option<()> {
        for piece in &self.0 {
            match piece {
                Piece::Text(markup) => text.push_markup(markup),
                Piece::BotName => text.push_typed(names.bot),
                Piece::UserName => text.push_typed(names.user),
                Piece::Content => text.push_typed(content),
            }
            if text.len() > max_bytes {
                return None;
            }
        }
        Some(())
    }
}

/// Jinja reads JSON's escapes.
pub(super) fn jinja_string(text: &str) -> String {
    serde_json::json!(text).to_string()
}

fn placeholder(name: &str, content: Option<&str>) -> Result<Piece, String> {
    match name {
        "bot_name" => Ok(Piece::BotName),
        "user_name" => Ok(Piece::UserName),
        _ if Some(name) == content => Ok(Piece::Content),
        _ => {
            let name = excerpt(name);
            let own = content.map(|content| format!("{{{content}}}, ")).unwrap_or_default();
            Err(format!("{{{name}}} means nothing here; use {own}{{bot_name}} or {{user_name}}"))
        }
    }
}
