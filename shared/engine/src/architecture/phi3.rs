//! Phi-3 and Phi-4: Mistral with fused projections, LongRoPE, and heads that may turn only in part.

use serde_json::json;

use super::{
    Head, Understood,
    config::with_defaults,
    decoder::{Decoder, GatedSpec, Keys},
    rope,
};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({
        "vocab_size": 32_064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
    });
    let mut config = with_defaults(config, defaults);
    // The first releases had other names for LongRoPE.
    if let Some(settings) = config.get_mut(rope::key_in(&config))
        && let Some(kind) = settings.get("rope_type").or(settings.get("type"))
        && (kind == "su" || kind == "yarn")
    {
        settings["rope_type"] = "longrope".into();
    }
    let mut decoder = Decoder::unrotated(&config, head)?;
    decoder.ropes.push(decoder.read_rope(&config)?);
    decoder.slide_all(&config)?;
    decoder.attention().for_each(|attention| attention.keys = Keys::Fused);
    decoder.set_feed_forward(GatedSpec { is_fused: true, ..decoder.gated });
    Ok(Box::new(decoder))
}
