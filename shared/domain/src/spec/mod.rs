//! What a developer submits: a file is read as [`Written`], whose [`Draft`] resolves to a [`Spec`].
//! Once its models have been read, a spec settles into [`Settings`].

mod address;
mod endpoint;
mod file;
mod generation;
mod problems;
mod secret;
mod settings;
mod source;
mod warnings;
mod written;

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::{
    endpoint::{Endpoint, EndpointFileError},
    file::{FileError, Format, SPEC_MAX_BYTES},
    generation::{GenerationParams, GivenParams, STOPPING_WORDS_MAX},
    problems::{Problem, Problems, nearest},
    secret::Secret,
    settings::{DEFAULT_INPUT_TOKENS, ModelTraits, Settings, room_for_prompt},
    source::Source,
    written::Written,
};
use crate::{
    prompt::{FormatterChoice, Templates},
    text::excerpt,
};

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
    /// vLLM on a GPU, which takes Kubernetes. Elsewhere it is served as `Mkml` is.
    #[strum(to_string = "vllm")]
    Vllm,
}

/// A spec as it was written. Nothing is checked yet.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Draft {
    pub model_repo: String,
    pub revision: Option<String>,
    pub model_name: Option<String>,
    pub reward_repo: Option<String>,
    pub formatter: Templates,
    pub reward_formatter: Templates,
    pub generation_params: GivenParams,
    pub quantization: Option<String>,
    pub platform: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub model: Source,
    pub revision: Option<String>,
    pub model_name: Option<String>,
    pub reward: Option<Source>,
    pub formatter: FormatterChoice,
    pub reward_formatter: FormatterChoice,
    pub generation: GivenParams,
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
            let limit = format!(
                "use one line of at most {MODEL_NAME_MAX_CHARS} characters, with no tabs or control codes"
            );
            problems.add("model_name", limit);
        }
        if let Ok((model, in_address)) = self.model()
            && let Some(revision) = given(&self.revision).or(in_address.as_deref())
        {
            problems.note("revision", source::check_revision(&model, revision));
        }
        spec.filter(|_| problems.is_empty()).ok_or(problems)
    }

    /// For a spec from the log: it stays readable even if the limits have since been tightened.
    pub fn restore(&self) -> Result<Spec, Problems> {
        let mut problems = Problems::default();
        self.parse(&mut problems).ok_or(problems)
    }

    fn parse(&self, problems: &mut Problems) -> Option<Spec> {
        let model = problems.note("model_repo", self.model());
        let reward =
            problems.note("reward_repo", given(&self.reward_repo).map(reward_source).transpose());
        let formatter = FormatterChoice::parse(&self.formatter, "formatter.", problems);
        let reward_formatter =
            FormatterChoice::parse(&self.reward_formatter, "reward_formatter.", problems);
        let scheme = problems.note("quantization", choice(&self.quantization));
        let platform = problems.note("platform", choice(&self.platform));
        let (model, in_address) = model?;
        Some(Spec {
            model,
            revision: given(&self.revision).map(str::to_owned).or(in_address),
            model_name: given(&self.model_name).map(str::to_owned),
            reward: reward?,
            formatter: formatter?,
            reward_formatter: reward_formatter?,
            generation: self.generation_params.clone(),
            scheme: scheme?,
            platform: platform?,
        })
    }

    /// With the revision in its address, if it has one.
    fn model(&self) -> Result<(Source, Option<String>), String> {
        let (name, in_address) = address::split(self.model_repo.trim())?;
        match (&in_address, given(&self.revision)) {
            (Some(one), Some(other)) if one != other => Err(format!(
                "names the revision {:?}, and revision names another; leave one out",
                excerpt(one)
            )),
            _ => Ok((name.parse()?, in_address)),
        }
    }
}

/// A reward model, by its name, its address on the Hub, or its folder.
pub fn reward_source(text: &str) -> Result<Source, String> {
    match address::split(text)? {
        (name, Some(revision)) if revision != "main" => {
            Err(format!("names a revision, but a reward model is read from main; give {name}"))
        }
        (name, _) => name.parse(),
    }
}

impl From<&Spec> for Draft {
    fn from(spec: &Spec) -> Self {
        Self {
            model_repo: spec.model.to_string(),
            revision: spec.revision.clone(),
            model_name: spec.model_name.clone(),
            reward_repo: spec.reward.as_ref().map(Source::to_string),
            formatter: spec.formatter.templates(),
            reward_formatter: spec.reward_formatter.templates(),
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
    text.parse().map_err(|_| {
        format!("{:?} is not available; use {}", excerpt(text), T::VARIANTS.join(" or "))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn draft(spec: serde_json::Value) -> Draft {
        Written::from_json(spec).draft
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
    fn an_address_gives_the_name_and_the_revision() {
        let address = "https://huggingface.co/a/b/tree/v2";
        let spec = draft(json!({"model_repo": address, "reward_repo": "hf.co/a/r/tree/main"}));
        let plain = draft(json!({"model_repo": "a/b", "revision": "v2", "reward_repo": "a/r"}));
        assert_eq!(spec.resolve().unwrap(), plain.resolve().unwrap());

        let torn = draft(json!({"model_repo": address, "revision": "v3", "reward_repo": address}));
        let problems = torn.resolve().unwrap_err().to_string();
        assert!(problems.contains("names another") && problems.contains("from main"), "{problems}");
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
        assert_eq!(old.restore().unwrap().generation.best_of, Some(500));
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
