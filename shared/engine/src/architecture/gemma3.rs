//! Gemma 3: norms on both sides of each half, and a short window in five layers of six.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{Positive, Size, activation, parse, require, with_defaults},
    decoder::Decoder,
    rope::{ByType, Rope},
};
use crate::{ModelError, checkpoint::Json};

/// For full attention, and for sliding attention.
const ROPES: [ByType; 2] = [
    ByType { is_sliding: false, theta: ("rope_theta", 1e6), is_scaled: true },
    ByType { is_sliding: true, theta: ("rope_local_base_freq", 1e4), is_scaled: false },
];

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    #[derive(Deserialize)]
    struct Config {
        query_pre_attn_scalar: Positive,
        sliding_window_pattern: Size,
    }
    let defaults = json!({
        "vocab_size": 262_208, "num_hidden_layers": 26, "sliding_window": 4096,
        "query_pre_attn_scalar": 256, "sliding_window_pattern": 6,
    });
    let config = &with_defaults(config, defaults);
    require(config, "use_bidirectional_attention", &[json!(false)])?;
    let Config { query_pre_attn_scalar, sliding_window_pattern: Size(period) } = parse(config)?;
    let mut decoder = decoder(config, head)?;
    decoder.norm.offset = 1.0;
    let marks = decoder.slide(config, |layer| !(layer + 1).is_multiple_of(period))?;
    for (attention, slides) in decoder.attention().zip(marks) {
        attention.rope = Some(slides.into());
        attention.scale = query_pre_attn_scalar.0.sqrt().recip() as f32;
    }
    let dimensions = decoder.dimensions;
    for by_type in ROPES {
        decoder.ropes.push(Rope::by_type(
            config,
            by_type,
            dimensions.context,
            dimensions.heads.dim,
        )?);
    }
    Ok(Box::new(decoder))
}

/// What Gemma 4 has too. It has neither windows nor rotations yet.
pub(super) fn decoder(config: &Json, head: Head) -> Result<Decoder, ModelError> {
    #[derive(Deserialize)]
    struct Cap {
        final_logit_softcapping: Option<Positive>,
    }
    let defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
        "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131_072,
        "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
    });
    let mut config = with_defaults(config, defaults);
    // Gemma's classes do not read this, though some configs have it.
    config.shift_remove("hidden_act");
    let mut decoder = Decoder::unrotated(&config, head)?;
    decoder.gated.activation = activation(&config, "hidden_activation")?;
    decoder.set_feed_forward(decoder.gated);
    decoder.read_attention_bias(&config)?;
    decoder.attention().for_each(|attention| attention.has_head_norms = true);
    decoder.layers.iter_mut().for_each(|layer| layer.has_output_norms = true);
    decoder.embedding_scale = (decoder.norm.width as f32).sqrt();
    decoder.logit_cap = parse::<Cap>(&config)?.final_logit_softcapping.map(|cap| cap.0 as f32);
    Ok(decoder)
}
