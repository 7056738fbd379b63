//! The model families that Tiltyard knows. Each is one module, and one line in `families.rs`.

mod admission;
mod bert;
mod config;
mod costs;
mod deberta;
mod decoder;
mod encoder;
mod families;
mod foreign;
mod gemma3;
mod gemma4;
mod gpt2;
mod llama;
mod ministral3;
mod mistral;
mod mixtral;
mod modernbert;
mod parts;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen3_5;
mod qwen3_5_moe;
mod qwen3_moe;
mod roberta;
mod rope;
mod smollm3;
mod spec;
#[cfg(test)]
mod tests;
mod wrapper;

use std::collections::HashSet;

use tiltyard_domain::artifact::Role;
use tiltyard_kernels::Rows;

use self::families::{EITHER, class, describe, family_of, name_in, named_role, unsupported};
pub(crate) use self::spec::spellings;
pub use self::{
    costs::Arithmetic,
    spec::{EMBEDDING, LM_HEAD, TensorSpec},
};
pub use crate::dimensions::Dimensions;
use crate::{
    ModelError,
    batch::Batch,
    cache::CacheLayout,
    checkpoint::{CONFIG_FILE, Json, Packing, Source, Tensors, WeightFiles, Weights},
};

type Understood = Result<Box<dyn Blueprint>, ModelError>;

/// A `config.json` that has been understood in full.
pub struct Architecture {
    /// Of its class in transformers.
    pub name: String,
    pub(crate) model_type: String,
    /// A classifier's, in the order of its logits. A generator has none.
    pub(crate) labels: Vec<String>,
    /// What the config calls a classifier, if that is no classifier's class.
    saved_as: Option<String>,
    /// The `model_type` that it was submitted within, as the text model of one that can also see.
    pub(crate) wrapper: Option<&'static str>,
    /// Whether it is an artifact of which nothing is rounded, in its weights or in its caches.
    pub(crate) is_unrounded: bool,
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

    fn cache_layout(&self) -> CacheLayout {
        let Dimensions { heads, layers, is_bidirectional, .. } = self.dimensions();
        CacheLayout::of_full_attention(heads, if is_bidirectional { 1 } else { layers })
    }

    /// The floats of a pass that grow with the square of a text's length.
    fn bias_floats(&self) -> usize {
        0
    }

    /// The linear layers that stay floats, as the `ignore` list of compressed-tensors has them.
    fn unpacked(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Parts of the names of tensors that checkpoints have, and that the network never reads.
    fn spare(&self) -> Vec<String> {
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
    /// Of a submitted checkpoint, whose config it rewrites into the keys that artifacts have, unless
    /// it refuses it.
    pub fn admit(config: &mut Json, role: Role) -> Result<Self, ModelError> {
        let (mut own, wrapper) = wrapper::text_model(config)?;
        if let Some(&(_, model_type, ..)) = family_of(&own) {
            admission::resolve_aliases(&mut own, model_type);
        }
        let architecture = Self { wrapper, ..Self::recognize(&own, role)? };
        admission::check(&own, &architecture)?;
        *config = own;
        Ok(architecture)
    }

    /// Of an artifact, or of a config that has been admitted. Refuses any setting of the family that
    /// it would otherwise get silently wrong.
    pub fn recognize(config: &Json, role: Role) -> Result<Self, ModelError> {
        let found = describe(config)
            .ok_or_else(|| ModelError::malformed(CONFIG_FILE, "it has no model_type"))?;
        // With tied embeddings, a classifier has every tensor of a generator, and cannot write.
        let is_named_classifier = named_role(config) == Some(Role::Reward);
        let suits = |(_, _, roles, _): &&families::Family| {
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
            wrapper: None,
            is_unrounded: config.get(Packing::UNROUNDED_KEY).is_some_and(|flag| flag == true),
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

    /// As [`Self::admit`], for a generator that vLLM will run. What is quantized already is left as
    /// it is, and so is a model whose text model vLLM cannot run by itself.
    pub fn admit_for_vllm(config: &mut Json, role: Role) -> Result<Self, ModelError> {
        let is_quantized = config.get(Packing::CONFIG_KEY).is_some_and(|it| !it.is_null());
        let is_unified = config.get("model_type").is_some_and(|it| it == "gemma4_unified");
        match Self::foreign(config).filter(|_| is_quantized || is_unified) {
            Some(whole) => whole,
            None => Self::or_foreign(Self::admit(config, role), config),
        }
    }

    /// What our engine has refused may still do for vLLM.
    fn or_foreign(own: Result<Self, ModelError>, config: &Json) -> Result<Self, ModelError> {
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
        let can_write =
            family_of(config).is_none_or(|(_, _, roles, _)| roles.contains(&Role::Generator));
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

    pub(crate) fn cache_layout(&self) -> CacheLayout {
        self.blueprint.cache_layout().in_format_for(self.is_unrounded)
    }

    /// Whether it was submitted as the text model of one that can also see or hear.
    pub fn is_unwrapped(&self) -> bool {
        self.wrapper.is_some()
    }

    /// Tells the tensors that belong in a checkpoint of its family, but have no bearing on text.
    pub fn is_spare(&self) -> impl Fn(&str) -> bool + use<> {
        let own = self.blueprint.spare();
        move |name| wrapper::is_beside_text(name) || own.iter().any(|part| name.contains(part))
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
