//! The tensors that an architecture needs, and the names that checkpoints give them.

use std::fmt::Display;

pub const EMBEDDING: &str = "model.embed_tokens.weight";
pub const LM_HEAD: &str = "lm_head.weight";

/// A checkpoint that was saved from the trunk of a model has its names without these.
const TRUNKS: [&str; 4] = ["model.", "transformer.", "bert.", "roberta."];
/// The names that came over from TensorFlow.
const OLD_ENDINGS: [(&str, &str); 2] =
    [("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")];

/// A tensor that a checkpoint must have.
#[derive(Debug, Clone)]
pub struct TensorSpec {
    pub name: String,
    pub shape: Vec<usize>,
    /// Whether it is the weight of a linear layer that artifacts store packed.
    pub is_packed: bool,
    /// The other name of a tied tensor. Saving may keep either.
    pub(super) twin: Option<&'static str>,
}

impl TensorSpec {
    pub(super) fn float(name: impl Display, shape: &[usize]) -> Self {
        Self { name: name.to_string(), shape: shape.to_vec(), is_packed: false, twin: None }
    }

    pub fn numbers(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    /// Every name under which transformers would find it, today's first.
    pub fn spellings(&self) -> Vec<String> {
        let renamed = OLD_ENDINGS
            .iter()
            .filter_map(|(new, old)| Some(format!("{}{old}", self.name.strip_suffix(new)?)));
        let whole: Vec<_> = [self.name.clone()].into_iter().chain(renamed).collect();
        let bare = whole
            .iter()
            .filter_map(|name| TRUNKS.iter().find_map(|trunk| name.strip_prefix(trunk)));
        whole.iter().map(String::as_str).chain(bare).chain(self.twin).map(str::to_owned).collect()
    }
}
