//! Gemma 4: Gemma 3 with wider heads for full attention, and layers that share keys and values.
//! The small ones also have per-layer embeddings, and one has a mixture of experts.

mod attention;
mod mixture;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use self::mixture::MixtureSpec;
use super::{
    Head, Understood,
    config::{Size, flag, invalid, parse, require, with_defaults},
    decoder::{Decoder, GatedSpec, LayerInputsSpec},
    gemma3,
};
use crate::{ModelError, checkpoint::Json};

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({
        "vocab_size": 262_144, "num_hidden_layers": 30, "sliding_window": 512,
        "vocab_size_per_layer_input": 262_144, "hidden_size_per_layer_input": 256,
    });
    let config = &with_defaults(config, defaults);
    // Text is read from left to right either way.
    require(config, "use_bidirectional_attention", &[json!("vision")])?;
    let mut decoder = gemma3::decoder(config, head)?;
    let first_to_borrow = attention::adapt(&mut decoder, config)?;
    decoder.layer_inputs = layer_inputs(&decoder, config)?;

    let is_widened = flag(config, "use_double_wide_mlp")?;
    let has_experts = flag(config, "enable_moe_block")?;
    let mixture = has_experts.then(|| MixtureSpec::read(&decoder, config)).transpose()?;
    for (index, layer) in decoder.layers.iter_mut().enumerate() {
        let times = if is_widened && index >= first_to_borrow { 2 } else { 1 };
        let dense = GatedSpec { intermediate: times * decoder.gated.intermediate, ..decoder.gated };
        layer.has_scale = true;
        layer.feed_forward = match mixture {
            Some(mixture) => Arc::new(MixtureSpec { dense, ..mixture }),
            None => Arc::new(dense),
        };
    }
    Ok(Box::new(decoder))
}

/// The text model of the release that has no separate encoder of pictures.
pub(super) fn understand_unified(config: &Json, head: Head) -> Understood {
    let defaults = json!({"max_position_embeddings": 262_144, "sliding_window": 1024});
    let mut config = with_defaults(config, defaults);
    // Its class has neither.
    config.insert("hidden_size_per_layer_input".to_owned(), 0.into());
    config.shift_remove("enable_moe_block");
    understand(&config, head)
}

fn layer_inputs(decoder: &Decoder, config: &Json) -> Result<Option<LayerInputsSpec>, ModelError> {
    #[derive(Deserialize)]
    struct Config {
        vocab_size_per_layer_input: Size,
        hidden_size_per_layer_input: Size<4096>,
    }
    if config["hidden_size_per_layer_input"].is_null() || config["hidden_size_per_layer_input"] == 0
    {
        return Ok(None);
    }
    let Config { vocab_size_per_layer_input: Size(vocabulary), hidden_size_per_layer_input } =
        parse(config)?;
    if vocabulary < decoder.dimensions.vocabulary {
        return Err(invalid("vocab_size_per_layer_input is less than vocab_size"));
    }
    Ok(Some(LayerInputsSpec {
        vocabulary,
        layers: decoder.layers.len(),
        width: hidden_size_per_layer_input.0,
        norm: decoder.norm,
        activation: decoder.gated.activation,
    }))
}
