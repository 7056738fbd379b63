//! The encoder's forward pass.

use tiltyard_kernels::{Activation, Heads, Rows};

use super::{convolution::Convolution, relative::Relative};
use crate::{
    architecture::{
        Network,
        parts::{Dense, LayerNorm, Linear},
    },
    batch::Batch,
    checkpoint::Table,
};

pub(super) struct Encoder {
    pub(super) words: Table,
    pub(super) positions: Option<Table>,
    pub(super) types: Option<Table>,
    pub(super) padding: Option<usize>,
    pub(super) norm: LayerNorm,
    pub(super) convolution: Option<Convolution>,
    pub(super) layers: Vec<Layer>,
    pub(super) heads: Heads,
    pub(super) scale: f32,
    pub(super) activation: Activation,
    pub(super) pooler: Dense,
    pub(super) pooler_activation: Activation,
    pub(super) classifier: Dense,
}

pub(super) struct Layer {
    pub(super) qkv: Linear,
    pub(super) relative: Option<Relative>,
    pub(super) attention_output: Linear,
    pub(super) attention_norm: LayerNorm,
    pub(super) intermediate: Linear,
    pub(super) output: Linear,
    pub(super) output_norm: LayerNorm,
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
        let mut hidden = self.words.lookup(tokens.into_iter());
        if let Some(types) = &self.types {
            // A model with one type was trained to give it to both texts.
            let kind =
                |row| batch.types.get(row).map_or(0, |&it| (it as usize).min(types.count() - 1));
            hidden.add(&types.lookup((0..hidden.count()).map(kind)));
        }
        if let Some(table) = &self.positions {
            hidden.add(&table.lookup(positions.into_iter()));
        }
        self.norm.apply(batch.cpu, &hidden)
    }

    /// `biases` has rows for each run, or is empty.
    fn attend(&self, batch: &Batch<'_, '_>, qkv: &Rows, biases: &[Rows]) -> Rows {
        let mut queries = batch.queries(0, self.heads, None);
        queries.iter_mut().for_each(|query| query.scale = self.scale);
        for (span, biases) in batch.spans().into_iter().zip(biases) {
            queries[span].iter_mut().zip(biases.iter()).for_each(|(it, row)| it.bias = Some(row));
        }
        batch.cpu.attend(self.heads, qkv, &queries)
    }
}

impl Network for Encoder {
    fn forward(&self, batch: &mut Batch<'_, '_>) -> Rows {
        let (cpu, mut hidden) = (batch.cpu, self.embed(batch));
        let mut convolved = self.convolution.as_ref().map(|it| it.apply(batch, &hidden));
        for (index, layer) in self.layers.iter().enumerate() {
            let mut qkv = layer.qkv.apply(cpu, &hidden);
            let biases = layer.relative.as_ref().map_or(Vec::new(), |it| it.biases(batch, &qkv));
            batch.remember(0, &qkv);
            if index + 1 == self.layers.len() {
                batch.narrow([&mut hidden, &mut qkv].into_iter().chain(&mut convolved));
            }
            hidden.add(&layer.attention_output.apply(cpu, &self.attend(batch, &qkv, &biases)));
            hidden = layer.attention_norm.apply(cpu, &hidden);

            let mut inner = layer.intermediate.apply(cpu, &hidden);
            cpu.activate(self.activation, &mut inner);
            hidden.add(&layer.output.apply(cpu, &inner));
            hidden = layer.output_norm.apply(cpu, &hidden);
            if let Some((convolution, convolved)) = self.convolution.as_ref().zip(convolved.take())
            {
                hidden.add(&convolved);
                hidden = convolution.norm.apply(cpu, &hidden);
            }
        }
        let mut pooled = self.pooler.apply(cpu, &hidden);
        cpu.activate(self.pooler_activation, &mut pooled);
        self.classifier.apply(cpu, &pooled)
    }
}
