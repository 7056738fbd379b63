//! Llama: the plain decoder, with biases where its config asks for them.

use serde_json::json;

use super::{
    Head, Understood,
    config::{flag, with_defaults},
    decoder::{Decoder, GatedSpec},
};
use crate::{ModelError, checkpoint::Json};

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({"intermediate_size": 11_008, "max_position_embeddings": 2048});
    let config = &with_defaults(config, defaults);
    Ok(Box::new(decoder(config, head)?))
}

pub(super) fn decoder(config: &Json, head: Head) -> Result<Decoder, ModelError> {
    let mut decoder = Decoder::plain(config, head)?;
    decoder.read_attention_bias(config)?;
    decoder.set_feed_forward(GatedSpec { has_bias: flag(config, "mlp_bias")?, ..decoder.gated });
    Ok(decoder)
}
