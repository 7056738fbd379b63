//! Ministral 3: Mistral with YaRN, and attention that sharpens far into a text.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{Size, invalid, with_defaults},
    decoder::Sharpening,
    mistral, rope,
};
use crate::checkpoint::Json;

#[derive(Deserialize)]
struct Settings {
    llama_4_scaling_beta: f32,
    original_max_position_embeddings: Size,
}

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({
        "vocab_size": 131_072, "num_hidden_layers": 34, "head_dim": 128, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 262_144,
    });
    let mut config = with_defaults(config, defaults);
    let key = rope::key_in(&config);
    let settings = config.entry(key).or_insert(json!(null));
    if settings.is_null() {
        *settings = json!({
            "rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "mscale": 1.0,
            "mscale_all_dim": 1.0, "original_max_position_embeddings": 16_384,
            "llama_4_scaling_beta": 0.1,
        });
    }
    let Settings { llama_4_scaling_beta: rate, original_max_position_embeddings: Size(period) } =
        Settings::deserialize(&*settings)
            .map_err(|error| invalid(format_args!("{key}: {error}")))?;
    if !(0.0..=100.0).contains(&rate) {
        return Err(invalid("llama_4_scaling_beta must be from 0 to 100"));
    }
    let mut decoder = mistral::decoder(&config, head)?;
    decoder.slide_all(&config)?;
    decoder.attention().for_each(|it| it.sharpening = Some(Sharpening { rate, period }));
    Ok(Box::new(decoder))
}
