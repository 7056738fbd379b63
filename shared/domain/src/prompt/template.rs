//! The part of Python's `str.format` that formatters use: `{name}`, `{{` and `}}`.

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
        if pieces.iter().filter(|piece| !matches!(piece, Piece::Text(_))).count() > PLACEHOLDERS_MAX
        {
            return Err(format!("has too many placeholders; use at most {PLACEHOLDERS_MAX}"));
        }
        Ok(Self(pieces))
    }

    pub(super) fn has_content(&self) -> bool {
        self.0.contains(&Piece::Content)
    }

    pub(super) fn fill<'a>(
        &'a self,
        names: Names<'a>,
        content: &'a str,
    ) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(move |piece| match piece {
            Piece::Text(text) => text,
            Piece::BotName => names.bot,
            Piece::UserName => names.user,
            Piece::Content => content,
        })
    }
}

fn placeholder(name: &str, content: Option<&str>) -> Result<Piece, String> {
    match name {
        "bot_name" => Ok(Piece::BotName),
        "user_name" => Ok(Piece::UserName),
        _ if Some(name) == content => Ok(Piece::Content),
        _ => {
            let own = content.map(|content| format!("{{{content}}}, ")).unwrap_or_default();
            Err(format!("{{{name}}} means nothing here; use {own}{{bot_name}} or {{user_name}}"))
        }
    }
}
