//! The decoder's forward pass.

use tiltyard_kernels::Rows;

use super::FeedForward;
use crate::{
    architecture::{
        Network,
        parts::{Dense, Linear},
        rope::Rotary,
    },
    batch::{Batch, Sight},
    checkpoint::{Table, Weight},
};

pub(super) struct Transformer {
    pub(super) embed_tokens: Table,
    pub(super) layers: Vec<Layer>,
    pub(super) norm: Vec<f32>,
    pub(super) output: Output,
    pub(super) epsilon: f32,
    pub(super) rotary: Rotary,
}

pub(super) struct Layer {
    pub(super) input_layernorm: Vec<f32>,
    pub(super) qkv_proj: Linear,
    /// The weights of every query head and then of every key head; empty if there are none.
    pub(super) head_norms: Vec<f32>,
    pub(super) window: Option<usize>,
    pub(super) o_proj: Linear,
    pub(super) post_attention_layernorm: Vec<f32>,
    pub(super) mlp: Box<dyn FeedForward>,
}

pub(super) enum Output {
    Tokens(Weight),
    Labels(Dense),
    States,
}

impl Network for Transformer {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let (cpu, heads) = (batch.cpu, batch.heads);
        let angles = self.rotary.angles(&batch.positions());
        let mut hidden = self.embed_tokens.lookup(batch.tokens().into_iter());
        let mut states = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let normed = cpu.rms_norm(&hidden, &layer.input_layernorm, self.epsilon);
            let mut qkv = layer.qkv_proj.apply(cpu, &normed);
            if !layer.head_norms.is_empty() {
                cpu.rms_norm_heads(&mut qkv, heads.dim, &layer.head_norms, self.epsilon);
            }
            cpu.rotate(&mut qkv, heads.queries + heads.keys, &angles);
            let attended = batch.attend(index, Sight::Behind(layer.window), &qkv, &mut hidden);
            hidden.add(&layer.o_proj.apply(cpu, &attended));

            let normed = cpu.rms_norm(&hidden, &layer.post_attention_layernorm, self.epsilon);
            hidden.add(&layer.mlp.apply(cpu, &normed));
            if let Output::States = self.output {
                states.push(cpu.rms_norm(&batch.wanted_rows(&hidden), &self.norm, self.epsilon));
            }
        }
        let last = cpu.rms_norm(&hidden, &self.norm, self.epsilon);
        match &self.output {
            Output::Tokens(lm_head) => lm_head.apply(cpu, &last),
            Output::Labels(score) => score.apply(cpu, &last),
            Output::States => Rows::side_by_side(&states),
        }
    }
}
