//! BERT with a classification head, which reads the first token once it has seen all the others.

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::{Gelu, Heads, Rows};

use super::{
    Blueprint, Dimensions, Head, Network, TensorSpec, Understood,
    config::{Epsilon, Layers, Size, gelu, invalid, parse, require, with_defaults},
    parts::{Dense, DenseSpec, LayerNorm, LayerNormSpec, Linear, LinearSpec},
};
use crate::{
    ModelError,
    batch::{Batch, Sight},
    checkpoint::{Json, Table, Weights},
};

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let variant =
        Variant { trunk: "bert", head: ["bert.pooler.dense", "classifier"], padding: None };
    Ok(Box::new(EncoderSpec::new(config, head, variant)?))
}

pub(super) struct Variant {
    pub(super) trunk: &'static str,
    /// The layers before and after the tanh.
    pub(super) head: [&'static str; 2],
    /// A token that takes no position. The positions of the others start after its number.
    pub(super) padding: Option<usize>,
}

#[derive(Deserialize)]
struct Config {
    vocab_size: Size,
    hidden_size: Size,
    intermediate_size: Size,
    num_hidden_layers: Layers,
    num_attention_heads: Size,
    max_position_embeddings: Size,
    type_vocab_size: Size,
    layer_norm_eps: Epsilon,
    hidden_act: String,
}

pub(super) struct EncoderSpec {
    config: Config,
    variant: Variant,
    context: usize,
    gelu: Gelu,
    labels: usize,
}

impl EncoderSpec {
    pub(super) fn new(json: &Json, head: Head, variant: Variant) -> Result<Self, ModelError> {
        require(json, "position_embedding_type", &[json!("absolute")])?;
        require(json, "is_decoder", &[json!(false)])?;
        let defaults = json!({
            "vocab_size": 30_522, "hidden_size": 768, "intermediate_size": 3072,
            "num_hidden_layers": 12, "num_attention_heads": 12, "max_position_embeddings": 512,
            "type_vocab_size": 2, "layer_norm_eps": 1e-12, "hidden_act": "gelu",
        });
        let config: Config = parse(&with_defaults(json, defaults))?;
        if !config.hidden_size.0.is_multiple_of(config.num_attention_heads.0) {
            return Err(invalid("num_attention_heads must divide hidden_size"));
        }
        let skipped = variant.padding.map_or(0, |padding| padding + 1);
        let context = config.max_position_embeddings.0.saturating_sub(skipped);
        if context == 0 {
            return Err(invalid("pad_token_id leaves none of max_position_embeddings"));
        }
        let gelu = gelu("hidden_act", &config.hidden_act)?;
        Ok(Self { config, variant, context, gelu, labels: head.labels() })
    }

    fn tables(&self) -> [(String, [usize; 2]); 3] {
        let Self { config, variant: Variant { trunk, .. }, .. } = self;
        [
            ("word", config.vocab_size),
            ("position", config.max_position_embeddings),
            ("token_type", config.type_vocab_size),
        ]
        .map(|(kind, rows)| {
            (format!("{trunk}.embeddings.{kind}_embeddings.weight"), [rows.0, config.hidden_size.0])
        })
    }

    fn norm(&self, place: &str) -> LayerNormSpec {
        LayerNormSpec {
            name: format!("{}.{place}.LayerNorm", self.variant.trunk),
            width: self.config.hidden_size.0,
            epsilon: self.config.layer_norm_eps.0,
        }
    }

    fn norms(&self, layer: usize) -> [LayerNormSpec; 2] {
        ["attention.output", "output"]
            .map(|place| self.norm(&format!("encoder.layer.{layer}.{place}")))
    }

    fn linears(&self, layer: usize) -> [LinearSpec; 4] {
        let (hidden, inner) = (self.config.hidden_size.0, self.config.intermediate_size.0);
        let prefix = &format!("{}.encoder.layer.{layer}", self.variant.trunk);
        let qkv = ["query", "key", "value"].map(|name| (name, hidden));
        [
            LinearSpec::new(&format!("{prefix}.attention.self"), &qkv, hidden, true),
            LinearSpec::new(prefix, &[("attention.output.dense", hidden)], hidden, true),
            LinearSpec::new(prefix, &[("intermediate.dense", inner)], hidden, true),
            LinearSpec::new(prefix, &[("output.dense", hidden)], inner, true),
        ]
    }

    fn head(&self) -> [DenseSpec; 2] {
        let ([pooler, classifier], hidden) = (self.variant.head, self.config.hidden_size.0);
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
            heads: Heads {
                queries: heads,
                keys: heads,
                dim: config.hidden_size.0 / heads,
                window: None,
            },
            is_bidirectional: true,
        }
    }

    fn tensors(&self) -> Vec<TensorSpec> {
        let mut tensors =
            Vec::from(self.tables().map(|(name, shape)| TensorSpec::float(name, &shape)));
        tensors.extend(self.norm("embeddings").tensors());
        tensors.extend(self.head().iter().flat_map(DenseSpec::tensors));
        for layer in 0..self.config.num_hidden_layers.0 {
            tensors.extend(self.norms(layer).iter().flat_map(LayerNormSpec::tensors));
            tensors.extend(self.linears(layer).iter().flat_map(LinearSpec::tensors));
        }
        tensors
    }

    fn load(&self, weights: &Weights) -> Result<Box<dyn Network>, ModelError> {
        let [words, positions, types] =
            self.tables().map(|(name, shape)| weights.table(&name, shape));
        let [pooler, classifier] = self.head().map(|dense| dense.load(weights));
        let layers = (0..self.config.num_hidden_layers.0)
            .into_par_iter()
            .map(|layer| self.load_layer(weights, layer));
        Ok(Box::new(Encoder {
            words: words?,
            positions: positions?,
            types: types?,
            norm: self.norm("embeddings").load(weights)?,
            layers: layers.collect::<Result<_, _>>()?,
            pooler: pooler?,
            classifier: classifier?,
            gelu: self.gelu,
            padding: self.variant.padding,
        }))
    }

    fn unpacked(&self) -> Vec<&'static str> {
        self.variant.head.into()
    }
}

struct Encoder {
    words: Table,
    positions: Table,
    types: Table,
    norm: LayerNorm,
    layers: Vec<Layer>,
    pooler: Dense,
    classifier: Dense,
    gelu: Gelu,
    padding: Option<usize>,
}

struct Layer {
    qkv: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl Encoder {
    fn embed(&self, batch: &Batch<'_, '_>) -> Rows {
        let (tokens, mut positions) = (batch.tokens(), batch.positions());
        if let Some(padding) = self.padding {
            let mut counted = 0;
            for (position, &token) in positions.iter_mut().zip(&tokens) {
                counted = if *position == 0 { 0 } else { counted } + usize::from(token != padding);
                *position = if token == padding { padding } else { padding + counted };
            }
        }
        // A model with one type was trained to give it to both texts.
        let kind = |row| {
            batch.types.get(row).map_or(0, |&kind| (kind as usize).min(self.types.count() - 1))
        };
        let mut hidden = self.types.lookup((0..tokens.len()).map(kind));
        hidden.add(&self.words.lookup(tokens.into_iter()));
        hidden.add(&self.positions.lookup(positions.into_iter()));
        self.norm.apply(batch.cpu, &hidden)
    }
}

impl Network for Encoder {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let (cpu, mut hidden) = (batch.cpu, self.embed(batch));
        for (index, layer) in self.layers.iter().enumerate() {
            let qkv = layer.qkv.apply(cpu, &hidden);
            let attended = batch.attend(index, Sight::Whole, &qkv, &mut hidden);
            hidden.add(&layer.attention_output.apply(cpu, &attended));
            hidden = layer.attention_norm.apply(cpu, &hidden);

            let inner = layer.intermediate.weight.apply(cpu, &hidden);
            hidden.add(
                &layer.output.apply(cpu, &cpu.gelu(self.gelu, &inner, &layer.intermediate.bias)),
            );
            hidden = layer.output_norm.apply(cpu, &hidden);
        }
        let mut pooled = self.pooler.apply(cpu, &hidden);
        pooled.iter_mut().flatten().for_each(|number| *number = number.tanh());
        self.classifier.apply(cpu, &pooled)
    }
}
