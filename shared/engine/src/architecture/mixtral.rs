//! Mixtral: Mistral with a mixture of experts in every layer.

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{Size, parse, with_defaults},
    decoder::{MixtureSpec, Routing, Storage},
    mistral,
};
use crate::checkpoint::Json;

pub(super) const DEFAULT_THETA: f64 = 1e6;

#[derive(Deserialize)]
struct Config {
    num_local_experts: Size,
    num_experts_per_tok: Size,
}

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({
        "rope_theta": DEFAULT_THETA, "rms_norm_eps": 1e-5, "num_local_experts": 8,
        "num_experts_per_tok": 2,
    });
    let config = &with_defaults(config, defaults);
    let mut decoder = mistral::decoder(config, head)?;
    decoder.slide_all(config)?;
    let Config { num_local_experts: Size(experts), num_experts_per_tok: Size(chosen) } =
        parse(config)?;
    decoder.set_feed_forward(MixtureSpec {
        block: "block_sparse_moe",
        storage: Storage::Apart(["w1", "w3", "w2"]),
        expert: decoder.gated,
        routing: Routing::new(experts, ("num_experts_per_tok", chosen), decoder.layers.len())?,
        shared: None,
    });
    Ok(Box::new(decoder))
}
