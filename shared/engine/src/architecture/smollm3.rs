//! SmolLM3: Llama in which some layers have no rotation.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{Size, flag, invalid, parse, with_defaults},
    llama,
};
use crate::checkpoint::Json;

pub(super) const DEFAULT_THETA: f64 = 2e6;

#[derive(Deserialize)]
struct Config {
    /// Despite its name, a layer that has the rotation is marked with 1.
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Size,
}

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({
        "vocab_size": 128_256, "hidden_size": 2048, "intermediate_size": 11_008,
        "num_hidden_layers": 36, "num_attention_heads": 16, "num_key_value_heads": 4,
        "max_position_embeddings": 32_768, "rope_theta": DEFAULT_THETA,
        "no_rope_layer_interval": 4, "tie_word_embeddings": true,
    });
    let config = &with_defaults(config, defaults);
    let mut decoder = llama::decoder(config, head)?;
    let Config { no_rope_layers: marks, no_rope_layer_interval: Size(interval) } = parse(config)?;
    if marks.as_ref().is_some_and(|marks| marks.len() < decoder.layers.len()) {
        return Err(invalid("no_rope_layers must have an entry for each of num_hidden_layers"));
    }
    let has_rope = |layer: usize| match &marks {
        Some(marks) => marks[layer] != 0,
        None => !(layer + 1).is_multiple_of(interval),
    };
    decoder.attention().enumerate().for_each(|(layer, it)| it.rope = has_rope(layer).then_some(0));
    let slides = flag(config, "use_sliding_window")?;
    decoder.slide(config, |layer| slides && !has_rope(layer))?;
    Ok(Box::new(decoder))
}
