//! The encoder that BERT and its descendants share, with a head that reads the first token once that
//! has seen all the others. A family's own file says how it differs.

mod convolution;
mod network;
mod relative;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::{Activation, Heads};

use self::network::{Encoder, Layer};
pub(super) use self::{convolution::ConvolutionSpec, relative::RelativeSpec};
use super::{
    Blueprint, Dimensions, Head, Network, TensorSpec,
    config::{Epsilon, Layers, Size, activation, invalid, parse, require, with_defaults},
    parts::{DenseSpec, LayerNormSpec, LinearSpec},
};
use crate::{
    ModelError,
    checkpoint::{Json, Weights},
};

#[derive(Deserialize)]
struct Config {
    vocab_size: Size,
    hidden_size: Size,
    intermediate_size: Size,
    num_hidden_layers: Layers,
    num_attention_heads: Size,
    max_position_embeddings: Size,
    type_vocab_size: Option<Size>,
    layer_norm_eps: Epsilon,
}

pub(super) struct EncoderSpec {
    pub(super) trunk: &'static str,
    pub(super) qkv: [&'static str; 3],
    /// The layers before and after `pooler_activation`.
    pub(super) head: [&'static str; 2],
    pub(super) pooler_activation: Activation,
    pub(super) context: usize,
    /// Whether each position has an embedding.
    pub(super) has_positions: bool,
    /// A token that takes no position. The positions of the others start after its number.
    pub(super) padding: Option<usize>,
    /// How many products a score of attention is scaled for.
    pub(super) score_terms: usize,
    pub(super) relative: Option<RelativeSpec>,
    pub(super) convolution: Option<ConvolutionSpec>,
    config: Config,
    activation: Activation,
    labels: usize,
}

impl EncoderSpec {
    /// As BERT has it. `json` has its family's defaults.
    pub(super) fn plain(json: &Json, head: Head) -> Result<Self, ModelError> {
        require(json, "position_embedding_type", &[json!("absolute")])?;
        require(json, "is_decoder", &[json!(false)])?;
        let defaults = json!({
            "vocab_size": 30_522, "hidden_size": 768, "intermediate_size": 3072,
            "num_hidden_layers": 12, "num_attention_heads": 12, "max_position_embeddings": 512,
            "type_vocab_size": 2, "layer_norm_eps": 1e-12, "hidden_act": "gelu",
        });
        let json = &with_defaults(json, defaults);
        let config: Config = parse(json)?;
        if !config.hidden_size.0.is_multiple_of(config.num_attention_heads.0) {
            return Err(invalid("num_attention_heads must divide hidden_size"));
        }
        Ok(Self {
            trunk: "bert",
            qkv: ["query", "key", "value"],
            head: ["bert.pooler.dense", "classifier"],
            pooler_activation: Activation::Tanh,
            context: config.max_position_embeddings.0,
            has_positions: true,
            padding: None,
            score_terms: 1,
            relative: None,
            convolution: None,
            config,
            activation: activation(json, "hidden_act")?,
            labels: head.labels(),
        })
    }

    fn hidden(&self) -> usize {
        self.config.hidden_size.0
    }

    /// That of a kind of embedding, with its shape.
    fn table(&self, kind: &str, Size(rows): Size) -> (String, [usize; 2]) {
        (format!("{}.embeddings.{kind}_embeddings.weight", self.trunk), [rows, self.hidden()])
    }

    /// Of the positions, and of the two texts of a pair.
    fn optional_tables(&self) -> [Option<(String, [usize; 2])>; 2] {
        let Config { max_position_embeddings: positions, type_vocab_size: types, .. } = self.config;
        [
            self.has_positions.then(|| self.table("position", positions)),
            types.map(|types| self.table("token_type", types)),
        ]
    }

    fn norm(&self, place: &str) -> LayerNormSpec {
        LayerNormSpec {
            name: format!("{}.{place}.LayerNorm", self.trunk),
            width: self.hidden(),
            epsilon: self.config.layer_norm_eps.0,
            has_bias: true,
        }
    }

    fn norms(&self, layer: usize) -> [LayerNormSpec; 2] {
        ["attention.output", "output"]
            .map(|place| self.norm(&format!("encoder.layer.{layer}.{place}")))
    }

    /// Square layers of a layer's attention, which read the same input.
    fn projections(&self, layer: usize, names: &[&str]) -> LinearSpec {
        let prefix = format!("{}.encoder.layer.{layer}.attention.self", self.trunk);
        let layers = Vec::from_iter(names.iter().map(|&name| (name, self.hidden())));
        LinearSpec::new(&prefix, &layers, self.hidden(), true)
    }

    fn linears(&self, layer: usize) -> [LinearSpec; 4] {
        let (hidden, inner) = (self.hidden(), self.config.intermediate_size.0);
        let prefix = &format!("{}.encoder.layer.{layer}", self.trunk);
        [
            self.projections(layer, &self.qkv),
            LinearSpec::new(prefix, &[("attention.output.dense", hidden)], hidden, true),
            LinearSpec::new(prefix, &[("intermediate.dense", inner)], hidden, true),
            LinearSpec::new(prefix, &[("output.dense", hidden)], inner, true),
        ]
    }

    fn head(&self) -> [DenseSpec; 2] {
        let ([pooler, classifier], hidden) = (self.head, self.hidden());
        [(pooler, hidden), (classifier, self.labels)].map(|(name, outputs)| DenseSpec {
            name: name.to_owned(),
            shape: [outputs, hidden],
            has_bias: true,
        })
    }

    fn load_layer(&self, weights: &Weights, layer: usize) -> Result<Layer, ModelError> {
        let [attention_norm, output_norm] = self.norms(layer).map(|norm| norm.load(weights));
        let [qkv, attention_output, intermediate, output] =
            self.linears(layer).map(|linear| linear.load(weights));
        Ok(Layer {
            qkv: qkv?,
            relative: self.relative.map(|it| it.load(self, weights, layer)).transpose()?,
            attention_output: attention_output?,
            attention_norm: attention_norm?,
            intermediate: intermediate?,
            output: output?,
            output_norm: output_norm?,
        })
    }
}

impl Blueprint for EncoderSpec {
    fn dimensions(&self) -> Dimensions {
        let (config, heads) = (&self.config, self.config.num_attention_heads.0);
        Dimensions {
            vocabulary: config.vocab_size.0,
            context: self.context,
            layers: config.num_hidden_layers.0,
            heads: Heads { queries: heads, keys: heads, dim: self.hidden() / heads },
            is_bidirectional: true,
        }
    }

    /// Each head's are held twice while they are put side by side.
    fn bias_floats(&self) -> usize {
        let heads = self.relative.as_ref().map_or(0, |_| self.config.num_attention_heads.0);
        (2 * heads).saturating_mul(self.context * self.context)
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let words = self.table("word", self.config.vocab_size);
        let tables = [words].into_iter().chain(self.optional_tables().into_iter().flatten());
        let mut tensors =
            Vec::from_iter(tables.map(|(name, shape)| TensorSpec::float(name, &shape)));
        tensors.extend(self.norm("embeddings").tensors());
        tensors.extend(self.head().iter().flat_map(DenseSpec::tensors));
        for layer in 0..self.config.num_hidden_layers.0 {
            tensors.extend(self.norms(layer).iter().flat_map(LayerNormSpec::tensors));
            tensors.extend(self.linears(layer).iter().flat_map(LinearSpec::tensors));
        }
        tensors.extend(self.relative.iter().flat_map(|it| it.tensors(self)));
        tensors.extend(self.convolution.iter().flat_map(|it| it.tensors(self)));
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let load = |(name, shape): (String, _)| weights.table(&name, shape);
        let [positions, types] = self.optional_tables().map(|table| table.map(load).transpose());
        let [pooler, classifier] = self.head().map(|dense| dense.load(weights));
        let layers = (0..self.config.num_hidden_layers.0)
            .into_par_iter()
            .map(|layer| self.load_layer(weights, layer));
        let heads = self.dimensions().heads;
        Ok(Box::new(Encoder {
            words: load(self.table("word", self.config.vocab_size))?,
            positions: positions?,
            types: types?,
            padding: self.padding,
            norm: self.norm("embeddings").load(weights)?,
            convolution: self.convolution.map(|it| it.load(self, weights)).transpose()?,
            layers: layers.collect::<Result<_, _>>()?,
            heads,
            scale: ((heads.dim * self.score_terms) as f32).sqrt().recip(),
            activation: self.activation,
            pooler: pooler?,
            pooler_activation: self.pooler_activation,
            classifier: classifier?,
        }))
    }

    fn unpacked(&self) -> Vec<&'static str> {
        self.head.into()
    }
}
