//! Qwen3: Qwen2 with a norm on each query and key in place of the biases.

use serde_json::json;

use super::{
    Head, Understood,
    config::{flag, with_defaults},
    qwen2,
};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let config = &with_defaults(config, json!({"head_dim": 128}));
    let mut decoder = qwen2::decoder(config, head)?;
    decoder.has_head_norms = true;
    decoder.has_qkv_bias = flag(config, "attention_bias")?;
    decoder.has_output_bias = decoder.has_qkv_bias;
    Ok(Box::new(decoder))
}
