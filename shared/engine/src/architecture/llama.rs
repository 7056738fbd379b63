//! Llama, and Mistral, which is Llama with a sliding window.

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::{Heads, Matrix, Rows};

use super::{Dimensions, Family, Layers, Network, Size, TensorSpec, parse, require};
use crate::{
    ModelError,
    batch::Batch,
    checkpoint::{CONFIG_FILE, Json, Table, Weights},
};

#[derive(Deserialize)]
struct RawConfig {
    vocab_size: Size,
    hidden_size: Size,
    intermediate_size: Size,
    num_hidden_layers: Layers,
    num_attention_heads: Size,
    num_key_value_heads: Option<Size>,
    head_dim: Option<Size>,
    max_position_embeddings: Option<Size>,
    rms_norm_eps: Option<f32>,
    rope_theta: Option<f32>,
    sliding_window: Option<Size>,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Clone, Copy)]
struct Config {
    dimensions: Dimensions,
    hidden: usize,
    intermediate: usize,
    epsilon: f32,
    theta: f32,
    tied: bool,
}

// The defaults in this file are those of transformers.
pub(super) fn llama(config: &Json) -> Result<Box<dyn Family>, ModelError> {
    let raw = RawConfig { sliding_window: None, ..parse(config)? };
    understand(config, &raw, 2048)
}

pub(super) fn mistral(config: &Json) -> Result<Box<dyn Family>, ModelError> {
    let mut raw: RawConfig = parse(config)?;
    // Null means full attention, and absent does not.
    if !config.contains_key("sliding_window") {
        raw.sliding_window = Some(Size(4096));
    }
    understand(config, &raw, 131_072)
}

fn understand(
    config: &Json,
    raw: &RawConfig,
    default_context: usize,
) -> Result<Box<dyn Family>, ModelError> {
    require(config, "hidden_act", &[json!("silu"), json!("swish")])?;
    require(config, "attention_bias", &[json!(false)])?;
    require(config, "mlp_bias", &[json!(false)])?;
    require(config, "partial_rotary_factor", &[json!(1.0), json!(1)])?;

    let (hidden, queries) = (raw.hidden_size.0, raw.num_attention_heads.0);
    let heads = Heads {
        queries,
        keys: raw.num_key_value_heads.map_or(queries, |size| size.0),
        dim: raw.head_dim.map_or(hidden / queries, |size| size.0),
        window: raw.sliding_window.map(|size| size.0),
    };
    if !queries.is_multiple_of(heads.keys) || heads.dim == 0 || !heads.dim.is_multiple_of(2) {
        let detail =
            "num_key_value_heads must divide num_attention_heads, and a head's size must be even";
        return Err(ModelError::malformed(CONFIG_FILE, detail));
    }
    let theta = nested_theta(config)?.or(raw.rope_theta).unwrap_or(10_000.0);
    let epsilon = raw.rms_norm_eps.unwrap_or(1e-6);
    if !(theta.is_normal() && theta > 0.0 && (0.0..1.0).contains(&epsilon)) {
        return Err(ModelError::malformed(
            CONFIG_FILE,
            "rope_theta must be above 0, and rms_norm_eps from 0 up to 1",
        ));
    }
    Ok(Box::new(Config {
        dimensions: Dimensions {
            vocabulary: raw.vocab_size.0,
            context: raw.max_position_embeddings.map_or(default_context, |size| size.0),
            layers: raw.num_hidden_layers.0,
            heads,
        },
        hidden,
        intermediate: raw.intermediate_size.0,
        epsilon,
        theta,
        tied: raw.tie_word_embeddings,
    }))
}

/// transformers 5 keeps theta inside `rope_parameters`, which replaced `rope_scaling`.
fn nested_theta(config: &Json) -> Result<Option<f32>, ModelError> {
    let mut theta = None;
    for setting in ["rope_parameters", "rope_scaling"] {
        let Some(rope) = config.get(setting).filter(|rope| !rope.is_null()) else { continue };
        let is_plain = rope.as_object().is_some_and(|fields| {
            fields.iter().all(|(key, value)| match key.as_str() {
                "rope_theta" => value.is_number(),
                "rope_type" | "type" => value == "default",
                _ => false,
            })
        });
        if !is_plain {
            return Err(ModelError::UnsupportedSetting { setting, value: rope.to_string() });
        }
        theta = rope["rope_theta"].as_f64().map(|theta| theta as f32).or(theta);
    }
    Ok(theta)
}

const EMBEDDING: &str = "model.embed_tokens.weight";
const FINAL_NORM: &str = "model.norm.weight";
const HEAD: &str = "lm_head.weight";

/// Linear layers that read the same input and run as one: their names and outputs, and the inputs.
type Fused = (Vec<(String, usize)>, usize);

impl Config {
    fn norms(layer: usize) -> [String; 2] {
        ["input", "post_attention"]
            .map(|place| format!("model.layers.{layer}.{place}_layernorm.weight"))
    }

    fn linears(&self, layer: usize) -> [Fused; 4] {
        let Self { hidden, intermediate, dimensions: Dimensions { heads, .. }, .. } = *self;
        let (queries, keys) = (heads.queries * heads.dim, heads.keys * heads.dim);
        let named =
            |name: &str, outputs| (format!("model.layers.{layer}.{name}_proj.weight"), outputs);
        [
            (
                vec![
                    named("self_attn.q", queries),
                    named("self_attn.k", keys),
                    named("self_attn.v", keys),
                ],
                hidden,
            ),
            (vec![named("self_attn.o", hidden)], queries),
            (vec![named("mlp.gate", intermediate), named("mlp.up", intermediate)], hidden),
            (vec![named("mlp.down", hidden)], intermediate),
        ]
    }

    fn load_layer(&self, weights: &Weights, layer: usize) -> Result<Layer, ModelError> {
        let [input_norm, attention_norm] =
            Self::norms(layer).map(|name| weights.vector(&name, self.hidden));
        let [qkv, o, gate_up, down] =
            self.linears(layer).map(|(parts, inputs)| weights.fused(&parts, inputs));
        Ok(Layer {
            input_layernorm: input_norm?,
            qkv_proj: qkv?,
            o_proj: o?,
            post_attention_layernorm: attention_norm?,
            gate_up_proj: gate_up?,
            down_proj: down?,
        })
    }
}

impl Family for Config {
    fn dimensions(&self) -> Dimensions {
        self.dimensions
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let table = [self.dimensions.vocabulary, self.hidden];
        let mut tensors = vec![
            TensorSpec::float(EMBEDDING, &table),
            TensorSpec::float(FINAL_NORM, &[self.hidden]),
        ];
        tensors.extend((!self.tied).then(|| TensorSpec::float(HEAD, &table)));
        for layer in 0..self.dimensions.layers {
            tensors.extend(Self::norms(layer).map(|name| TensorSpec::float(name, &[self.hidden])));
            for (parts, inputs) in self.linears(layer) {
                let packed = |(name, outputs)| TensorSpec {
                    name,
                    shape: vec![outputs, inputs],
                    is_packed: true,
                };
                tensors.extend(parts.into_iter().map(packed));
            }
        }
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let table = [self.dimensions.vocabulary, self.hidden];
        let embed_tokens = weights.table(EMBEDDING, table)?;
        let lm_head = if self.tied {
            embed_tokens.to_matrix(weights.cpu)
        } else {
            weights.table(HEAD, table)?.to_matrix(weights.cpu)
        };
        let layers = (0..self.dimensions.layers)
            .into_par_iter()
            .map(|layer| self.load_layer(weights, layer));
        let dim = self.dimensions.heads.dim;
        Ok(Box::new(Llama {
            embed_tokens,
            layers: layers.collect::<Result<_, _>>()?,
            norm: weights.vector(FINAL_NORM, self.hidden)?,
            lm_head,
            epsilon: self.epsilon,
            frequencies: (0..dim)
                .step_by(2)
                .map(|at| self.theta.powf(at as f32 / dim as f32).recip())
                .collect(),
        }))
    }
}

struct Llama {
    embed_tokens: Table,
    layers: Vec<Layer>,
    norm: Vec<f32>,
    lm_head: Matrix,
    epsilon: f32,
    frequencies: Vec<f32>,
}

struct Layer {
    input_layernorm: Vec<f32>,
    qkv_proj: Matrix,
    o_proj: Matrix,
    post_attention_layernorm: Vec<f32>,
    gate_up_proj: Matrix,
    down_proj: Matrix,
}

impl Llama {
    /// For each position, the cosines and then the sines of its rotation.
    fn angles(&self, positions: &[usize]) -> Rows {
        let row = |&position: &usize| {
            let angles = self.frequencies.iter().map(move |frequency| position as f32 * frequency);
            angles.clone().map(f32::cos).chain(angles.map(f32::sin))
        };
        Rows::new(2 * self.frequencies.len(), positions.iter().flat_map(row).collect())
    }
}

impl Network for Llama {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let (cpu, heads) = (batch.cpu, batch.heads);
        let angles = self.angles(&batch.positions());
        let mut hidden = self.embed_tokens.lookup(batch.tokens().into_iter());
        for (index, layer) in self.layers.iter().enumerate() {
            let normed = cpu.rms_norm(&hidden, &layer.input_layernorm, self.epsilon);
            let mut qkv = cpu.matmul(&normed, &layer.qkv_proj);
            cpu.rotate(&mut qkv, heads.queries + heads.keys, &angles);
            let attended = batch.attend(index, &qkv, &mut hidden);
            hidden.add(&cpu.matmul(&attended, &layer.o_proj));

            let normed = cpu.rms_norm(&hidden, &layer.post_attention_layernorm, self.epsilon);
            let gated = cpu.swiglu(&cpu.matmul(&normed, &layer.gate_up_proj));
            hidden.add(&cpu.matmul(&gated, &layer.down_proj));
        }
        cpu.matmul(&cpu.rms_norm(&hidden, &self.norm, self.epsilon), &self.lm_head)
    }
}
