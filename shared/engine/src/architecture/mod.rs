//! The model families that Tiltyard knows. Each is one file, and one line of `FAMILIES`.

mod gpt2;
mod llama;

use std::fmt::Display;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tiltyard_domain::artifact::Role;
use tiltyard_kernels::{Heads, Rows};

use crate::{
    ModelError,
    batch::Batch,
    checkpoint::{CONFIG_FILE, Json, Weights},
};

type Parse = fn(&Json) -> Result<Box<dyn Family>, ModelError>;

const FAMILIES: [(&str, Role, Parse); 3] = [
    ("LlamaForCausalLM", Role::Generator, llama::llama),
    ("MistralForCausalLM", Role::Generator, llama::mistral),
    ("GPT2ForSequenceClassification", Role::Reward, gpt2::classifier),
];

/// A `config.json` that has been understood in full.
pub struct Architecture {
    pub name: &'static str,
    family: Box<dyn Family>,
}

#[derive(Debug, Clone, Copy)]
pub struct Dimensions {
    /// Rows of the embedding table.
    pub vocabulary: usize,
    /// The most tokens that the model can read.
    pub context: usize,
    pub(crate) layers: usize,
    pub(crate) heads: Heads,
}

/// A tensor that a checkpoint must have.
#[derive(Debug, Clone)]
pub struct TensorSpec {
    pub name: String,
    pub shape: Vec<usize>,
    /// Whether it is the weight of a linear layer that artifacts store packed.
    pub is_packed: bool,
}

impl TensorSpec {
    fn float(name: impl Display, shape: &[usize]) -> Self {
        Self { name: name.to_string(), shape: shape.to_vec(), is_packed: false }
    }
}

trait Family: Send + Sync {
    fn dimensions(&self) -> Dimensions;
    fn tensors(&self) -> Vec<TensorSpec>;
    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError>;
}

pub(crate) trait Network: Send + Sync {
    /// The logits of the rows that the batch wants: one for each token, or for each label.
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows;
}

impl Architecture {
    /// Refuses any setting that it would otherwise get silently wrong.
    pub fn recognize(config: &Json, role: Role) -> Result<Self, ModelError> {
        let found = name_in(config)
            .ok_or_else(|| ModelError::malformed(CONFIG_FILE, "it has no list of architectures"))?;
        let in_role = || FAMILIES.into_iter().filter(|(_, its_role, _)| *its_role == role);
        match in_role().find(|(name, ..)| *name == found) {
            Some((name, _, parse)) => Ok(Self { name, family: parse(config)? }),
            None => Err(ModelError::UnsupportedArchitecture {
                found: found.to_owned(),
                role: if role == Role::Reward { "a reward model" } else { "a generator" },
                supported: in_role().map(|(name, ..)| name).collect::<Vec<_>>().join(", "),
            }),
        }
    }

    /// What a model is for, going by the name of its class.
    pub fn likely_role(config: &Json) -> Role {
        let is_classifier =
            name_in(config).is_some_and(|name| name.ends_with("ForSequenceClassification"));
        if is_classifier { Role::Reward } else { Role::Generator }
    }

    pub fn dimensions(&self) -> Dimensions {
        self.family.dimensions()
    }

    pub fn tensors(&self) -> Vec<TensorSpec> {
        self.family.tensors()
    }

    pub(crate) fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        self.family.load(weights)
    }
}

/// A size from a config: above zero, and small enough that products of sizes cannot overflow.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
struct Size<const MAX: usize = { 1 << 24 }>(usize);

/// Bounded tightly, because a list of tensors is built from it before any file is read.
type Layers = Size<1024>;

impl<const MAX: usize> TryFrom<usize> for Size<MAX> {
    type Error = String;

    fn try_from(size: usize) -> Result<Self, String> {
        if (1..=MAX).contains(&size) {
            Ok(Self(size))
        } else {
            Err(format!("{size} is not from 1 to {MAX}"))
        }
    }
}

fn name_in(config: &Json) -> Option<&str> {
    config.get("architectures")?[0].as_str()
}

fn parse<T: DeserializeOwned>(config: &Json) -> Result<T, ModelError> {
    serde_path_to_error::deserialize(config)
        .map_err(|error| ModelError::malformed(CONFIG_FILE, error))
}

/// Passes if the setting is absent, null, or one of `accepted`.
fn require(config: &Json, setting: &'static str, accepted: &[Value]) -> Result<(), ModelError> {
    match config.get(setting) {
        Some(value) if !value.is_null() && !accepted.contains(value) => {
            Err(ModelError::UnsupportedSetting { setting, value: value.to_string() })
        }
        _ => Ok(()),
    }
}
