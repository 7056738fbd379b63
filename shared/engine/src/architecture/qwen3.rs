//! Qwen3: Qwen2 with a norm on each query and key in place of the biases.

use serde_json::json;

use super::{Head, Understood, config::with_defaults, qwen2};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let config = &with_defaults(config, json!({"head_dim": 128}));
    let mut decoder = qwen2::decoder(config, head)?;
    decoder.attention().for_each(|attention| attention.has_head_norms = true);
    decoder.read_attention_bias(config)?;
    Ok(Box::new(decoder))
}
