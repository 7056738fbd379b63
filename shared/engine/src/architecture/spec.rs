//! The tensors that an architecture needs, and the names that checkpoints give them.

use std::fmt::Display;

pub const EMBEDDING: &str = "model.embed_tokens.weight";
pub const LM_HEAD: &str = "lm_head.weight";

/// A checkpoint that was saved from the trunk of a model has its names without one of these, and
/// one that was saved from a trainer's wrapper around it has one more.
const TRUNKS: [&str; 6] =
    ["model.", "transformer.", "bert.", "roberta.", "deberta.", "language_model."];
/// Part of a name in artifacts, and what else checkpoints have for it.
const RENAMINGS: [(&str, &str); 4] = [
    // These came over from TensorFlow.
    ("LayerNorm.weight", "LayerNorm.gamma"),
    ("LayerNorm.bias", "LayerNorm.beta"),
    // As transformers 5 has Mixtral in memory.
    (".block_sparse_moe.", ".mlp."),
    // Within a model that can also see.
    ("model.", "model.language_model."),
];

/// A tensor that a checkpoint must have.
#[derive(Debug, Clone)]
pub struct TensorSpec {
    pub name: String,
    pub shape: Vec<usize>,
    /// Whether it is the weight of a linear layer that artifacts store packed.
    pub is_packed: bool,
    /// Whether it is the weight of a layer that has a column for each output, as GPT-2's do.
    pub(crate) is_transposed: bool,
    /// Less than 1 for an expert of a mixture.
    pub(super) share_of_tokens: f64,
    /// Where else a checkpoint may have it.
    pub(crate) fallback: Option<Fallback>,
}

/// The other name of a tied tensor, of which saving may keep either, or a stack that has the tensor.
#[derive(Debug, Clone)]
pub(crate) struct Fallback {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    /// How many tensors of the same size come before it in there.
    pub(crate) place: usize,
}

impl TensorSpec {
    pub(super) fn float(name: impl Display, shape: &[usize]) -> Self {
        Self {
            name: name.to_string(),
            shape: shape.to_vec(),
            is_packed: false,
            is_transposed: false,
            share_of_tokens: 1.0,
            fallback: None,
        }
    }

    pub(super) fn or_in(self, name: &str, shape: &[usize], place: usize) -> Self {
        let fallback = Fallback { name: name.to_owned(), shape: shape.to_vec(), place };
        Self { fallback: Some(fallback), ..self }
    }

    /// Where it lies if a checkpoint keeps all experts in one tensor.
    pub(crate) fn stack(&self) -> Option<&Fallback> {
        self.fallback.as_ref().filter(|other| other.shape.len() > self.shape.len())
    }

    pub fn stack_name(&self) -> Option<&str> {
        self.stack().map(|stack| stack.name.as_str())
    }

    pub fn numbers(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    pub(super) fn spellings(&self) -> impl Iterator<Item = String> {
        let fallback = self.fallback.iter().map(|fallback| &fallback.name);
        [&self.name].into_iter().chain(fallback).flat_map(|name| spellings(name))
    }
}

/// Every name under which transformers would find a tensor, its own first.
pub(crate) fn spellings(name: &str) -> Vec<String> {
    let renamings = RENAMINGS.iter().filter(|(ours, _)| name.contains(ours));
    let renamed = renamings.map(|(ours, other)| name.replacen(ours, other, 1));
    let whole: Vec<_> = [name.to_owned()].into_iter().chain(renamed).collect();
    let bare =
        whole.iter().filter_map(|name| TRUNKS.iter().find_map(|trunk| name.strip_prefix(trunk)));
    let wrapped = whole.iter().flat_map(|name| TRUNKS.map(|trunk| format!("{trunk}{name}")));
    whole.iter().cloned().chain(bare.map(str::to_owned)).chain(wrapped).collect()
}
