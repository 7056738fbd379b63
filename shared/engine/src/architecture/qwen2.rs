//! Qwen2: Llama with biases on queries, keys and values, and a window for its later layers.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{flag, parse, with_defaults},
    decoder::Decoder,
};
use crate::{ModelError, checkpoint::Json};

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let mut decoder = decoder(config, head)?;
    decoder.attention().for_each(|attention| attention.has_qkv_bias = true);
    Ok(Box::new(decoder))
}

pub(super) fn decoder(config: &Json, head: Head) -> Result<Decoder, ModelError> {
    #[derive(Deserialize)]
    struct Window {
        max_window_layers: usize,
    }
    let defaults = json!({
        "vocab_size": 151_936, "intermediate_size": 22_016, "max_position_embeddings": 32_768,
        "num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28,
    });
    let config = &with_defaults(config, defaults);
    let mut decoder = Decoder::plain(config, head)?;
    if flag(config, "use_sliding_window")? {
        // Despite its name, it counts the layers that have no window.
        let first = parse::<Window>(config)?.max_window_layers;
        decoder.slide(config, |layer| layer >= first)?;
    }
    Ok(decoder)
}
