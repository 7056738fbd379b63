//! Specs as people write them: in a file, or as `key=value` changes.

use std::path::Path;

use serde_json::Value;

use super::Draft;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive, serialize_all = "UPPERCASE")]
pub enum Format {
    Json,
    #[strum(to_string = "YAML", serialize = "yml")]
    Yaml,
    Toml,
}

impl Format {
    /// By the file's extension.
    pub fn of(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("it is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
    Encoding,
    #[error("it is not a spec in {format}: {detail}")]
    Malformed { format: Format, detail: String },
    #[error("a spec has no field {key:?}; the fields there are {known}")]
    UnknownKey { key: String, known: String },
    #[error("{key} cannot be {value:?}: {detail}")]
    BadValue { key: String, value: String, detail: String },
}

impl Draft {
    pub fn read(bytes: &[u8], format: Format) -> Result<Self, FileError> {
        // A byte order mark overrides UTF-8 here, as PowerShell and Notepad need.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed || text.contains('\0') {
            return Err(FileError::Encoding);
        }
        match format {
            Format::Json => from_json(&text),
            Format::Yaml => serde_saphyr::from_str(&text).map_err(|error| error.to_string()),
            Format::Toml => toml::from_str(&text).map_err(|error| error.to_string()),
        }
        .map_err(|detail| FileError::Malformed { format, detail })
    }

    /// Sets a field by its dotted path; generation parameters also go by their bare names.
    ///
    /// The value is JSON where that fits the field, and plain text otherwise.
    pub fn set(&self, key: &str, value: &str) -> Result<Self, FileError> {
        let bad_value = |error: serde_json::Error| FileError::BadValue {
            key: key.to_owned(),
            value: value.to_owned(),
            detail: error.to_string(),
        };
        let tree = serde_json::to_value(self).map_err(bad_value)?;
        let pointer = ["/", "/generation_params/"]
            .map(|parent| format!("{parent}{}", key.replace('.', "/")))
            .into_iter()
            .find(|pointer| tree.pointer(pointer).is_some())
            .ok_or_else(|| unknown_key(&tree, key))?;
        let with = |value: Value| {
            let mut tree = tree.clone();
            if let Some(field) = tree.pointer_mut(&pointer) {
                *field = value;
            }
            serde_json::from_value(tree)
        };
        let as_text = || with(Value::String(value.to_owned()));
        match serde_json::from_str(value) {
            Ok(json) => with(json).or_else(|error| as_text().map_err(|_| error)),
            Err(_) => as_text(),
        }
        .map_err(bad_value)
    }
}

fn from_json(text: &str) -> Result<Draft, String> {
    let mut json = serde_json::Deserializer::from_str(text);
    let draft = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string())?;
    json.end().map_err(|error| error.to_string())?;
    Ok(draft)
}

fn unknown_key(tree: &Value, key: &str) -> FileError {
    let parent = key.split_once('.').and_then(|(parent, _)| tree[parent].as_object());
    let fields = parent.or(tree.as_object()).into_iter().flat_map(|fields| fields.keys());
    FileError::UnknownKey {
        key: key.to_owned(),
        known: fields.cloned().collect::<Vec<_>>().join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str = r#"{"model_repo": "a/b", "generation_params": {"best_of": 8.0, "temperature": 1, "stopping_words": ["\n"]}}"#;

    fn expected() -> Draft {
        let mut draft = Draft { model_repo: "a/b".to_owned(), ..Draft::default() };
        draft.generation_params.best_of = 8;
        draft
    }

    #[test]
    fn the_three_formats_agree() {
        let yaml = "model_repo: a/b\r\ngeneration_params:\r\n  best_of: 8\r\n  temperature: 1\r\n";
        let toml = "model_repo = 'a/b'\n[generation_params]\nbest_of = 8\ntemperature = 1\n";
        for (text, format) in [(JSON, Format::Json), (yaml, Format::Yaml), (toml, Format::Toml)] {
            assert_eq!(Draft::read(text.as_bytes(), format), Ok(expected()), "{format}");
        }
    }

    #[test]
    fn files_saved_on_windows_are_read() {
        let marked = format!("\u{feff}{JSON}");
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Draft::read(marked.as_bytes(), Format::Json), Ok(expected()));
        assert_eq!(Draft::read(&utf16, Format::Json), Ok(expected()));
        assert_eq!(Draft::read(b"model_name: caf\xe9", Format::Yaml), Err(FileError::Encoding));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, named) in [
            (
                r#"{"generation_params": {"temprature": 1}}"#,
                "`temprature`, expected one of `temperature`",
            ),
            (
                r#"{"generation_params": {"top_k": -1}}"#,
                "generation_params.top_k: -1 is out of range",
            ),
            (r#"{"model_repo": "a", "model_repo": "b"}"#, "duplicate field `model_repo`"),
            (r#"{"model_repo": "a"} {"model_repo": "b"}"#, "trailing characters"),
        ] {
            let error = Draft::read(text.as_bytes(), Format::Json).unwrap_err().to_string();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn a_change_takes_the_type_of_its_field() {
        let base = expected();
        assert_eq!(
            base.set("generation_params.best_of", "2").unwrap().generation_params.best_of,
            2
        );
        assert_eq!(
            base.set("stopping_words", r#"["."]"#).unwrap().generation_params.stopping_words,
            ["."]
        );
        assert_eq!(base.set("model_name", "2024").unwrap().model_name.as_deref(), Some("2024"));
        assert_eq!(
            base.set("formatter.response_template", "{bot_name}")
                .unwrap()
                .formatter
                .response_template,
            "{bot_name}"
        );
        assert!(matches!(base.set("best_of", "many"), Err(FileError::BadValue { .. })));
        assert!(
            matches!(base.set("formatter.bot", "x"), Err(FileError::UnknownKey { known, .. }) if known.contains("bot_template"))
        );
    }
}
