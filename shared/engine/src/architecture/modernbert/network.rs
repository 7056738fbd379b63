//! ModernBERT's forward pass.

use std::ops::Range;

use serde::Deserialize;
use tiltyard_kernels::{Activation, Cpu, Heads, Rows};

use crate::{
    architecture::{
        Network,
        decoder::Gated,
        parts::{Dense, LayerNorm, Linear},
        rope::Rotary,
    },
    batch::Batch,
    checkpoint::Table,
};

pub(super) struct ModernBert {
    pub(super) tok_embeddings: Table,
    pub(super) first_norm: LayerNorm,
    pub(super) heads: Heads,
    /// For layers without a window, and for those with one.
    pub(super) rotaries: [Rotary; 2],
    pub(super) layers: Vec<Layer>,
    pub(super) final_norm: LayerNorm,
    pub(super) pooling: Pooling,
    pub(super) dense: Dense,
    pub(super) activation: Activation,
    pub(super) head_norm: LayerNorm,
    pub(super) classifier: Dense,
}

pub(super) struct Layer {
    pub(super) attn_norm: Option<LayerNorm>,
    pub(super) qkv: Linear,
    pub(super) window: Option<usize>,
    pub(super) output: Linear,
    pub(super) mlp_norm: LayerNorm,
    pub(super) mlp: Gated,
}

/// What the head reads of a text.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Pooling {
    /// Its first token.
    Cls,
    Mean,
}

impl Network for ModernBert {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let (cpu, heads) = (batch.cpu, self.heads);
        let (positions, are_long) = (batch.positions(), batch.are_long());
        let angles = self.rotaries.each_ref().map(|it| it.angles(&positions, &are_long));
        let embedded = self.tok_embeddings.lookup(batch.tokens().into_iter());
        let mut hidden = self.first_norm.apply(cpu, &embedded);
        for (index, layer) in self.layers.iter().enumerate() {
            let normed = layer.attn_norm.as_ref().map(|norm| norm.apply(cpu, &hidden));
            let mut qkv = layer.qkv.apply(cpu, normed.as_ref().unwrap_or(&hidden));
            let angles = &angles[usize::from(layer.window.is_some())];
            cpu.rotate(&mut qkv, 0..2 * hidden.width(), heads.dim, angles);
            batch.remember(0, &qkv);
            if index + 1 == self.layers.len() && self.pooling == Pooling::Cls {
                batch.narrow([&mut hidden, &mut qkv]);
            }
            let attended = cpu.attend(heads, &qkv, &batch.queries(0, heads, layer.window));
            hidden.add(&layer.output.apply(cpu, &attended));
            hidden.add(&layer.mlp.of(cpu, &layer.mlp_norm.apply(cpu, &hidden)));
        }
        let pooled = means(cpu, &self.final_norm.apply(cpu, &hidden), &batch.spans());
        let mut pooled = self.dense.apply(cpu, &pooled);
        cpu.activate(self.activation, &mut pooled);
        self.classifier.apply(cpu, &self.head_norm.apply(cpu, &pooled))
    }
}

fn means(cpu: Cpu, rows: &Rows, spans: &[Range<usize>]) -> Rows {
    let mut means = Rows::zeros(spans.len(), rows.width());
    for (mean, span) in means.iter_mut().zip(spans) {
        span.clone()
            .for_each(|row| cpu.add_multiple(mean, (span.len() as f32).recip(), rows.row(row)));
    }
    means
}
