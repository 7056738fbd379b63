//! GPT-2 with a classification head.
//!
//! Its layers are `Conv1D`s, which compressed-tensors does not pack. Artifacts therefore keep them as
//! floats, and they are rounded to eight bits as they are loaded.

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::{Activation, Heads, Rows};

use super::{
    Blueprint, Dimensions, Head, Network, TensorSpec, Understood,
    config::{Epsilon, Layers, Size, activation, invalid, parse, require, with_defaults},
    parts::{Dense, DenseSpec, LayerNorm, LayerNormSpec, Linear},
};
use crate::{
    ModelError,
    batch::Batch,
    checkpoint::{Json, Table, Weights},
};

const TOKENS: &str = "transformer.wte.weight";
const POSITIONS: &str = "transformer.wpe.weight";

#[derive(Deserialize)]
struct Config {
    vocab_size: Size,
    n_positions: Size,
    n_embd: Size,
    n_layer: Layers,
    n_head: Size,
    n_inner: Option<Size>,
    layer_norm_epsilon: Epsilon,
}

struct Gpt2Spec {
    config: Config,
    activation: Activation,
    score: DenseSpec,
}

pub(super) fn understand(json: &Json, head: Head) -> Understood {
    require(json, "scale_attn_weights", &[json!(true)])?;
    require(json, "scale_attn_by_inverse_layer_idx", &[json!(false)])?;
    let defaults = json!({
        "vocab_size": 50_257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new",
    });
    let json = &with_defaults(json, defaults);
    let config: Config = parse(json)?;
    if !config.n_embd.0.is_multiple_of(config.n_head.0) {
        return Err(invalid("n_head must divide n_embd"));
    }
    Ok(Box::new(Gpt2Spec {
        activation: activation(json, "activation_function")?,
        score: DenseSpec::score(head.labels(), config.n_embd.0),
        config,
    }))
}

impl Config {
    fn norm(&self, name: &str) -> LayerNormSpec {
        LayerNormSpec {
            name: format!("transformer.{name}"),
            width: self.n_embd.0,
            epsilon: self.layer_norm_epsilon.0,
            has_bias: true,
        }
    }

    fn norms(&self, layer: usize) -> [LayerNormSpec; 2] {
        [1, 2].map(|number| self.norm(&format!("h.{layer}.ln_{number}")))
    }

    /// Each with its shape, `[inputs, outputs]`.
    fn linears(&self, layer: usize) -> [(String, [usize; 2]); 4] {
        let hidden = self.n_embd.0;
        let inner = self.n_inner.map_or(4 * hidden, |size| size.0);
        [
            ("attn.c_attn", [hidden, 3 * hidden]),
            ("attn.c_proj", [hidden, hidden]),
            ("mlp.c_fc", [hidden, inner]),
            ("mlp.c_proj", [inner, hidden]),
        ]
        .map(|(name, shape)| (format!("transformer.h.{layer}.{name}"), shape))
    }

    fn load_block(&self, weights: &Weights, layer: usize) -> Result<Block, ModelError> {
        let [ln_1, ln_2] = self.norms(layer).map(|norm| norm.load(weights));
        let [c_attn, attn_proj, c_fc, mlp_proj] = self.linears(layer).map(|(name, shape)| {
            let weight = weights.transposed(&format!("{name}.weight"), shape)?;
            Ok::<_, ModelError>(Linear {
                weight,
                bias: weights.vector(&format!("{name}.bias"), shape[1])?,
            })
        });
        Ok(Block {
            ln_1: ln_1?,
            c_attn: c_attn?,
            attn_proj: attn_proj?,
            ln_2: ln_2?,
            c_fc: c_fc?,
            mlp_proj: mlp_proj?,
        })
    }
}

impl Blueprint for Gpt2Spec {
    fn dimensions(&self) -> Dimensions {
        let (config, heads) = (&self.config, self.config.n_head.0);
        Dimensions {
            vocabulary: config.vocab_size.0,
            context: config.n_positions.0,
            layers: config.n_layer.0,
            heads: Heads { queries: heads, keys: heads, dim: config.n_embd.0 / heads },
            is_bidirectional: false,
        }
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let (config, hidden) = (&self.config, self.config.n_embd.0);
        let tables = [(TOKENS, config.vocab_size.0), (POSITIONS, config.n_positions.0)];
        let mut tensors =
            Vec::from(tables.map(|(name, rows)| TensorSpec::float(name, &[rows, hidden])));
        tensors.extend(self.score.tensors());
        tensors.extend(config.norm("ln_f").tensors());
        for layer in 0..config.n_layer.0 {
            tensors.extend(config.norms(layer).iter().flat_map(LayerNormSpec::tensors));
            for (name, shape) in config.linears(layer) {
                let weight = TensorSpec::float(format_args!("{name}.weight"), &shape);
                tensors.push(TensorSpec { is_transposed: true, ..weight });
                tensors.push(TensorSpec::float(format_args!("{name}.bias"), &shape[1..]));
            }
        }
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let (config, hidden) = (&self.config, self.config.n_embd.0);
        let blocks =
            (0..config.n_layer.0).into_par_iter().map(|layer| config.load_block(weights, layer));
        Ok(Box::new(Gpt2 {
            wte: weights.table(TOKENS, [config.vocab_size.0, hidden])?,
            wpe: weights.table(POSITIONS, [config.n_positions.0, hidden])?,
            blocks: blocks.collect::<Result<_, _>>()?,
            ln_f: config.norm("ln_f").load(weights)?,
            score: self.score.load(weights)?,
            activation: self.activation,
            heads: self.dimensions().heads,
        }))
    }
}

struct Gpt2 {
    wte: Table,
    wpe: Table,
    blocks: Vec<Block>,
    ln_f: LayerNorm,
    score: Dense,
    activation: Activation,
    heads: Heads,
}

struct Block {
    ln_1: LayerNorm,
    c_attn: Linear,
    attn_proj: Linear,
    ln_2: LayerNorm,
    c_fc: Linear,
    mlp_proj: Linear,
}

impl Network for Gpt2 {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let cpu = batch.cpu;
        let mut hidden = self.wte.lookup(batch.tokens().into_iter());
        hidden.add(&self.wpe.lookup(batch.positions().into_iter()));
        for (index, block) in self.blocks.iter().enumerate() {
            let mut qkv = block.c_attn.apply(cpu, &block.ln_1.apply(cpu, &hidden));
            batch.remember(index, &qkv);
            if index + 1 == self.blocks.len() {
                batch.narrow([&mut hidden, &mut qkv]);
            }
            let attended = cpu.attend(self.heads, &qkv, &batch.queries(index, self.heads, None));
            hidden.add(&block.attn_proj.apply(cpu, &attended));

            let mut inner = block.c_fc.apply(cpu, &block.ln_2.apply(cpu, &hidden));
            cpu.activate(self.activation, &mut inner);
            hidden.add(&block.mlp_proj.apply(cpu, &inner));
        }
        self.score.apply(cpu, &self.ln_f.apply(cpu, &hidden))
    }
}
