//! The model families that Tiltyard knows. Each is one file, and one line of `FAMILIES`.

mod bert;
mod config;
mod decoder;
mod gpt2;
mod llama;
mod mistral;
mod mixtral;
mod parts;
mod qwen2;
mod qwen3;
mod roberta;
mod rope;
mod spec;
#[cfg(test)]
mod tests;

use tiltyard_domain::{artifact::Role, text::excerpt};
use tiltyard_kernels::{Heads, Rows};

pub use self::spec::{EMBEDDING, LM_HEAD, TensorSpec};
use crate::{
    ModelError,
    batch::Batch,
    checkpoint::{CONFIG_FILE, Json, Weights},
};

/// The start of its classes' names, its `model_type`, what it can be, and how its config is read.
type Family = (&'static str, &'static str, &'static [Role], fn(&Json, Head) -> Understood);
type Understood = Result<Box<dyn Blueprint>, ModelError>;

const EITHER: &[Role] = &[Role::Generator, Role::Reward];

const FAMILIES: &[Family] = &[
    ("Llama", "llama", EITHER, llama::understand),
    ("Mistral", "mistral", EITHER, mistral::understand),
    ("Mixtral", "mixtral", EITHER, mixtral::understand),
    ("Qwen2", "qwen2", EITHER, qwen2::understand),
    ("Qwen3", "qwen3", EITHER, qwen3::understand),
    ("GPT2", "gpt2", &[Role::Reward], gpt2::understand),
    ("Bert", "bert", &[Role::Reward], bert::understand),
    ("Roberta", "roberta", &[Role::Reward], roberta::understand),
];

const CLASSIFIER: &str = "ForSequenceClassification";

/// A `config.json` that has been understood in full.
pub struct Architecture {
    /// Of its class in transformers.
    pub name: String,
    pub(crate) model_type: &'static str,
    /// A classifier's, in the order of its logits. A generator has none.
    pub(crate) labels: Vec<String>,
    blueprint: Box<dyn Blueprint>,
}

#[derive(Debug, Clone, Copy)]
pub struct Dimensions {
    /// Rows of the embedding table.
    pub vocabulary: usize,
    /// The most tokens that the model can read.
    pub context: usize,
    pub(crate) layers: usize,
    /// Without a window, which each layer chooses for itself.
    pub(crate) heads: Heads,
    /// Whether tokens also see those after them, so that texts can share no work.
    pub(crate) is_bidirectional: bool,
}

/// What a network's logits stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Head {
    Tokens,
    Labels(usize),
}

impl Head {
    fn labels(self) -> usize {
        match self {
            Self::Tokens => 0,
            Self::Labels(count) => count,
        }
    }
}

/// All that a config says about a network.
trait Blueprint: Send + Sync {
    fn dimensions(&self) -> Dimensions;
    fn tensors(&self) -> Vec<TensorSpec>;
    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError>;

    /// The linear layers that stay floats, as the `ignore` list of compressed-tensors has them.
    fn unpacked(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Spells out the settings that other readers of the config could get wrong.
    fn export(&self, _config: &mut Json) {}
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
        let (suffix, described) = match role {
            Role::Generator => ("ForCausalLM", "a generator"),
            Role::Reward => (CLASSIFIER, "a reward model"),
        };
        let in_role = || FAMILIES.iter().filter(|(_, _, roles, _)| roles.contains(&role));
        let class = |(stem, ..): &Family| format!("{stem}{suffix}");
        // The first Llama conversions spelt it LLaMA.
        let Some(family) = in_role().find(|family| class(family).eq_ignore_ascii_case(found))
        else {
            return Err(ModelError::UnsupportedArchitecture {
                found: excerpt(found),
                role: described,
                supported: in_role().map(class).collect::<Vec<_>>().join(", "),
            });
        };
        let &(_, model_type, _, understand) = family;
        // transformers goes by this, and vLLM by the class.
        config::require(config, "model_type", &[model_type.into()])?;
        let labels = if role == Role::Reward { config::labels(config)? } else { Vec::new() };
        let head = if labels.is_empty() { Head::Tokens } else { Head::Labels(labels.len()) };
        Ok(Self { name: class(family), model_type, labels, blueprint: understand(config, head)? })
    }

    /// What a model is for, going by the name of its class.
    pub fn likely_role(config: &Json) -> Role {
        let is_classifier = name_in(config).is_some_and(|name| name.ends_with(CLASSIFIER));
        if is_classifier { Role::Reward } else { Role::Generator }
    }

    /// Refuses a classifier with so many labels that none of them is plainly the score.
    pub fn check_is_reward(&self) -> Result<(), ModelError> {
        match self.labels.len() {
            ..=2 => Ok(()),
            count => Err(ModelError::TooManyLabels(count)),
        }
    }

    pub fn dimensions(&self) -> Dimensions {
        self.blueprint.dimensions()
    }

    pub fn tensors(&self) -> Vec<TensorSpec> {
        self.blueprint.tensors()
    }

    pub fn parameters(&self) -> u64 {
        self.tensors().iter().map(TensorSpec::numbers).sum()
    }

    /// The linear layers that stay floats, as the `ignore` list of compressed-tensors has them.
    pub fn unpacked(&self) -> Vec<&'static str> {
        self.blueprint.unpacked()
    }

    /// Rewrites the config so that old and new readers all find in it what was understood here.
    pub fn export(&self, config: &mut Json) {
        // It points at the repository's own code, which is not copied.
        config.shift_remove("auto_map");
        config.insert("architectures".to_owned(), [self.name.as_str()].into());
        config.insert("model_type".to_owned(), self.model_type.into());
        self.blueprint.export(config);
    }

    pub(crate) fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        self.blueprint.load(weights)
    }
}

fn name_in(config: &Json) -> Option<&str> {
    config.get("architectures")?[0].as_str()
}
