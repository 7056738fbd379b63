//! DeBERTa-v2's convolution over the embeddings, which is added to the first layer's output.

use tiltyard_kernels::{Activation, Rows};

use super::EncoderSpec;
use crate::{
    ModelError,
    architecture::{
        TensorSpec,
        parts::{LayerNorm, Linear},
    },
    batch::Batch,
    checkpoint::Weights,
};

const WEIGHT: &str = "deberta.encoder.conv.conv.weight";
const BIAS: &str = "deberta.encoder.conv.conv.bias";
const NORM: &str = "encoder.conv";

#[derive(Clone, Copy)]
pub(crate) struct ConvolutionSpec {
    /// How many tokens it spans. It is odd, and a token is in the middle of its own.
    pub(crate) taps: usize,
    pub(crate) activation: Activation,
}

impl ConvolutionSpec {
    pub(super) fn tensors(&self, encoder: &EncoderSpec) -> Vec<TensorSpec> {
        let hidden = encoder.hidden();
        let own = [
            TensorSpec::float(WEIGHT, &[hidden, hidden, self.taps]),
            TensorSpec::float(BIAS, &[hidden]),
        ];
        own.into_iter().chain(encoder.norm(NORM).tensors()).collect()
    }

    pub(super) fn load(
        self,
        encoder: &EncoderSpec,
        weights: &Weights,
    ) -> Result<Convolution, ModelError> {
        let hidden = encoder.hidden();
        let weight = weights.linear(&weights.table(WEIGHT, [hidden, hidden, self.taps])?);
        let linear = Linear { weight, bias: weights.vector(BIAS, hidden)? };
        Ok(Convolution { spec: self, linear, norm: encoder.norm(NORM).load(weights)? })
    }
}

pub(super) struct Convolution {
    spec: ConvolutionSpec,
    /// Its inputs are each number of the hidden state at each tap in turn.
    linear: Linear,
    pub(super) norm: LayerNorm,
}

impl Convolution {
    pub(super) fn apply(&self, batch: &Batch<'_, '_>, embedded: &Rows) -> Rows {
        let ConvolutionSpec { taps, activation } = self.spec;
        let mut spread = Rows::zeros(embedded.count(), embedded.width() * taps);
        for span in batch.spans() {
            for (row, tap) in span.clone().flat_map(|row| (0..taps).map(move |tap| (row, tap))) {
                if let Some(other) =
                    (row + tap).checked_sub(taps / 2).filter(|it| span.contains(it))
                {
                    let cells = spread.row_mut(row)[tap..].iter_mut().step_by(taps);
                    cells.zip(embedded.row(other)).for_each(|(cell, &number)| *cell = number);
                }
            }
        }
        let mut output = self.linear.apply(batch.cpu, &spread);
        batch.cpu.activate(activation, &mut output);
        output
    }
}
