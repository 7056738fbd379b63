//! From the bytes of a spec file to a tree of values.

mod literal;
mod record;
mod yaml;

use std::path::Path;

use serde_json::Value;

pub(super) use self::literal::parse as parse_literal;
use tiltyard_domain::{
    spec::{Problems, redact},
    text::excerpt,
};

/// Far more than a record with its whole log, and far less than weights named by mistake.
pub const SPEC_MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive, serialize_all = "UPPERCASE")]
pub enum Format {
    /// Also with comments and trailing commas, or as Python prints a dict.
    #[strum(to_string = "JSON", serialize = "jsonc")]
    Json,
    #[strum(to_string = "YAML", serialize = "yml")]
    Yaml,
    Toml,
    /// The text of a submission's page, or of `tiltyard status`.
    #[strum(to_string = "a submission's record", serialize = "txt")]
    Record,
}

impl Format {
    /// By the file's extension.
    pub fn of(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }

    /// Going by how a text starts, since names of files are often wrong.
    fn of_text(text: &str) -> Option<Self> {
        let mut lines = text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'))?;
        let is_table =
            first.strip_prefix('[').is_some_and(|name| name.starts_with(char::is_alphabetic));
        Some(if first.starts_with(['{', '[', '/']) && !is_table {
            Self::Json
        } else if record::is_one(text) {
            Self::Record
        } else if is_table || first.split(':').next().is_some_and(|key| key.contains('=')) {
            Self::Toml
        } else {
            Self::Yaml
        })
    }
}

/// No message quotes the file's lines, since one of them may hold a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error(
        "it has more than {SPEC_MAX_BYTES} bytes, so it is not a spec; for a model, give its folder"
    )]
    TooLarge,
    #[error("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
    Encoding,
    #[error("it is empty; a spec needs at least model_repo")]
    Empty,
    #[error("it cannot be read as {format}: {detail}")]
    Malformed { format: Format, detail: String },
    #[error(transparent)]
    Invalid(#[from] Problems),
}

pub(super) fn parse(bytes: &[u8], named: Option<Format>) -> Result<Value, FileError> {
    if bytes.len() > SPEC_MAX_BYTES {
        return Err(FileError::TooLarge);
    }
    let text = crate::text::decode(bytes).map_err(|_| FileError::Encoding)?;
    // A template of several lines must not depend on the system that saved it.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let text = without_code_fence(&text);
    let format = Format::of_text(text).ok_or(FileError::Empty)?;
    match format {
        // YAML can start with a brace too.
        Format::Json if named == Some(Format::Yaml) => {
            literal::parse(text).or_else(|error| yaml::parse(text).map_err(|_| error))
        }
        Format::Json => literal::parse(text),
        Format::Yaml => yaml::parse(&record::with_dicts_as_json(text)),
        Format::Toml => from_toml(text),
        Format::Record => record::parse(text),
    }
    .map_err(|detail| FileError::Malformed { format, detail: note_no_break_space(text, &detail) })
    .map_err(|error| if text.contains("endpoint") { error.without_quotations() } else { error })
}

impl FileError {
    /// A parser may quote the word that it stumbled on, and an endpoint's key can be any word.
    pub(super) fn without_quotations(self) -> Self {
        let Self::Malformed { format, detail } = self else { return self };
        let line = detail.split_once("at line ").and_then(|(_, rest)| rest.split(',').next());
        let detail = match line.and_then(|number| number.parse::<u32>().ok()) {
            Some(line) => format!("check the quotes and the indentation at line {line}"),
            None => "check its quotes and its indentation".to_owned(),
        };
        Self::Malformed { format, detail }
    }
}

/// A spec that was copied from a chat or a README. Its lines keep their numbers.
fn without_code_fence(text: &str) -> &str {
    let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |inside| inside.trim_start_matches(|c| c != '\n'))
}

/// Web pages have these where a space was typed. They may be meant in a value, so they stay.
fn note_no_break_space(text: &str, detail: &str) -> String {
    let note = |at| located(text, at, "; also check the no-break space");
    excerpt(&redact(detail)) + &text.find('\u{a0}').map(note).unwrap_or_default()
}

fn from_toml(text: &str) -> Result<Value, String> {
    let table = text.parse().map_err(|error: toml::de::Error| {
        let at = error.span().map_or(text.len(), |span| span.start);
        located(text, at, error.message())
    })?;
    Ok(toml_to_json(toml::Value::Table(table)))
}

/// Serde would turn `nan` into null, and so into a default.
fn toml_to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(number) => number.to_string().into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(list) => list.into_iter().map(toml_to_json).collect(),
        toml::Value::Table(table) => {
            table.into_iter().map(|(key, value)| (key, toml_to_json(value))).collect()
        }
    }
}

fn located(text: &str, at: usize, message: &str) -> String {
    let before = &text[..text.floor_char_boundary(at)];
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!("{message} at line {}, column {column}", before.matches('\n').count() + 1)
}
