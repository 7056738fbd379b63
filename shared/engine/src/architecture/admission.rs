//! What is asked of a config when it is submitted, and not when its artifact is loaded.
//!
//! An artifact must load for good, and mean what it meant when it was stored. So a key that is newly
//! understood is rewritten or refused here, and the families read only what comes of that.

use serde_json::json;

use super::{Architecture, config::require, mixtral, rope, smollm3};
use crate::{ModelError, checkpoint::Json};

/// A `model_type`, another name for one of its settings, and the setting. The other name wins.
const ALIASES: [(&str, &str, &str); 6] = [
    ("gpt2", "hidden_size", "n_embd"),
    ("gpt2", "max_position_embeddings", "n_positions"),
    ("gpt2", "num_attention_heads", "n_head"),
    ("gpt2", "num_hidden_layers", "n_layer"),
    ("mixtral", "num_experts", "num_local_experts"),
    ("qwen3_moe", "num_local_experts", "num_experts"),
];

pub(super) fn resolve_aliases(config: &mut Json, model_type: &str) {
    for (_, alias, setting) in ALIASES.into_iter().filter(|(family, ..)| *family == model_type) {
        if let Some(value) = config.shift_remove(alias) {
            config.insert(setting.to_owned(), value);
        }
    }
}

/// The keys that transformers reads for every family, outside the family's own code.
pub(super) fn check(config: &Json, architecture: &Architecture) -> Result<(), ModelError> {
    let is_causal = !architecture.dimensions().is_bidirectional;
    require(config, "is_causal", &[is_causal.into()])?;
    // Gemma 4 reads this itself.
    if !architecture.model_type.starts_with("gemma4") {
        require(config, "per_layer_config", &[json!({})])?;
    }
    require(config, "configuration_files", &[json!([])])?;
    let default_theta = match architecture.model_type.as_str() {
        "mixtral" => mixtral::DEFAULT_THETA,
        "smollm3" => smollm3::DEFAULT_THETA,
        _ => rope::DEFAULT_THETA,
    };
    rope::check_layouts_agree(config, default_theta)
}
