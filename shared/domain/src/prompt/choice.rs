//! A spec's formatter, which may be left to the model.

use super::{Formatter, Preset, Templates};
use crate::spec::Problems;

#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a spec has just two")]
pub enum FormatterChoice {
    Given(Formatter),
    /// The model's own chat template, or Pygmalion's format if it has none.
    Open {
        truncate_by_message: Option<bool>,
    },
}

impl FormatterChoice {
    /// On `None`, the reasons are in `problems`, with `prefix` before each template's name.
    pub fn parse(given: &Templates, prefix: &str, problems: &mut Problems) -> Option<Self> {
        let names_preset = given.preset.as_ref().is_some_and(|name| !name.trim().is_empty());
        if names_preset || given.texts().iter().any(Option::is_some) {
            Formatter::parse(given, prefix, problems).map(Self::Given)
        } else {
            Some(Self::Open { truncate_by_message: given.truncate_by_message })
        }
    }

    pub fn templates(&self) -> Templates {
        match *self {
            Self::Given(ref formatter) => formatter.templates().clone(),
            Self::Open { truncate_by_message } => {
                Templates { truncate_by_message, ..Templates::default() }
            }
        }
    }

    pub fn settle(&self, has_chat_template: bool) -> Formatter {
        if let Self::Given(formatter) = self {
            return formatter.clone();
        }
        let preset = if has_chat_template { Preset::ChatTemplate } else { Preset::Pygmalion };
        let templates = Templates { preset: Some(preset.to_string()), ..self.templates() };
        Formatter::parse(&templates, "", &mut Problems::default()).expect("every preset parses")
    }
}

impl Default for FormatterChoice {
    fn default() -> Self {
        Self::Open { truncate_by_message: None }
    }
}
