//! What a developer submits: a [`Draft`], which resolves to a [`Spec`].
//! Once its models have been read, a spec settles into [`Settings`].

mod address;
mod endpoint;
mod generation;
mod problems;
pub mod sampling;
mod secret;
mod settings;
mod source;
mod warnings;

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::{
    endpoint::Endpoint,
    generation::{GenerationParams, GivenParams, STOPPING_WORDS_MAX},
    problems::{Problem, Problems, nearest},
    sampling::Sampling,
    secret::{Secret, redact},
    settings::{DEFAULT_INPUT_TOKENS, ModelTraits, Settings, room_for_prompt},
    source::Source,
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
