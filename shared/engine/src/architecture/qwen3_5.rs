//! Qwen3.5: linear attention in most layers, and gated attention in the rest.

use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::DeltaHeads;

use super::{
    Head, Understood,
    config::{LayerType, Size, invalid, parse, with_defaults},
    decoder::{Decoder, DeltaNetSpec, MixerSpec},
};
use crate::{ModelError, checkpoint::Json};

/// A state grows with the product of three of these.
type StateSize = Size<4096>;

#[derive(Deserialize)]
struct Config {
    linear_num_key_heads: StateSize,
    linear_num_value_heads: StateSize,
    linear_key_head_dim: StateSize,
    linear_value_head_dim: StateSize,
    linear_conv_kernel_dim: StateSize,
    full_attention_interval: Size,
}

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    Ok(Box::new(decoder(config, head)?))
}

pub(super) fn decoder(config: &Json, head: Head) -> Result<Decoder, ModelError> {
    let defaults = json!({
        "vocab_size": 248_320, "intermediate_size": 12_288, "num_attention_heads": 16,
        "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32_768,
        "partial_rotary_factor": 0.25, "full_attention_interval": 4, "linear_num_key_heads": 16,
        "linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
    });
    let config = &with_defaults(config, defaults);
    let mut decoder = Decoder::unrotated(config, head)?;
    decoder.ropes.push(decoder.read_rope(config)?);
    decoder.norm.offset = 1.0;
    decoder.attention().for_each(|it| (it.has_head_norms, it.has_gate) = (true, true));
    decoder.read_attention_bias(config)?;

    let sizes: Config = parse(config)?;
    let heads = DeltaHeads {
        keys: sizes.linear_num_key_heads.0,
        values: sizes.linear_num_value_heads.0,
        key_dim: sizes.linear_key_head_dim.0,
        value_dim: sizes.linear_value_head_dim.0,
        taps: sizes.linear_conv_kernel_dim.0,
    };
    if !heads.values.is_multiple_of(heads.keys) {
        return Err(invalid("linear_num_key_heads must divide linear_num_value_heads"));
    }
    let by_default = |layer: usize| !(layer + 1).is_multiple_of(sizes.full_attention_interval.0);
    let marks = LayerType::Linear.marks(config, decoder.layers.len(), by_default)?;
    let linear = MixerSpec::DeltaNet(DeltaNetSpec { heads, activation: decoder.gated.activation });
    for (layer, _) in decoder.layers.iter_mut().zip(marks).filter(|&(_, is_linear)| is_linear) {
        layer.mixer = linear;
    }
    Ok(decoder)
}
