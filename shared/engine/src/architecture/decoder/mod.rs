//! The transformer that Llama and its descendants share. A family's own file says how it differs.

mod feed_forward;
mod network;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::Heads;

pub(super) use self::feed_forward::{FeedForward, FeedForwardSpec, GatedLinears, GatedSpec};
use self::network::{Layer, Output, Transformer};
use super::{
    Blueprint, Dimensions, EMBEDDING, Head, LM_HEAD, Network, TensorSpec,
    config::{Epsilon, Layers, SIZE_MAX, Size, flag, invalid, parse, require, with_defaults},
    parts::{DenseSpec, LinearSpec},
    rope::{DEFAULT_THETA, Rope},
};
use crate::{
    ModelError,
    checkpoint::{Json, Weights},
};

const FINAL_NORM: &str = "model.norm.weight";

#[derive(Deserialize)]
struct Config {
    vocab_size: Size,
    hidden_size: Size,
    intermediate_size: Size,
    num_hidden_layers: Layers,
    num_attention_heads: Size,
    num_key_value_heads: Option<Size>,
    head_dim: Option<Size>,
    max_position_embeddings: Size,
    rms_norm_eps: Epsilon,
}

pub(super) struct Decoder {
    pub(super) dimensions: Dimensions,
    /// For each layer, how many positions a token sees; `None` for all.
    pub(super) windows: Vec<Option<usize>>,
    pub(super) has_qkv_bias: bool,
    pub(super) has_output_bias: bool,
    /// Whether each head's query and key are normalized before they are rotated.
    pub(super) has_head_norms: bool,
    pub(super) feed_forward: Box<dyn FeedForwardSpec>,
    /// The sizes of the feed-forward layer, for a family that builds its own from them.
    pub(super) gated: GatedSpec,
    hidden: usize,
    epsilon: f32,
    rope: Rope,
    head: Head,
    is_tied: bool,
}

impl Decoder {
    /// With full attention and no biases. `config` has its family's defaults.
    pub(super) fn plain(config: &Json, head: Head) -> Result<Self, ModelError> {
        let defaults = json!({
            "vocab_size": 32_000, "hidden_size": 4096, "num_hidden_layers": 32,
            "num_attention_heads": 32, "rope_theta": DEFAULT_THETA, "rms_norm_eps": 1e-6,
        });
        let config = &with_defaults(config, defaults);
        require(config, "hidden_act", &[json!("silu"), json!("swish")])?;
        let sizes: Config = parse(config)?;
        let (hidden, queries) = (sizes.hidden_size.0, sizes.num_attention_heads.0);
        let keys = sizes.num_key_value_heads.map_or(queries, |size| size.0);
        let dim = sizes.head_dim.map_or(hidden / queries, |size| size.0);
        if !queries.is_multiple_of(keys) {
            return Err(invalid("num_key_value_heads must divide num_attention_heads"));
        }
        if !dim.is_multiple_of(2) || !(1..=SIZE_MAX).contains(&(queries * dim)) {
            return Err(invalid(format_args!(
                "{queries} heads of {dim} numbers cannot be rotated"
            )));
        }
        let (layers, context) = (sizes.num_hidden_layers.0, sizes.max_position_embeddings.0);
        let gated = GatedSpec { hidden, intermediate: sizes.intermediate_size.0, has_bias: false };
        Ok(Self {
            dimensions: Dimensions {
                vocabulary: sizes.vocab_size.0,
                context,
                layers,
                heads: Heads { queries, keys, dim, window: None },
                is_bidirectional: false,
            },
            windows: vec![None; layers],
            has_qkv_bias: false,
            has_output_bias: false,
            has_head_norms: false,
            feed_forward: Box::new(gated),
            gated,
            hidden,
            epsilon: sizes.rms_norm_eps.0,
            rope: Rope::read(config, context)?,
            head,
            is_tied: flag(config, "tie_word_embeddings")?,
        })
    }

    /// Gives `sliding_window` to the layers that `layer_types` marks, or else to those from `first` on.
    pub(super) fn slide(&mut self, config: &Json, first: usize) -> Result<(), ModelError> {
        #[derive(Deserialize)]
        struct Settings {
            sliding_window: Option<Size>,
            layer_types: Option<Vec<Attention>>,
        }
        #[derive(Deserialize, PartialEq)]
        enum Attention {
            #[serde(rename = "full_attention", alias = "attention")]
            Full,
            #[serde(rename = "sliding_attention")]
            Sliding,
        }
        let Settings { sliding_window, layer_types } = parse(config)?;
        if layer_types.as_ref().is_some_and(|types| types.len() != self.windows.len()) {
            return Err(invalid("layer_types must have one entry for each of num_hidden_layers"));
        }
        for (layer, window) in self.windows.iter_mut().enumerate() {
            let marked = layer_types.as_ref().map(|types| types[layer] == Attention::Sliding);
            *window =
                sliding_window.filter(|_| marked.unwrap_or(layer >= first)).map(|size| size.0);
        }
        Ok(())
    }

    fn table(&self) -> [usize; 2] {
        [self.dimensions.vocabulary, self.hidden]
    }

    fn layer(&self, index: usize) -> LayerSpec {
        let Heads { queries, keys, dim, .. } = self.dimensions.heads;
        let prefix = format!("model.layers.{index}");
        let attention = &format!("{prefix}.self_attn");
        let qkv = [("q_proj", queries * dim), ("k_proj", keys * dim), ("v_proj", keys * dim)];
        LayerSpec {
            norms: ["input", "post_attention"]
                .map(|place| format!("{prefix}.{place}_layernorm.weight")),
            head_norms: [("q", queries), ("k", keys)]
                .into_iter()
                .filter(|_| self.has_head_norms)
                .map(|(kind, heads)| (format!("{attention}.{kind}_norm.weight"), heads))
                .collect(),
            qkv: LinearSpec::new(attention, &qkv, self.hidden, self.has_qkv_bias),
            output: LinearSpec::new(
                attention,
                &[("o_proj", self.hidden)],
                queries * dim,
                self.has_output_bias,
            ),
            prefix,
        }
    }

    fn load_layer(&self, weights: &Weights, index: usize) -> Result<Layer, ModelError> {
        let spec = self.layer(index);
        let [input_norm, attention_norm] =
            spec.norms.map(|name| weights.vector(&name, self.hidden));
        let mut head_norms = Vec::new();
        for (name, heads) in spec.head_norms {
            head_norms.extend(weights.vector(&name, self.dimensions.heads.dim)?.repeat(heads));
        }
        Ok(Layer {
            input_layernorm: input_norm?,
            qkv_proj: spec.qkv.load(weights)?,
            head_norms,
            window: self.windows[index],
            o_proj: spec.output.load(weights)?,
            post_attention_layernorm: attention_norm?,
            mlp: self.feed_forward.load(weights, &spec.prefix)?,
        })
    }
}

struct LayerSpec {
    prefix: String,
    norms: [String; 2],
    /// Each with the number of heads that share it.
    head_norms: Vec<(String, usize)>,
    qkv: LinearSpec,
    output: LinearSpec,
}

impl Blueprint for Decoder {
    fn dimensions(&self) -> Dimensions {
        self.dimensions
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let table = TensorSpec::float(EMBEDDING, &self.table());
        let mut tensors = vec![
            if self.is_tied { table.or_in(LM_HEAD, &self.table(), 0) } else { table },
            TensorSpec::float(FINAL_NORM, &[self.hidden]),
        ];
        match self.head {
            Head::States => {}
            Head::Tokens if self.is_tied => {}
            Head::Tokens => tensors.push(TensorSpec::float(LM_HEAD, &self.table())),
            Head::Labels(labels) => tensors.extend(DenseSpec::score(labels, self.hidden).tensors()),
        }
        for layer in (0..self.dimensions.layers).map(|index| self.layer(index)) {
            let dim = self.dimensions.heads.dim;
            tensors.extend(layer.norms.map(|name| TensorSpec::float(name, &[self.hidden])));
            tensors
                .extend(layer.head_norms.iter().map(|(name, _)| TensorSpec::float(name, &[dim])));
            tensors.extend([layer.qkv, layer.output].iter().flat_map(LinearSpec::tensors));
            tensors.extend(self.feed_forward.tensors(&layer.prefix));
        }
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let embed_tokens = weights.table(EMBEDDING, self.table())?;
        let output = match self.head {
            Head::Tokens if self.is_tied => Output::Tokens(weights.linear(&embed_tokens)),
            Head::Tokens => Output::Tokens(weights.linear(&weights.table(LM_HEAD, self.table())?)),
            Head::Labels(labels) => {
                Output::Labels(DenseSpec::score(labels, self.hidden).load(weights)?)
            }
            Head::States => Output::States,
        };
        let layers = (0..self.dimensions.layers)
            .into_par_iter()
            .map(|index| self.load_layer(weights, index));
        Ok(Box::new(Transformer {
            embed_tokens,
            layers: layers.collect::<Result<_, _>>()?,
            norm: weights.vector(FINAL_NORM, self.hidden)?,
            output,
            epsilon: self.epsilon,
            rotary: self.rope.rotary(self.dimensions.heads.dim),
        }))
    }

    fn unpacked(&self) -> Vec<&'static str> {
        let head = if self.head == Head::Tokens { "lm_head" } else { "score" };
        [&[head], self.feed_forward.unpacked()].concat()
    }

    fn export(&self, config: &mut Json) {
        self.rope.export(config);
    }
}
