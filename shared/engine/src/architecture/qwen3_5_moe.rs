//! Qwen3.5's mixture: Qwen3-MoE's experts, and one more that every token goes to.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{Size, parse, with_defaults},
    decoder::{GatedSpec, MixtureSpec},
    qwen3_5, qwen3_moe,
};
use crate::checkpoint::Json;

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    #[derive(Deserialize)]
    struct Shared {
        shared_expert_intermediate_size: Size,
    }
    let defaults = json!({
        "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "num_experts": 256,
        "num_experts_per_tok": 8, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    });
    let config = &with_defaults(config, defaults);
    let mut decoder = qwen3_5::decoder(config, head)?;
    let Shared { shared_expert_intermediate_size: Size(intermediate) } = parse(config)?;
    let shared = Some(GatedSpec { intermediate, ..decoder.gated });
    decoder.set_feed_forward(MixtureSpec { shared, ..qwen3_moe::mixture(config, &decoder)? });
    Ok(Box::new(decoder))
}
