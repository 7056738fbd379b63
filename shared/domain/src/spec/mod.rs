//! What a developer submits: a [`Draft`], which resolves to a [`Spec`].
//! Once its models have been read, a spec settles into [`Settings`].

mod address;
mod draft;
mod endpoint;
mod generation;
mod kind;
mod problems;
pub mod sampling;
mod secret;
mod settings;
mod source;
mod warnings;

use serde::{Deserialize, Serialize};

pub use self::{
    draft::{Draft, source_on_main},
    endpoint::{Endpoint, EndpointAddress, endpoint_url},
    generation::{GenerationParams, GivenParams, STOPPING_WORDS_MAX},
    kind::{Checkpoint, Kind, Member, Override},
    problems::{Problem, Problems, nearest},
    sampling::{GivenSampling, Sampling},
    secret::{Secret, redact},
    settings::{DEFAULT_INPUT_TOKENS, ModelTraits, Settings, room_for_prompt},
    source::Source,
};
use crate::{artifact::Role, prompt::FormatterChoice};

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
    /// The weights as they are.
    None,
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

    #[strum(to_string = "vllm")]
    Vllm,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    pub kind: Kind,
    pub model_name: Option<String>,
    pub reward: Option<Checkpoint>,
    pub formatter: FormatterChoice,
    pub reward_formatter: FormatterChoice,
    pub generation: GivenParams,
    pub scheme: Scheme,
    pub platform: Platform,
}

impl Spec {
    /// What is stored for it: its generator, then its reward model.
    pub fn checkpoints(&self) -> impl Iterator<Item = (Role, &Checkpoint)> {
        let both =
            [(Role::Generator, self.kind.checkpoint()), (Role::Reward, self.reward.as_ref())];
        both.into_iter().filter_map(|(role, checkpoint)| Some((role, checkpoint?)))
    }

    /// Whether it needs artifacts, and an inference service that loads them.
    pub fn has_models(&self) -> bool {
        self.checkpoints().next().is_some()
    }
}
