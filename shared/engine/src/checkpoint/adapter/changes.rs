//! Sorts an adapter's tensors by the tensor of the base that each one changes.

use std::collections::BTreeMap;

use super::AdapterConfig;
use crate::{architecture::spellings, checkpoint::Tensor};

/// What peft wraps a model in.
const PREFIX: &str = "base_model.model.";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// A trained copy, which takes its place.
    Saved,
    /// The base's own, which is saved in case it was resized.
    Frozen,
    Down,
    Up,
    /// An embedding's factors, whose product is the transpose of its update.
    EmbeddingDown,
    EmbeddingUp,
    /// DoRA's length for each output.
    Magnitude,
    /// What `lora_bias` adds.
    Shift,
    /// The rows of `trainable_token_indices`.
    TokenRows,
}

/// How a name in the adapter ends, how the name in the base ends, and what the one is to the other.
const ENDINGS: [(&str, &str, Part); 11] = [
    (".lora_A.weight", ".weight", Part::Down),
    (".lora_B.weight", ".weight", Part::Up),
    (".lora_B.bias", ".bias", Part::Shift),
    (".lora_embedding_A", ".weight", Part::EmbeddingDown),
    (".lora_embedding_B", ".weight", Part::EmbeddingUp),
    (".lora_magnitude_vector", ".weight", Part::Magnitude),
    (".lora_magnitude_vector.weight", ".weight", Part::Magnitude),
    (".token_adapter.trainable_tokens_delta", ".weight", Part::TokenRows),
    (".token_adapter.base_layer.weight", ".weight", Part::Frozen),
    (".base_layer.weight", ".weight", Part::Frozen),
    (".base_layer.bias", ".bias", Part::Frozen),
];

/// All that an adapter has for one tensor.
#[derive(Clone)]
pub(super) struct Change<P> {
    /// The tensor's name in the trainer's model.
    pub(super) name: String,
    /// The name that the config's patterns are matched with.
    pub(super) layer: String,
    pub(super) parts: BTreeMap<Part, Tensor<P>>,
}

impl<P> Change<P> {
    pub(super) fn replacement(&self) -> Option<&Tensor<P>> {
        self.parts.get(&Part::Saved).or(self.parts.get(&Part::Frozen))
    }
}

pub(super) struct Changes<P>(BTreeMap<String, Change<P>>);

impl<P: Clone> Changes<P> {
    pub(super) fn of<'a>(
        tensors: impl Iterator<Item = &'a Tensor<P>>,
        config: &AdapterConfig,
    ) -> Self
    where
        P: 'a,
    {
        let mut changes = BTreeMap::new();
        for tensor in tensors.filter(|tensor| !tensor.name.contains(".original_module.")) {
            let (name, part) = target_of(&tensor.name);
            let name = stack_of_experts(&name, config).unwrap_or(name);
            let module = name.rsplit_once('.').filter(|_| !config.targets_parameter(&name));
            let layer = module.map_or(&*name, |(module, _)| module).to_owned();
            let empty = Change { name: name.clone(), layer, parts: BTreeMap::new() };
            changes.entry(name).or_insert(empty).parts.insert(part, tensor.clone());
        }
        Self(changes)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Change<P>> {
        spellings(name).iter().find_map(|name| self.0.get(name))
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Change<P>> {
        spellings(name).iter().find_map(|name| self.0.remove(name))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Change<P>> {
        self.0.values()
    }
}

/// peft wraps the module of experts once for each stack that it adapts, that of the gates first, and
/// names the factors by the wrapper alone.
fn stack_of_experts(name: &str, config: &AdapterConfig) -> Option<String> {
    let stack = |block, stack| format!("{block}.experts.{stack}");
    if let Some(block) = name.strip_suffix(".experts.base_layer.weight") {
        return Some(stack(block, "gate_up_proj"));
    }
    let block = name.strip_suffix(".experts.weight")?;
    let stacks = ["down_proj", "gate_up_proj"].map(|it| stack(block, it));
    stacks.into_iter().find(|name| config.targets_parameter(name))
}

fn target_of(name: &str) -> (String, Part) {
    let name = name.strip_prefix(PREFIX).unwrap_or(name);
    let known = ENDINGS.iter().find_map(|&(ending, own_ending, part)| {
        Some((format!("{}{own_ending}", name.strip_suffix(ending)?), part))
    });
    known.unwrap_or_else(|| (name.replace(".modules_to_save.", "."), Part::Saved))
}
