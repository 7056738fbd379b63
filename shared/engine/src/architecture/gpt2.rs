//! GPT-2 with a classification head.
//!
//! Its layers are `Conv1D`s, which compressed-tensors does not pack. Artifacts therefore keep them as
//! floats, and they are rounded to eight bits as they are loaded.

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_kernels::{Cpu, Heads, Matrix, Rows};

use super::{Dimensions, Family, Layers, Network, Size, TensorSpec, parse, require};
use crate::{
    ModelError,
    batch::Batch,
    checkpoint::{CONFIG_FILE, Json, Table, Weights},
};

const TOKENS: &str = "transformer.wte.weight";
const POSITIONS: &str = "transformer.wpe.weight";
const FINAL_NORM: &str = "transformer.ln_f";
const SCORE: &str = "score.weight";

#[derive(Deserialize)]
struct Config {
    vocab_size: Size,
    n_positions: Size,
    n_embd: Size,
    n_layer: Layers,
    n_head: Size,
    n_inner: Option<Size>,
    layer_norm_epsilon: Option<f32>,
    num_labels: Option<usize>,
    id2label: Option<serde_json::Map<String, Value>>,
}

pub(super) fn classifier(json: &Json) -> Result<Box<dyn Family>, ModelError> {
    require(json, "activation_function", &[json!("gelu_new"), json!("gelu_pytorch_tanh")])?;
    require(json, "scale_attn_weights", &[json!(true)])?;
    require(json, "scale_attn_by_inverse_layer_idx", &[json!(false)])?;
    let config: Config = parse(json)?;
    if !config.n_embd.0.is_multiple_of(config.n_head.0) {
        return Err(ModelError::malformed(CONFIG_FILE, "n_head must divide n_embd"));
    }
    if !(1..=2).contains(&config.labels()) {
        return Err(ModelError::UnsupportedSetting {
            setting: "num_labels",
            value: config.labels().to_string(),
        });
    }
    Ok(Box::new(config))
}

impl Config {
    fn labels(&self) -> usize {
        self.id2label.as_ref().map(|labels| labels.len()).or(self.num_labels).unwrap_or(2)
    }

    fn norms(layer: usize) -> [String; 2] {
        [1, 2].map(|number| format!("transformer.h.{layer}.ln_{number}"))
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

    fn load_norm(&self, weights: &Weights, name: &str) -> Result<Norm, ModelError> {
        let [weight, bias] =
            ["weight", "bias"].map(|part| weights.vector(&format!("{name}.{part}"), self.n_embd.0));
        Ok(Norm { weight: weight?, bias: bias?, epsilon: self.layer_norm_epsilon.unwrap_or(1e-5) })
    }

    fn load_block(&self, weights: &Weights, layer: usize) -> Result<Block, ModelError> {
        let [ln_1, ln_2] = Self::norms(layer).map(|name| self.load_norm(weights, &name));
        let [c_attn, attn_proj, c_fc, mlp_proj] = self.linears(layer).map(|(name, shape)| {
            let weight = weights.transposed(&format!("{name}.weight"), shape)?;
            Ok::<_, ModelError>(Conv1D {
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

impl Family for Config {
    fn dimensions(&self) -> Dimensions {
        let heads = self.n_head.0;
        Dimensions {
            vocabulary: self.vocab_size.0,
            context: self.n_positions.0,
            layers: self.n_layer.0,
            heads: Heads { queries: heads, keys: heads, dim: self.n_embd.0 / heads, window: None },
        }
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let hidden = self.n_embd.0;
        let tables =
            [(TOKENS, self.vocab_size.0), (POSITIONS, self.n_positions.0), (SCORE, self.labels())];
        let mut tensors =
            Vec::from(tables.map(|(name, rows)| TensorSpec::float(name, &[rows, hidden])));
        let mut add = |name: &str, weight: &[usize], bias| {
            tensors.push(TensorSpec::float(format_args!("{name}.weight"), weight));
            tensors.push(TensorSpec::float(format_args!("{name}.bias"), &[bias]));
        };
        add(FINAL_NORM, &[hidden], hidden);
        for layer in 0..self.n_layer.0 {
            Self::norms(layer).iter().for_each(|name| add(name, &[hidden], hidden));
            self.linears(layer).iter().for_each(|(name, shape)| add(name, shape, shape[1]));
        }
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let hidden = self.n_embd.0;
        let blocks =
            (0..self.n_layer.0).into_par_iter().map(|layer| self.load_block(weights, layer));
        Ok(Box::new(Gpt2 {
            wte: weights.table(TOKENS, [self.vocab_size.0, hidden])?,
            wpe: weights.table(POSITIONS, [self.n_positions.0, hidden])?,
            blocks: blocks.collect::<Result<_, _>>()?,
            ln_f: self.load_norm(weights, FINAL_NORM)?,
            score: weights.table(SCORE, [self.labels(), hidden])?.lookup(0..self.labels()),
        }))
    }
}

struct Gpt2 {
    wte: Table,
    wpe: Table,
    blocks: Vec<Block>,
    ln_f: Norm,
    score: Rows,
}

struct Block {
    ln_1: Norm,
    c_attn: Conv1D,
    attn_proj: Conv1D,
    ln_2: Norm,
    c_fc: Conv1D,
    mlp_proj: Conv1D,
}

struct Norm {
    weight: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl Norm {
    fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        cpu.layer_norm(input, &self.weight, &self.bias, self.epsilon)
    }
}

struct Conv1D {
    weight: Matrix,
    bias: Vec<f32>,
}

impl Conv1D {
    fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        let mut output = cpu.matmul(input, &self.weight);
        output.add_bias(&self.bias);
        output
    }
}

impl Network for Gpt2 {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let cpu = batch.cpu;
        let mut hidden = self.wte.lookup(batch.tokens().into_iter());
        hidden.add(&self.wpe.lookup(batch.positions().into_iter()));
        for (index, block) in self.blocks.iter().enumerate() {
            let qkv = block.c_attn.apply(cpu, &block.ln_1.apply(cpu, &hidden));
            let attended = batch.attend(index, &qkv, &mut hidden);
            hidden.add(&block.attn_proj.apply(cpu, &attended));

            let inner = cpu.matmul(&block.ln_2.apply(cpu, &hidden), &block.c_fc.weight);
            hidden.add(&block.mlp_proj.apply(cpu, &cpu.gelu(&inner, &block.c_fc.bias)));
        }
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
        let last = self.ln_f.apply(cpu, &hidden);
        let logits =
            last.iter().flat_map(|row| self.score.iter().map(move |label| dot(row, label)));
        Rows::new(self.score.count(), logits.collect())
    }
}
