//! Mistral: Llama with a sliding window.

use serde_json::json;

use super::{
    Head, Understood,
    config::{require, with_defaults},
    decoder::Decoder,
};
use crate::{ModelError, checkpoint::Json};

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    // A window of null means full attention, and an absent one does not.
    let config = with_defaults(config, json!({"sliding_window": 4096}));
    let mut decoder = decoder(&config, head)?;
    decoder.slide(&config, |_| true)?;
    Ok(Box::new(decoder))
}

/// Without its window.
pub(super) fn decoder(config: &Json, head: Head) -> Result<Decoder, ModelError> {
    let defaults = json!({
        "intermediate_size": 14_336, "max_position_embeddings": 131_072, "num_key_value_heads": 8,
    });
    let config = &with_defaults(config, defaults);
    // transformers would leave such biases out without a word.
    require(config, "attention_bias", &[json!(false)])?;
    require(config, "mlp_bias", &[json!(false)])?;
    Decoder::plain(config, head)
}
