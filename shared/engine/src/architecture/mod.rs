//! The model families that Tiltyard knows. Each is one file, and one line of `FAMILIES`.

mod admission;
mod bert;
mod config;
mod costs;
mod decoder;
mod foreign;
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

use std::collections::HashSet;

use serde_json::Value;
use tiltyard_domain::{artifact::Role, text::excerpt};
use tiltyard_kernels::Rows;

pub(crate) use self::spec::spellings;
pub use self::{
    costs::Arithmetic,
    spec::{EMBEDDING, LM_HEAD, TensorSpec},
};
pub use crate::dimensions::Dimensions;
use crate::{
    ModelError,
    batch::Batch,
    checkpoint::{CONFIG_FILE, Json, Source, Tensors, WeightFiles, Weights},
};

/// The start of its classes' names, its `model_type`, what it can be, and how its config is read.
type Family = (&'static str, &'static str, &'static [Role], fn(&Json, Head) -> Understood);
type Understood = Result<Box<dyn Blueprint>, ModelError>;

const EITHER: &[Role] = &[Role::Generator, Role::Reward];

const FAMILIES: &[Family] = &[
    ("Llama", "llama", EITHER, llama::understand),
    ("Mistral", "mistral", EITHER, mistral::understand),
    // The name under which transformers saves a Mistral that has `layer_types`.
    ("Ministral", "ministral", EITHER, mistral::understand),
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
    pub(crate) model_type: String,
    /// A classifier's, in the order of its logits. A generator has none.
    pub(crate) labels: Vec<String>,
    /// What the config calls a classifier, if that is no classifier's class.
    saved_as: Option<String>,
    blueprint: Box<dyn Blueprint>,
}

/// What a network's logits stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Head {
    Tokens,
    Labels(usize),
    /// No head: the state after each layer, normalized as if that layer were the last.
    States,
}

impl Head {
    fn labels(self) -> usize {
        match self {
            Self::Tokens | Self::States => 0,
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
    /// The logits of the rows that the batch wants: one for each token, label, or number of a state.
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows;
}

impl Architecture {
    /// Of a submitted checkpoint, whose config it rewrites into the keys that artifacts have.
    pub fn admit(config: &mut Json, role: Role) -> Result<Self, ModelError> {
        if let Some(&(_, model_type, ..)) = family_of(config) {
            admission::resolve_aliases(config, model_type);
        }
        let architecture = Self::recognize(config, role)?;
        admission::check(config, &architecture).map(|()| architecture)
    }

    /// Of an artifact, or of a config that has been admitted. Refuses any setting of the family that
    /// it would otherwise get silently wrong.
    pub fn recognize(config: &Json, role: Role) -> Result<Self, ModelError> {
        let found = describe(config)
            .ok_or_else(|| ModelError::malformed(CONFIG_FILE, "it has no model_type"))?;
        // With tied embeddings, a classifier has every tensor of a generator, and cannot write.
        let is_named_classifier = named_role(config) == Some(Role::Reward);
        let suits = |(_, _, roles, _): &&Family| {
            roles.contains(&role) && (role == Role::Reward || !is_named_classifier)
        };
        let Some(family) = family_of(config).filter(suits) else {
            return Err(unsupported(found, role));
        };
        let &(_, model_type, _, understand) = family;
        let labels = if role == Role::Reward { config::labels(config)? } else { Vec::new() };
        let head = if labels.is_empty() { Head::Tokens } else { Head::Labels(labels.len()) };
        Ok(Self {
            name: class(family, role),
            model_type: model_type.to_owned(),
            labels,
            saved_as: (role == Role::Reward && !is_named_classifier).then_some(found),
            blueprint: understand(config, head)?,
        })
    }

    /// Of a decoder's classifier, which then gives its states in place of its logits.
    pub(crate) fn headless(config: &Json) -> Result<Self, ModelError> {
        let whole = Self::recognize(config, Role::Reward)?;
        match family_of(config).filter(|(_, _, roles, _)| *roles == EITHER) {
            Some((.., understand)) => {
                Ok(Self { blueprint: understand(config, Head::States)?, ..whole })
            }
            None => Err(unsupported(whole.name, Role::Generator)),
        }
    }

    /// For a generator that vLLM will run: what our engine has refused may still do for that.
    pub fn or_foreign(own: Result<Self, ModelError>, config: &Json) -> Result<Self, ModelError> {
        match own {
            Err(
                ModelError::UnsupportedArchitecture { .. } | ModelError::UnsupportedSetting { .. },
            ) => Self::foreign(config).unwrap_or(own),
            own => own,
        }
    }

    /// Of an artifact that is not to be loaded here.
    pub fn of_artifact(config: &Json, role: Role) -> Result<Self, ModelError> {
        Self::or_foreign(Self::recognize(config, role), config)
    }

    /// What a model is for, going by the name of its class, or else by whether it has labels.
    pub fn likely_role(config: &Json) -> Role {
        let has_labels = ["id2label", "num_labels"].iter().any(|key| config.contains_key(*key));
        let can_write = family_of(config).is_none_or(|(_, _, roles, _)| *roles == EITHER);
        let by_config = if can_write && !has_labels { Role::Generator } else { Role::Reward };
        named_role(config).unwrap_or(by_config)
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

    /// Each tensor that it needs, and where the checkpoint has it.
    pub fn sources<'a, P>(
        &self,
        tensors: &'a Tensors<P>,
    ) -> Result<Vec<(TensorSpec, Source<'a, P>)>, ModelError> {
        let locate = |spec: TensorSpec| match (tensors.source_of(&spec), &self.saved_as) {
            (Ok(source), _) => Ok((spec, source)),
            // Some trainers leave the class of the model that they began with. This one has no head.
            (Err(_), Some(found)) if tensors.find(&spec.name).is_none() => {
                Err(unsupported(found.clone(), Role::Reward))
            }
            (Err(error), _) => Err(error),
        };
        self.tensors().into_iter().map(locate).collect()
    }

    /// Every name of a tensor that it could need, with the head that a tied model may have anyway.
    pub fn wanted_names(&self) -> HashSet<String> {
        self.tensors().iter().flat_map(TensorSpec::spellings).chain(spellings(LM_HEAD)).collect()
    }

    /// The head of a generator that has none of its own, and uses its embedding.
    pub(crate) fn tied_head(&self) -> Option<TensorSpec> {
        let tensors = self.tensors();
        let is_tied = self.labels.is_empty() && tensors.iter().all(|spec| spec.name != LM_HEAD);
        let embedding = tensors.iter().find(|spec| is_tied && spec.name == EMBEDDING)?;
        Some(TensorSpec::float(LM_HEAD, &embedding.shape))
    }

    /// Whether only vLLM can run it.
    pub fn is_foreign(&self) -> bool {
        self.tensors().is_empty()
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
        // These point at the repository's own code and weight files, which are not copied.
        config.shift_remove("auto_map");
        config.shift_remove(WeightFiles::CONFIG_KEY);
        config.insert("architectures".to_owned(), [self.name.as_str()].into());
        config.insert("model_type".to_owned(), self.model_type.as_str().into());
        self.blueprint.export(config);
    }

    pub(crate) fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        self.blueprint.load(weights)
    }
}

/// transformers goes by `model_type` alone, since trainers rename the class, as FSDP does.
fn family_of(config: &Json) -> Option<&'static Family> {
    if let Some(stated) = config.get("model_type").filter(|stated| !stated.is_null()) {
        return FAMILIES.iter().find(|(_, model_type, ..)| stated == model_type);
    }
    let (named, _) = name_in(config)?.split_once("For")?;
    // The first Llama conversions spelt it LLaMA.
    FAMILIES.iter().find(|(stem, ..)| stem.eq_ignore_ascii_case(named))
}

fn named_role(config: &Json) -> Option<Role> {
    let name = name_in(config)?;
    let says = |words: [&str; 2]| words.iter().any(|word| name.contains(word));
    let generator = says(["CausalLM", "LMHead"]).then_some(Role::Generator);
    says(["Classification", "Reward"]).then_some(Role::Reward).or(generator)
}

fn class((stem, ..): &Family, role: Role) -> String {
    format!("{stem}{}", if role == Role::Reward { CLASSIFIER } else { "ForCausalLM" })
}

/// What a config says that its model is, for a message.
fn describe(config: &Json) -> Option<String> {
    let model_type = config.get("model_type").and_then(Value::as_str).map(excerpt);
    match (name_in(config).map(excerpt), model_type) {
        (Some(name), Some(model_type)) => Some(format!("{name} (model_type {model_type})")),
        (name, model_type) => name.or(model_type),
    }
}

fn unsupported(found: String, role: Role) -> ModelError {
    let in_role = FAMILIES.iter().filter(|(_, _, roles, _)| roles.contains(&role));
    ModelError::UnsupportedArchitecture {
        found,
        role: if role == Role::Reward { "a reward model" } else { "a generator" },
        supported: Vec::from_iter(in_role.map(|family| class(family, role))).join(", "),
    }
}

fn name_in(config: &Json) -> Option<&str> {
    config.get("architectures")?[0].as_str()
}
