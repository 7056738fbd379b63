//! Qwen3-MoE: Qwen3 with a mixture of experts in some layers, or in all.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::{
    Head, Understood,
    config::{Size, flag, parse, with_defaults},
    decoder::{Decoder, GatedSpec, MixtureSpec, Routing, Storage},
};
use crate::{ModelError, checkpoint::Json};

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    #[derive(Deserialize)]
    struct Sparsity {
        decoder_sparse_step: Size,
        mlp_only_layers: Option<Vec<usize>>,
    }
    let defaults = json!({
        "vocab_size": 151_936, "hidden_size": 2048, "intermediate_size": 6144,
        "num_hidden_layers": 24, "num_key_value_heads": 4, "max_position_embeddings": 32_768,
        "sliding_window": 4096, "decoder_sparse_step": 1, "moe_intermediate_size": 768,
        "num_experts": 128, "num_experts_per_tok": 8,
    });
    let config = &with_defaults(config, defaults);
    let mut decoder = Decoder::plain(config, head)?;
    decoder.attention().for_each(|attention| attention.has_head_norms = true);
    decoder.read_attention_bias(config)?;
    if flag(config, "use_sliding_window")? {
        decoder.slide_all(config)?;
    }
    let mut mixture = mixture(config, &decoder)?;
    mixture.routing.renormalizes = flag(config, "norm_topk_prob")?;
    let Sparsity { decoder_sparse_step: Size(step), mlp_only_layers } = parse(config)?;
    let dense = mlp_only_layers.unwrap_or_default();
    for (index, layer) in decoder.layers.iter_mut().enumerate() {
        if (index + 1).is_multiple_of(step) && !dense.contains(&index) {
            layer.feed_forward = Arc::new(mixture);
        }
    }
    Ok(Box::new(decoder))
}

pub(super) fn mixture(config: &Json, decoder: &Decoder) -> Result<MixtureSpec, ModelError> {
    #[derive(Deserialize)]
    struct Config {
        num_experts: Size,
        num_experts_per_tok: Size,
        moe_intermediate_size: Size,
    }
    let Config { num_experts, num_experts_per_tok, moe_intermediate_size } = parse(config)?;
    let chosen = ("num_experts_per_tok", num_experts_per_tok.0);
    Ok(MixtureSpec {
        block: "mlp",
        storage: Storage::Apart(GatedSpec::USUAL_NAMES),
        expert: GatedSpec { intermediate: moe_intermediate_size.0, ..decoder.gated },
        routing: Routing::new(num_experts.0, chosen, decoder.layers.len())?,
        shared: None,
    })
}
