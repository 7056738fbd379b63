//! ModernBERT: an encoder with a decoder's parts, namely rotation, gated layers and short windows.
//!
//! transformers cannot load its layers packed. Artifacts therefore keep them as floats, and they are
//! rounded to eight bits as they are loaded.

mod network;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::{Activation, Heads};

use self::network::{Layer, ModernBert, Pooling};
use super::{
    Blueprint, Dimensions, Head, Network, TensorSpec, Understood,
    config::{Epsilon, LayerType, Layers, Size, activation, invalid, parse, with_defaults},
    decoder::Gated,
    parts::{DenseSpec, LayerNormSpec},
    rope::{ByType, Rope},
};
use crate::{
    ModelError,
    checkpoint::{Json, Weights},
};

const TOKENS: &str = "model.embeddings.tok_embeddings.weight";
/// For full attention, and for sliding attention.
const ROPES: [ByType; 2] = [
    ByType { is_sliding: false, theta: ("global_rope_theta", 160_000.0), is_scaled: true },
    ByType { is_sliding: true, theta: ("local_rope_theta", 1e4), is_scaled: true },
];

#[derive(Deserialize)]
struct Config {
    vocab_size: Size,
    hidden_size: Size,
    intermediate_size: Size,
    num_hidden_layers: Layers,
    num_attention_heads: Size,
    max_position_embeddings: Size,
    norm_eps: Epsilon,
    norm_bias: bool,
    attention_bias: bool,
    mlp_bias: bool,
    classifier_bias: bool,
    classifier_pooling: Pooling,
    global_attn_every_n_layers: Size,
    /// The width of a window, of which half lies on either side of a token.
    local_attention: Size,
    /// That half, which counts in its place.
    sliding_window: Option<Size>,
}

struct ModernBertSpec {
    config: Config,
    slides: Vec<bool>,
    ropes: [Rope; 2],
    /// Of the layers, and of the head.
    activations: [Activation; 2],
    labels: usize,
}

pub(super) fn understand(json: &Json, head: Head) -> Understood {
    let defaults = json!({
        "vocab_size": 50_368, "hidden_size": 768, "intermediate_size": 1152,
        "num_hidden_layers": 22, "num_attention_heads": 12, "max_position_embeddings": 8192,
        "norm_eps": 1e-5, "norm_bias": false, "attention_bias": false, "mlp_bias": false,
        "classifier_bias": false, "classifier_pooling": "cls", "global_attn_every_n_layers": 3,
        "local_attention": 128, "hidden_activation": "gelu", "classifier_activation": "gelu",
    });
    let json = &with_defaults(json, defaults);
    let config: Config = parse(json)?;
    let (hidden, heads) = (config.hidden_size.0, config.num_attention_heads.0);
    if !hidden.is_multiple_of(heads) {
        return Err(invalid("num_attention_heads must divide hidden_size"));
    }
    let context = config.max_position_embeddings.0;
    let [full, sliding] = ROPES.map(|it| Rope::by_type(json, it, context, hidden / heads));
    let by_default = |layer: usize| !layer.is_multiple_of(config.global_attn_every_n_layers.0);
    Ok(Box::new(ModernBertSpec {
        slides: LayerType::Sliding.marks(json, config.num_hidden_layers.0, by_default)?,
        ropes: [full?, sliding?],
        activations: [
            activation(json, "hidden_activation")?,
            activation(json, "classifier_activation")?,
        ],
        labels: head.labels(),
        config,
    }))
}

impl ModernBertSpec {
    fn table(&self) -> [usize; 2] {
        [self.config.vocab_size.0, self.config.hidden_size.0]
    }

    fn norm(&self, name: String) -> LayerNormSpec {
        let Config { hidden_size, norm_eps, norm_bias, .. } = self.config;
        LayerNormSpec { name, width: hidden_size.0, epsilon: norm_eps.0, has_bias: norm_bias }
    }

    fn outer_norms(&self) -> [LayerNormSpec; 3] {
        ["model.embeddings.norm", "model.final_norm", "head.norm"]
            .map(|it| self.norm(it.to_owned()))
    }

    /// The first layer's attention reads the embeddings, which have just had a norm.
    fn norms(&self, layer: usize) -> (Option<LayerNormSpec>, LayerNormSpec) {
        let norm = |part| self.norm(format!("model.layers.{layer}.{part}_norm"));
        ((layer > 0).then(|| norm("attn")), norm("mlp"))
    }

    fn linears(&self, layer: usize) -> [DenseSpec; 4] {
        let Config { attention_bias, mlp_bias, .. } = self.config;
        let (hidden, inner) = (self.config.hidden_size.0, self.config.intermediate_size.0);
        [
            ("attn.Wqkv", [3 * hidden, hidden], attention_bias),
            ("attn.Wo", [hidden, hidden], attention_bias),
            ("mlp.Wi", [2 * inner, hidden], mlp_bias),
            ("mlp.Wo", [hidden, inner], mlp_bias),
        ]
        .map(|(name, shape, has_bias)| DenseSpec {
            name: format!("model.layers.{layer}.{name}"),
            shape,
            has_bias,
        })
    }

    fn head(&self) -> [DenseSpec; 2] {
        let hidden = self.config.hidden_size.0;
        [("head.dense", hidden, self.config.classifier_bias), ("classifier", self.labels, true)]
            .map(|(name, outputs, has_bias)| DenseSpec {
                name: name.to_owned(),
                shape: [outputs, hidden],
                has_bias,
            })
    }

    fn load_layer(&self, weights: &Weights, layer: usize) -> Result<Layer, ModelError> {
        let (attn_norm, mlp_norm) = self.norms(layer);
        let [qkv, output, gate_up, down] =
            self.linears(layer).map(|linear| linear.load_as_linear(weights));
        let Config { sliding_window, local_attention, .. } = self.config;
        let each_side = sliding_window.map_or(local_attention.0 / 2, |size| size.0);
        Ok(Layer {
            attn_norm: attn_norm.map(|norm| norm.load(weights)).transpose()?,
            qkv: qkv?,
            window: self.slides[layer].then_some(each_side + 1),
            output: output?,
            mlp_norm: mlp_norm.load(weights)?,
            mlp: Gated { gate_up: gate_up?, activation: self.activations[0], down: down? },
        })
    }
}

impl Blueprint for ModernBertSpec {
    fn dimensions(&self) -> Dimensions {
        let (config, heads) = (&self.config, self.config.num_attention_heads.0);
        Dimensions {
            vocabulary: config.vocab_size.0,
            context: config.max_position_embeddings.0,
            layers: self.slides.len(),
            heads: Heads { queries: heads, keys: heads, dim: config.hidden_size.0 / heads },
            is_bidirectional: true,
        }
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let mut tensors = vec![TensorSpec::float(TOKENS, &self.table())];
        tensors.extend(self.outer_norms().iter().flat_map(LayerNormSpec::tensors));
        tensors.extend(self.head().iter().flat_map(DenseSpec::tensors));
        for layer in 0..self.slides.len() {
            let (attn_norm, mlp_norm) = self.norms(layer);
            tensors.extend(attn_norm.iter().chain([&mlp_norm]).flat_map(LayerNormSpec::tensors));
            tensors.extend(self.linears(layer).iter().flat_map(DenseSpec::tensors));
        }
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let [first_norm, final_norm, head_norm] = self.outer_norms().map(|it| it.load(weights));
        let [dense, classifier] = self.head().map(|dense| dense.load(weights));
        let layers = (0..self.slides.len()).into_par_iter().map(|it| self.load_layer(weights, it));
        Ok(Box::new(ModernBert {
            tok_embeddings: weights.table(TOKENS, self.table())?,
            first_norm: first_norm?,
            heads: self.dimensions().heads,
            rotaries: self.ropes.each_ref().map(Rope::rotary),
            layers: layers.collect::<Result<_, _>>()?,
            final_norm: final_norm?,
            pooling: self.config.classifier_pooling,
            dense: dense?,
            activation: self.activations[1],
            head_norm: head_norm?,
            classifier: classifier?,
        }))
    }
}
