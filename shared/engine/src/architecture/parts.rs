//! Layers that several architectures share. Each has a spec, which lists its tensors and loads it.

use std::{fmt::Display, ops::Range};

use tiltyard_kernels::{Cpu, Rows};

use super::TensorSpec;
use crate::{
    ModelError,
    checkpoint::{Table, Weight, Weights},
};

/// Packed linear layers that read the same input, and so run as one.
pub(super) struct LinearSpec {
    /// The name and the outputs of each.
    layers: Vec<(String, usize)>,
    inputs: usize,
    has_bias: bool,
}

impl LinearSpec {
    pub(super) fn new(
        prefix: &str,
        layers: &[(&str, usize)],
        inputs: usize,
        has_bias: bool,
    ) -> Self {
        let layers = layers.iter().map(|(name, outputs)| (format!("{prefix}.{name}"), *outputs));
        Self { layers: layers.collect(), inputs, has_bias }
    }

    pub(super) fn tensors(&self) -> Vec<TensorSpec> {
        let mut tensors = Vec::new();
        for (name, outputs) in &self.layers {
            let weight = TensorSpec::float(format_args!("{name}.weight"), &[*outputs, self.inputs]);
            tensors.push(TensorSpec { is_packed: true, ..weight });
            tensors.extend(
                self.has_bias.then(|| TensorSpec::float(format_args!("{name}.bias"), &[*outputs])),
            );
        }
        tensors
    }

    pub(super) fn load(&self, weights: &Weights) -> Result<Linear, ModelError> {
        let (mut matrices, mut bias) = (Vec::new(), Vec::new());
        for (name, outputs) in &self.layers {
            matrices.push((format!("{name}.weight"), *outputs));
            if self.has_bias {
                bias.extend(weights.vector(&format!("{name}.bias"), *outputs)?);
            }
        }
        Ok(Linear { weight: weights.fused(&matrices, self.inputs)?, bias })
    }
}

pub(super) struct Linear {
    pub(super) weight: Weight,
    /// Empty if there is none.
    pub(super) bias: Vec<f32>,
}

impl Linear {
    pub(super) fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        with_bias(self.weight.apply(cpu, input), &self.bias)
    }
}

/// A linear layer that artifacts store as floats.
pub(super) struct DenseSpec {
    pub(super) name: String,
    /// Outputs, then inputs.
    pub(super) shape: [usize; 2],
    pub(super) has_bias: bool,
}

impl DenseSpec {
    pub(super) fn unbiased(name: impl Display, shape: [usize; 2]) -> Self {
        Self { name: name.to_string(), shape, has_bias: false }
    }

    /// The head of a classifier that reads from left to right.
    pub(super) fn score(labels: usize, hidden: usize) -> Self {
        Self::unbiased("score", [labels, hidden])
    }

    pub(super) fn tensors(&self) -> Vec<TensorSpec> {
        let Self { name, shape, has_bias } = self;
        let bias = has_bias.then(|| TensorSpec::float(format_args!("{name}.bias"), &shape[..1]));
        [TensorSpec::float(format_args!("{name}.weight"), shape)].into_iter().chain(bias).collect()
    }

    pub(super) fn load(&self, weights: &Weights) -> Result<Dense, ModelError> {
        self.read(weights).map(|(table, bias)| Dense { weight: table.rows(), bias })
    }

    /// For a large one, which is rounded now.
    pub(super) fn load_as_linear(&self, weights: &Weights) -> Result<Linear, ModelError> {
        self.read(weights).map(|(table, bias)| Linear { weight: weights.linear(&table), bias })
    }

    fn read(&self, weights: &Weights) -> Result<(Table, Vec<f32>), ModelError> {
        let Self { name, shape, has_bias } = self;
        let table = weights.table(&format!("{name}.weight"), *shape)?;
        let bias = has_bias.then(|| weights.vector(&format!("{name}.bias"), shape[0]));
        Ok((table, bias.transpose()?.unwrap_or_default()))
    }
}

/// A linear layer that is small and decides much, so that it is never rounded.
pub(super) struct Dense {
    weight: Rows,
    bias: Vec<f32>,
}

impl Dense {
    pub(super) fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        with_bias(cpu.matmul_floats(input, &self.weight), &self.bias)
    }
}

fn with_bias(mut rows: Rows, bias: &[f32]) -> Rows {
    if !bias.is_empty() {
        rows.add_bias(bias);
    }
    rows
}

#[derive(Clone, Copy)]
pub(super) struct RmsNormSpec {
    pub(super) width: usize,
    pub(super) epsilon: f32,
    /// What is added to the stored weights: 1 in a family that stores them around zero.
    pub(super) offset: f32,
}

impl RmsNormSpec {
    pub(super) fn tensor(self, name: impl Display) -> TensorSpec {
        TensorSpec::float(format_args!("{name}.weight"), &[self.width])
    }

    pub(super) fn load(self, weights: &Weights, name: impl Display) -> Result<RmsNorm, ModelError> {
        let mut weight = weights.vector(&format!("{name}.weight"), self.width)?;
        weight.iter_mut().for_each(|number| *number += self.offset);
        Ok(RmsNorm { weight, epsilon: self.epsilon })
    }

    /// One that has no tensor, and multiplies every number by `gain`.
    pub(super) fn unlearnt(self, gain: f32) -> RmsNorm {
        RmsNorm { weight: vec![gain; self.width], epsilon: self.epsilon }
    }
}

pub(super) struct RmsNorm {
    pub(super) weight: Vec<f32>,
    pub(super) epsilon: f32,
}

impl RmsNorm {
    pub(super) fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        cpu.rms_norm(input, &self.weight, self.epsilon)
    }

    /// In place, to each head in these columns.
    pub(super) fn apply_to_heads(&self, cpu: Cpu, rows: &mut Rows, columns: Range<usize>) {
        cpu.rms_norm_heads(rows, columns, &self.weight, self.epsilon);
    }
}

pub(super) struct LayerNormSpec {
    pub(super) name: String,
    pub(super) width: usize,
    pub(super) epsilon: f32,
    pub(super) has_bias: bool,
}

impl LayerNormSpec {
    pub(super) fn tensors(&self) -> Vec<TensorSpec> {
        let parts = ["weight"].into_iter().chain(self.has_bias.then_some("bias"));
        parts
            .map(|part| TensorSpec::float(format_args!("{}.{part}", self.name), &[self.width]))
            .collect()
    }

    pub(super) fn load(&self, weights: &Weights) -> Result<LayerNorm, ModelError> {
        let vector = |part| weights.vector(&format!("{}.{part}", self.name), self.width);
        let bias = if self.has_bias { vector("bias")? } else { vec![0.0; self.width] };
        Ok(LayerNorm { weight: vector("weight")?, bias, epsilon: self.epsilon })
    }
}

pub(super) struct LayerNorm {
    weight: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl LayerNorm {
    pub(super) fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        cpu.layer_norm(input, &self.weight, &self.bias, self.epsilon)
    }
}
