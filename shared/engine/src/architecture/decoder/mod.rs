//! The transformer that Llama and its descendants share. A family's own file says how it differs.

mod attention;
mod blueprint;
mod delta_net;
mod feed_forward;
mod layer;
mod layer_inputs;
mod mixture;
mod network;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::Heads;

pub(super) use self::{
    attention::{AttentionSpec, Keys, Sharpening},
    delta_net::DeltaNetSpec,
    feed_forward::{FeedForward, FeedForwardSpec, Gated, GatedSpec},
    layer::{LayerSpec, MixerSpec},
    layer_inputs::LayerInputsSpec,
    mixture::{Experts, MixtureSpec, Routing, Storage},
};
use super::{
    Dimensions, Head,
    config::{
        Epsilon, LayerType, Layers, SIZE_MAX, Size, activation, flag, invalid, parse, with_defaults,
    },
    parts::RmsNormSpec,
    rope::{DEFAULT_THETA, Rope},
};
use crate::{ModelError, checkpoint::Json};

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
    pub(super) layers: Vec<LayerSpec>,
    /// That of the hidden state. The norms of heads follow it in all but their width.
    pub(super) norm: RmsNormSpec,
    /// The plain feed-forward layer, for a family that builds its own from it.
    pub(super) gated: GatedSpec,
    /// Each attention layer names one.
    pub(super) ropes: Vec<Rope>,
    pub(super) embedding_scale: f32,
    pub(super) layer_inputs: Option<LayerInputsSpec>,
    /// What logits are softly held within.
    pub(super) logit_cap: Option<f32>,
    head: Head,
    is_tied: bool,
}

impl Decoder {
    /// With full attention, one rotation of whole heads, and no biases. `config` has its family's defaults.
    pub(super) fn plain(config: &Json, head: Head) -> Result<Self, ModelError> {
        let mut decoder = Self::unrotated(config, head)?;
        decoder.ropes.push(decoder.read_rope(config)?.of_whole_heads()?);
        Ok(decoder)
    }

    /// The same for a family that adds its own `ropes`.
    pub(super) fn unrotated(config: &Json, head: Head) -> Result<Self, ModelError> {
        let defaults = json!({
            "vocab_size": 32_000, "hidden_size": 4096, "num_hidden_layers": 32,
            "num_attention_heads": 32, "rms_norm_eps": 1e-6,
        });
        let config = &with_defaults(config, defaults);
        let sizes: Config = parse(config)?;
        let (hidden, queries) = (sizes.hidden_size.0, sizes.num_attention_heads.0);
        let keys = sizes.num_key_value_heads.map_or(queries, |size| size.0);
        let dim = sizes.head_dim.map_or(hidden / queries, |size| size.0);
        let heads = checked(Heads { queries, keys, dim })?;
        let gated = GatedSpec {
            hidden,
            intermediate: sizes.intermediate_size.0,
            activation: activation(config, "hidden_act")?,
            has_bias: false,
            is_fused: false,
        };
        let (layers, context) = (sizes.num_hidden_layers.0, sizes.max_position_embeddings.0);
        let vocabulary = sizes.vocab_size.0;
        Ok(Self {
            dimensions: Dimensions { vocabulary, context, layers, heads, is_bidirectional: false },
            layers: vec![LayerSpec::plain(heads, gated); layers],
            norm: RmsNormSpec { width: hidden, epsilon: sizes.rms_norm_eps.0, offset: 0.0 },
            gated,
            ropes: Vec::new(),
            embedding_scale: 1.0,
            layer_inputs: None,
            logit_cap: None,
            head,
            is_tied: flag(config, "tie_word_embeddings")?,
        })
    }

    pub(super) fn read_rope(&self, config: &Json) -> Result<Rope, ModelError> {
        let config = with_defaults(config, json!({"rope_theta": DEFAULT_THETA}));
        Rope::read(&config, self.dimensions.context, self.dimensions.heads.dim)
    }

    /// Of every layer that has any.
    pub(super) fn attention(&mut self) -> impl Iterator<Item = &mut AttentionSpec> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            MixerSpec::Attention(attention) => Some(attention),
            MixerSpec::DeltaNet(_) => None,
        })
    }

    pub(super) fn set_feed_forward(&mut self, spec: impl FeedForwardSpec + 'static) {
        let spec: Arc<dyn FeedForwardSpec> = Arc::new(spec);
        self.layers.iter_mut().for_each(|layer| layer.feed_forward = Arc::clone(&spec));
    }

    /// Gives all four of attention's layers a bias if `attention_bias` asks for that.
    pub(super) fn read_attention_bias(&mut self, config: &Json) -> Result<(), ModelError> {
        let has_bias = flag(config, "attention_bias")?;
        self.attention()
            .for_each(|it| (it.has_qkv_bias, it.has_output_bias) = (has_bias, has_bias));
        Ok(())
    }

    /// Gives `sliding_window` to the layers that `layer_types` marks, or else `by_default` does.
    /// Returns the marks.
    pub(super) fn slide(
        &mut self,
        config: &Json,
        by_default: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>, ModelError> {
        #[derive(Deserialize)]
        struct Settings {
            sliding_window: Option<Size>,
        }
        let window = parse::<Settings>(config)?.sliding_window.map(|size| size.0);
        let marks = LayerType::Sliding.marks(config, self.layers.len(), by_default)?;
        self.attention()
            .zip(&marks)
            .for_each(|(it, &slides)| it.window = window.filter(|_| slides));
        Ok(marks)
    }

    /// For a family in which transformers gives the window to every layer, whatever `layer_types` says.
    pub(super) fn slide_all(&mut self, config: &Json) -> Result<(), ModelError> {
        let mut config = config.clone();
        config.shift_remove("layer_types");
        self.slide(&config, |_| true).map(drop)
    }
}

pub(super) fn checked(heads: Heads) -> Result<Heads, ModelError> {
    let Heads { queries, keys, dim } = heads;
    if !queries.is_multiple_of(keys) {
        Err(invalid("num_key_value_heads must divide num_attention_heads"))
    } else if !dim.is_multiple_of(2) || !(1..=SIZE_MAX).contains(&(queries * dim)) {
        Err(invalid(format_args!("{queries} heads of {dim} numbers cannot be rotated")))
    } else {
        Ok(heads)
    }
}
