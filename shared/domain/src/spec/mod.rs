//! What a developer submits: a [`Draft`] as typed, and the [`Spec`] that it resolves to.

mod file;
mod generation;
mod source;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

pub use self::{
    file::{FileError, Format},
    generation::GenerationParams,
    source::Source,
};
use crate::prompt::{Formatter, Templates};

const MODEL_NAME_MAX_CHARS: usize = 100;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Scheme {
    #[default]
    Int8,
    Int4,
}

/// What generates the replies.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum Platform {
    /// Tiltyard's own engine, which Chaiverse's clients ask for as `coreweave/mkml`.
    #[default]
    #[strum(to_string = "mkml", serialize = "coreweave/mkml")]
    Mkml,
}

/// A spec as it was written, with defaults for what was left out. Nothing is checked yet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Draft {
    pub model_repo: String,
    pub revision: Option<String>,
    pub model_name: Option<String>,
    pub reward_repo: Option<String>,
    pub formatter: Templates,
    pub reward_formatter: Templates,
    pub generation_params: GenerationParams,
    pub quantization: Option<String>,
    pub platform: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub model: Source,
    pub revision: Option<String>,
    pub model_name: Option<String>,
    pub reward: Option<Source>,
    pub formatter: Formatter,
    pub reward_formatter: Formatter,
    pub generation: GenerationParams,
    pub scheme: Scheme,
    pub platform: Platform,
}

impl Draft {
    /// Checks everything, and reports every problem at once.
    pub fn resolve(&self) -> Result<Spec, Problems> {
        let mut problems = Problems::default();
        let spec = self.parse(&mut problems);
        self.generation_params.check("generation_params.", &mut problems);
        if given(&self.model_name).is_some_and(|name| {
            name.chars().count() > MODEL_NAME_MAX_CHARS || name.contains(char::is_control)
        }) {
            let limit = format!("use one line of at most {MODEL_NAME_MAX_CHARS} characters");
            problems.add("model_name", limit);
        }
        if let Some(revision) = given(&self.revision) {
            problems.note("revision", source::check_revision(&self.model_repo, revision));
        }
        spec.filter(|_| problems.is_empty()).ok_or(problems)
    }

    /// For a spec from the log: it stays readable even if the limits have since been tightened.
    pub fn restore(&self) -> Result<Spec, Problems> {
        let mut problems = Problems::default();
        self.parse(&mut problems).ok_or(problems)
    }

    fn parse(&self, problems: &mut Problems) -> Option<Spec> {
        let model = problems.note("model_repo", self.model_repo.trim().parse());
        let reward =
            problems.note("reward_repo", given(&self.reward_repo).map(str::parse).transpose());
        let formatter = Formatter::parse(&self.formatter, "formatter.", problems);
        let reward_formatter =
            Formatter::parse(&self.reward_formatter, "reward_formatter.", problems);
        let scheme = problems.note("quantization", choice(&self.quantization));
        let platform = problems.note("platform", choice(&self.platform));
        Some(Spec {
            model: model?,
            revision: given(&self.revision).map(str::to_owned),
            model_name: given(&self.model_name).map(str::to_owned),
            reward: reward?,
            formatter: formatter?,
            reward_formatter: reward_formatter?,
            generation: self.generation_params.clone(),
            scheme: scheme?,
            platform: platform?,
        })
    }
}

impl Spec {
    /// What is allowed but probably not meant.
    pub fn warnings(&self) -> Vec<String> {
        let unused = self.formatter.unused_content().map(|(template, placeholder)| {
            format!(
                "formatter.{template} has no {{{placeholder}}}, so the model never reads that text"
            )
        });
        let typed_escape =
            self.generation.stopping_words.iter().filter(|word| *word == "\\n").map(|_| {
                "generation_params.stopping_words has a backslash and an n, not a line break"
                    .to_owned()
            });
        unused.chain(typed_escape).collect()
    }
}

impl From<&Spec> for Draft {
    fn from(spec: &Spec) -> Self {
        Self {
            model_repo: spec.model.to_string(),
            revision: spec.revision.clone(),
            model_name: spec.model_name.clone(),
            reward_repo: spec.reward.as_ref().map(Source::to_string),
            formatter: spec.formatter.templates().clone(),
            reward_formatter: spec.reward_formatter.templates().clone(),
            generation_params: spec.generation.clone(),
            quantization: Some(spec.scheme.to_string()),
            platform: Some(spec.platform.to_string()),
        }
    }
}

/// Web forms send a blank for a field that was left empty.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn choice<T: FromStr + Default + strum::VariantNames>(field: &Option<String>) -> Result<T, String> {
    let Some(text) = given(field) else { return Ok(T::default()) };
    text.parse().map_err(|_| format!("{text:?} is not available; use {}", T::VARIANTS.join(" or ")))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub field: String,
    /// What is wrong, and what to write instead.
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn one(field: &str, message: impl fmt::Display) -> Self {
        let mut problems = Self::default();
        problems.add(field, message);
        problems
    }

    pub fn add(&mut self, field: &str, message: impl fmt::Display) {
        self.0.push(Problem { field: field.to_owned(), message: message.to_string() });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn note<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(field, message)).ok()
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|p| format!("{}: {}", p.field, p.message)).collect();
        f.write_str(&lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn draft(spec: serde_json::Value) -> Draft {
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn every_problem_is_reported_at_once() {
        let problems = draft(json!({
            "model_repo": "no spaces/allowed",
            "formatter": {"bot_template": "{mesage}"},
            "quantization": "int3",
            "generation_params": {"top_p": 1.5, "best_of": 0},
        }))
        .resolve()
        .unwrap_err();
        let fields: Vec<_> = problems.0.iter().map(|problem| problem.field.as_str()).collect();
        assert_eq!(
            fields,
            [
                "model_repo",
                "formatter.bot_template",
                "quantization",
                "generation_params.top_p",
                "generation_params.best_of"
            ]
        );
        assert!(
            problems.to_string().contains("best_of: 0 is out of range; use 1 to 64"),
            "{problems}"
        );
    }

    #[test]
    fn blank_fields_mean_the_default() {
        let blank = draft(json!({"model_repo": "a/b", "reward_repo": "", "model_name": " "}));
        assert_eq!(blank.resolve(), draft(json!({"model_repo": "a/b"})).resolve());
    }

    #[test]
    fn a_logged_spec_is_restored_though_it_is_outside_the_limits() {
        let old = draft(json!({"model_repo": "a/b", "generation_params": {"best_of": 500}}));
        assert!(old.resolve().is_err());
        assert_eq!(old.restore().unwrap().generation.best_of, 500);
    }

    #[test]
    fn a_spec_survives_being_written_out() {
        let typed = json!({"model_repo": "a/b", "platform": "coreweave/mkml", "reward_repo": "/r"});
        let spec = draft(typed).resolve().unwrap();
        assert_eq!(Draft::from(&spec).resolve(), Ok(spec));
    }

    #[test]
    fn a_template_that_drops_its_content_is_a_warning() {
        let spec = draft(json!({"model_repo": "a/b", "formatter": {"memory_template": ""}}));
        let warnings = spec.resolve().unwrap().warnings();
        assert_eq!(
            warnings,
            ["formatter.memory_template has no {memory}, so the model never reads that text"]
        );
    }
}
