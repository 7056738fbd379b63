//! The decoder's forward pass.

use tiltyard_kernels::{Cpu, Rows};

use super::{layer::Layer, layer_inputs::LayerInputs};
use crate::{
    architecture::{
        Network,
        parts::{Dense, RmsNorm},
        rope::Rotary,
    },
    batch::Batch,
    checkpoint::{Table, Weight},
};

pub(super) struct Transformer {
    pub(super) embed_tokens: Table,
    pub(super) embedding_scale: f32,
    pub(super) layer_inputs: Option<LayerInputs>,
    pub(super) rotaries: Vec<Rotary>,
    pub(super) layers: Vec<Layer>,
    /// The last layer that adds to the caches.
    pub(super) last_to_remember: usize,
    pub(super) norm: RmsNorm,
    pub(super) output: Output,
}

pub(super) enum Output {
    Tokens { lm_head: Weight, cap: Option<f32> },
    Labels(Dense),
    States,
}

impl Network for Transformer {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let (cpu, tokens) = (batch.cpu, batch.tokens());
        let (positions, are_long) = (batch.positions(), batch.are_long());
        let mut angles =
            Vec::from_iter(self.rotaries.iter().map(|it| it.angles(&positions, &are_long)));
        let mut hidden = self.embed_tokens.lookup(tokens.iter().copied());
        hidden.scale(self.embedding_scale);
        let mut inputs = self.layer_inputs.as_ref().map(|it| it.apply(cpu, &tokens, &hidden));
        let mut states = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let mut read =
                layer.mixer.read(batch, &layer.before_mixer.apply(cpu, &hidden), &angles);
            if index == self.last_to_remember {
                batch.narrow(
                    [&mut hidden, &mut read].into_iter().chain(&mut angles).chain(&mut inputs),
                );
            }
            hidden.add(&normed(cpu, &layer.after_mixer, layer.mixer.mix(batch, &read)));

            let fed = layer.mlp.apply(cpu, &layer.before_mlp.apply(cpu, &hidden), &hidden);
            hidden.add(&normed(cpu, &layer.after_mlp, fed));
            if let Some((gate, inputs)) = layer.input_gate.as_ref().zip(inputs.as_ref()) {
                hidden.add(&gate.apply(cpu, &hidden, inputs, index));
            }
            layer.scale.into_iter().for_each(|scale| hidden.scale(scale));
            if let Output::States = self.output {
                states.push(self.norm.apply(cpu, &batch.wanted_rows(&hidden)));
            }
        }
        let last = self.norm.apply(cpu, &hidden);
        match &self.output {
            Output::Tokens { lm_head, cap } => {
                let mut logits = lm_head.apply(cpu, &last);
                cap.iter().for_each(|&cap| cpu.soft_cap(&mut logits, cap));
                logits
            }
            Output::Labels(score) => score.apply(cpu, &last),
            Output::States => Rows::side_by_side(&states),
        }
    }
}

fn normed(cpu: Cpu, norm: &Option<RmsNorm>, rows: Rows) -> Rows {
    norm.as_ref().map(|norm| norm.apply(cpu, &rows)).unwrap_or(rows)
}
