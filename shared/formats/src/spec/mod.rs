//! A spec as somebody wrote it, read to the end however much is wrong with it.

mod blend;
mod endpoint;
mod file;
mod names;
mod parameters;
mod value;

use serde_json::{Map, Value};

use tiltyard_domain::{
    prompt::Templates,
    spec::{Draft, Problems, Secret, Spec},
    text::excerpt,
};

pub use self::{
    endpoint::{EndpointFileError, read_endpoint},
    file::{FileError, Format, SPEC_MAX_BYTES},
};

/// The field that a problem of the whole spec is filed under.
const WHOLE: &str = "spec";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Written {
    /// A field that could not be read has its default here.
    pub draft: Draft,
    /// For private and gated repositories. It is kept apart from all that is logged.
    pub token: Option<Secret>,
    /// The endpoint's, likewise.
    pub api_key: Option<Secret>,
    /// What was moved, renamed or ignored. [`Spec::warnings`] has the rest.
    pub warnings: Vec<String>,
    /// Unknown names and wrong types. [`Self::resolve`] adds the rest.
    pub problems: Problems,
}

impl Written {
    /// The content decides the format. `named` is what the file's name or media type claims.
    pub fn read(bytes: &[u8], named: Option<Format>) -> Result<Self, FileError> {
        file::parse(bytes, named).map(Self::from_json)
    }

    pub fn from_json(tree: Value) -> Self {
        let mut written = Self::default();
        match value::fields(tree).and_then(blend::refuse_other_kinds) {
            Ok(fields) => written.read_fields(fields),
            Err(message) => written.problems.add(WHOLE, message),
        }
        written
    }

    /// Sets a field by its dotted path; generation parameters also go by their bare names.
    ///
    /// The value is JSON if it is a list, an object, null or quoted, and plain text otherwise.
    pub fn set(&mut self, key: &str, value: &str) {
        let value = match file::parse_literal(value) {
            Ok(Value::Number(_) | Value::Bool(_)) | Err(_) => value.into(),
            Ok(_) if value.starts_with('(') => value.into(),
            Ok(json) => json,
        };
        match key.split_once('.') {
            Some(("generation_params", name)) => self.read_parameter(name, &value),
            Some(("endpoint", name)) => self.read_endpoint_field(name, &value),
            // The templates that are there would otherwise override all of the new preset.
            Some((section @ ("formatter" | "reward_formatter"), "preset")) => {
                self.read_formatter(section, value);
            }
            Some((section @ ("formatter" | "reward_formatter"), name)) => {
                self.read_template(section, name, &value);
            }
            _ if names::parameter(key).is_some() => self.read_parameter(key, &value),
            _ => {
                // A change replaces the file's token; only within a file do two of them conflict.
                if names::is_token(key) {
                    self.token = None;
                }
                self.read_field(key, value);
            }
        }
    }

    /// Reports every problem at once: those of reading, and those of [`Draft::resolve`].
    pub fn resolve(&self) -> Result<Spec, Problems> {
        let resolved = self.draft.resolve();
        if self.problems.is_empty() {
            return resolved;
        }
        let is_reported =
            |field: &str| self.problems.0.iter().any(|p| p.field == field || p.field == WHOLE);
        let more = resolved.err().unwrap_or_default().0.into_iter();
        let more = more.filter(|problem| !is_reported(&problem.field));
        Err(Problems(self.problems.0.iter().cloned().chain(more).collect()))
    }

    fn read_fields(&mut self, fields: Map<String, Value>) {
        let is_record = names::RECORD_MARKS.iter().any(|mark| fields.contains_key(*mark))
            && ["model_repo", "endpoint", "blend"].iter().any(|kind| fields.contains_key(*kind));
        let (mut parameters, mut strays) = (Map::new(), Map::new());
        for (key, value) in fields {
            let key = key.as_str();
            if key == "generation_params" {
                parameters = self.problems.note(key, value::fields(value)).unwrap_or_default();
            } else if names::parameter(key).is_some() {
                strays.insert(key.to_owned(), value);
            } else if !is_record
                || names::FIELDS.contains(&key)
                || names::is_slip(key)
                || names::is_token(key)
                || key == blend::CHAIVERSE_NAME
            {
                self.read_field(key, value);
            }
        }
        self.read_parameters(parameters, strays, is_record);
    }

    fn read_field(&mut self, key: &str, value: Value) {
        let (draft, text) = (&mut self.draft, value::optional_text(&value));
        let outcome = match key {
            "model_repo" => text.map(|text| draft.model_repo = text.unwrap_or_default()),
            "revision" => text.map(|text| draft.revision = text),
            "base_repo" => text.map(|text| draft.base_repo = text),
            "model_name" => text.map(|text| draft.model_name = text),
            "reward_repo" => text.map(|text| draft.reward_repo = text),
            "reward_base_repo" => text.map(|text| draft.reward_base_repo = text),
            "quantization" => text.map(|text| draft.quantization = text),
            "platform" => text.map(|text| draft.platform = text),
            "endpoint" => return self.read_endpoint(value),
            "blend" | blend::CHAIVERSE_NAME => self.read_members(key, &value),
            "override" => self.read_overrides(value),
            _ if names::is_token(key) => self.read_token(&value),
            "formatter" | "reward_formatter" => return self.read_formatter(key, value),
            "generation_params" => value::fields(value).map(|fields| {
                self.draft.generation_params = Default::default();
                self.read_parameters(fields, Map::new(), false);
            }),
            _ if names::IGNORED_FIELDS.contains(&key)
                || names::IGNORED_PARAMETERS.contains(&key) =>
            {
                return self
                    .warnings
                    .push(format!("{key} is ignored: Tiltyard has no such setting"));
            }
            _ => {
                let known = Vec::from_iter(names::FIELDS.into_iter().chain(names::parameters()));
                Err(names::explain_unknown(key, &known))
            }
        };
        self.problems.note(&excerpt(key), outcome);
    }

    fn read_token(&mut self, value: &Value) -> Result<(), String> {
        let token = match value {
            Value::Null => None,
            Value::String(text) => Secret::parse(text)?,
            _ => return Err("is not text; put it in quotes".to_owned()),
        };
        match (&self.token, token) {
            (Some(first), Some(second)) if *first != second => {
                return Err("is given twice, with different values; keep one".to_owned());
            }
            (_, Some(token)) => self.token = Some(token),
            (_, None) => {}
        }
        Ok(())
    }

    fn read_formatter(&mut self, section: &str, value: Value) {
        *self.templates(section) = Templates::default();
        if value.is_string() {
            return self.read_template(section, "preset", &value);
        }
        for (name, value) in self.problems.note(section, value::fields(value)).unwrap_or_default() {
            self.read_template(section, &name, &value);
        }
    }

    fn read_template(&mut self, section: &str, name: &str, value: &Value) {
        let (templates, text) = (self.templates(section), value::optional_text(value));
        let outcome = match name {
            "preset" => text.map(|text| templates.preset = text),
            "memory_template" => text.map(|text| templates.memory_template = text),
            "prompt_template" => text.map(|text| templates.prompt_template = text),
            "bot_template" => text.map(|text| templates.bot_template = text),
            "user_template" => text.map(|text| templates.user_template = text),
            "response_template" => text.map(|text| templates.response_template = text),
            "truncate_by_message" => (!value::is_blank(value))
                .then(|| value::flag(value))
                .transpose()
                .map(|flag| templates.truncate_by_message = flag),
            _ => Err(names::explain_unknown(name, &names::FORMATTER_FIELDS)),
        };
        self.problems.note(&format!("{section}.{}", excerpt(name)), outcome);
    }

    fn templates(&mut self, section: &str) -> &mut Templates {
        match section {
            "formatter" => &mut self.draft.formatter,
            _ => &mut self.draft.reward_formatter,
        }
    }
}

impl From<Draft> for Written {
    fn from(draft: Draft) -> Self {
        Self { draft, ..Self::default() }
    }
}

#[cfg(test)]
mod tests;
