//! One layer of a decoder: a half that mixes tokens, a half that works on each alone, and their norms.

use std::sync::Arc;

use tiltyard_kernels::{Heads, Rows};

use super::{
    AttentionSpec, Decoder, DeltaNetSpec, FeedForward, FeedForwardSpec, GatedSpec, Keys,
    layer_inputs::InputGate,
};
use crate::{
    ModelError,
    architecture::{TensorSpec, parts::RmsNorm},
    batch::Batch,
    checkpoint::Weights,
};

#[derive(Clone)]
pub(crate) struct LayerSpec {
    pub(crate) mixer: MixerSpec,
    pub(crate) feed_forward: Arc<dyn FeedForwardSpec>,
    /// Whether what each half gives is normalized too, and not only what it takes.
    pub(crate) has_output_norms: bool,
    /// Whether the hidden state is multiplied by a stored number at the end.
    pub(crate) has_scale: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum MixerSpec {
    Attention(AttentionSpec),
    DeltaNet(DeltaNetSpec),
}

pub(super) struct Layer {
    pub(super) before_mixer: RmsNorm,
    pub(super) mixer: Box<dyn Mixer>,
    pub(super) after_mixer: Option<RmsNorm>,
    pub(super) before_mlp: RmsNorm,
    pub(super) mlp: Box<dyn FeedForward>,
    pub(super) after_mlp: Option<RmsNorm>,
    pub(super) input_gate: Option<InputGate>,
    pub(super) scale: Option<f32>,
}

/// In two steps, since between them the batch may be narrowed.
pub(super) trait Mixer: Send + Sync {
    /// Adds the tokens to the caches. `angles` has the rows of each of the decoder's rotations.
    fn read(&self, batch: &mut Batch<'_, '_>, input: &Rows, angles: &[Rows]) -> Rows;
    /// What the layer adds to the hidden state, from what `read` gave.
    fn mix(&self, batch: &Batch<'_, '_>, read: &Rows) -> Rows;
}

impl MixerSpec {
    /// Whether it reads another layer's keys and values.
    pub(super) fn is_borrowing(&self) -> bool {
        matches!(self, Self::Attention(AttentionSpec { keys: Keys::OfLayer(_), .. }))
    }
}

impl LayerSpec {
    pub(super) fn plain(heads: Heads, gated: GatedSpec) -> Self {
        Self {
            mixer: MixerSpec::Attention(AttentionSpec::plain(heads)),
            feed_forward: Arc::new(gated),
            has_output_norms: false,
            has_scale: false,
        }
    }

    /// The norm before each half, and the one after each. `post_attention` is either.
    fn norms(&self, layer: &str) -> ([String; 2], [Option<String>; 2]) {
        let name = |place| format!("{layer}.{place}_layernorm");
        match self.has_output_norms {
            true => (
                ["input", "pre_feedforward"].map(name),
                ["post_attention", "post_feedforward"].map(name).map(Some),
            ),
            false => (["input", "post_attention"].map(name), [None, None]),
        }
    }

    pub(super) fn tensors(&self, decoder: &Decoder, layer: &str) -> Vec<TensorSpec> {
        let (before, after) = self.norms(layer);
        let norms = before.into_iter().chain(after.into_iter().flatten());
        let mut tensors = Vec::from_iter(norms.map(|name| decoder.norm.tensor(name)));
        tensors.extend(match self.mixer {
            MixerSpec::Attention(spec) => spec.tensors(decoder.norm, layer),
            MixerSpec::DeltaNet(spec) => spec.tensors(decoder.norm, layer),
        });
        tensors.extend(self.feed_forward.tensors(layer));
        tensors.extend(decoder.layer_inputs.iter().flat_map(|inputs| inputs.gate_tensors(layer)));
        tensors.extend(self.has_scale.then(|| TensorSpec::float(scale_name(layer), &[1])));
        tensors
    }

    pub(super) fn unpacked(&self) -> impl Iterator<Item = &'static str> {
        let of_mixer =
            matches!(self.mixer, MixerSpec::DeltaNet(_)).then_some(DeltaNetSpec::UNPACKED);
        of_mixer.into_iter().chain(self.feed_forward.unpacked())
    }

    pub(super) fn load(
        &self,
        decoder: &Decoder,
        weights: &Weights,
        layer: &str,
        slot: usize,
    ) -> Result<Layer, ModelError> {
        let ((before, after), norm) = (self.norms(layer), |name| decoder.norm.load(weights, name));
        let [before_mixer, before_mlp] = before.map(norm);
        let [after_mixer, after_mlp] = after.map(|name| name.map(norm).transpose());
        let input_gate = decoder.layer_inputs.map(|inputs| inputs.load_gate(weights, layer));
        let scale = self.has_scale.then(|| weights.vector(&scale_name(layer), 1));
        Ok(Layer {
            before_mixer: before_mixer?,
            mixer: match self.mixer {
                MixerSpec::Attention(spec) => {
                    Box::new(spec.load(decoder.norm, weights, layer, slot)?)
                }
                MixerSpec::DeltaNet(spec) => {
                    Box::new(spec.load(decoder.norm, weights, layer, slot)?)
                }
            },
            after_mixer: after_mixer?,
            before_mlp: before_mlp?,
            mlp: self.feed_forward.load(weights, layer)?,
            after_mlp: after_mlp?,
            input_gate: input_gate.transpose()?,
            scale: scale.transpose()?.map(|numbers| numbers[0]),
        })
    }
}

fn scale_name(layer: &str) -> String {
    format!("{layer}.layer_scalar")
}
