//! Llama: the plain decoder, with biases where its config asks for them.

use serde_json::json;

use super::{
    Head, Understood,
    config::{flag, with_defaults},
    decoder::{Decoder, GatedSpec},
};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({"intermediate_size": 11_008, "max_position_embeddings": 2048});
    let config = &with_defaults(config, defaults);
    let mut decoder = Decoder::plain(config, head)?;
    decoder.has_qkv_bias = flag(config, "attention_bias")?;
    decoder.has_output_bias = decoder.has_qkv_bias;
    decoder.feed_forward =
        Box::new(GatedSpec { has_bias: flag(config, "mlp_bias")?, ..decoder.gated });
    Ok(Box::new(decoder))
}
