//! A model's files, both as they are submitted and as they are stored.

mod adapter;
mod files;
mod header;
mod index;
mod packing;
mod pickle;
mod source;
mod tensor;
mod tensors;
#[cfg(test)]
mod tests;
mod weights;

use serde_json::{Map, Value};

pub(crate) use self::{
    files::{read_optional_json, tokens_at},
    weights::{Table, Weight, Weights},
};
pub use safetensors::Dtype;

pub use self::{
    adapter::{ADAPTER_CONFIG_FILE, AdapterConfig},
    files::{SmallFiles, file_names, open_file, read_json, read_small, size_limit},
    header::{Header, safetensors_header},
    index::{Format, WeightFiles},
    packing::Packing,
    source::Source,
    tensor::Tensor,
    tensors::{Headers, Tensors},
};

pub const CONFIG_FILE: &str = "config.json";
pub const GENERATION_CONFIG_FILE: &str = "generation_config.json";
pub const TOKENIZER_FILE: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG_FILE: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS_FILE: &str = "special_tokens_map.json";
pub(crate) const TEMPLATE_FILE: &str = "chat_template.jinja";
/// Where the processor of a model that can see has its chat template.
pub(crate) const PROCESSOR_TEMPLATE_FILE: &str = "chat_template.json";
/// The digests of the prompts that a judge has learnt from.
pub(crate) const TRAINED_ON_FILE: &str = "trained_on.txt";
pub(crate) const ADDED_TOKENS_FILE: &str = "added_tokens.json";
pub const SENTENCEPIECE_FILE: &str = "tokenizer.model";
pub(crate) const VOCABULARY_FILE: &str = "vocab.json";
pub(crate) const MERGES_FILE: &str = "merges.txt";
pub(crate) const WORDPIECE_FILE: &str = "vocab.txt";

pub type Json = Map<String, Value>;
