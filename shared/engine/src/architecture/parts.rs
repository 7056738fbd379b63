//! Layers that several architectures share. Each has a spec, which lists its tensors and loads it.

use tiltyard_kernels::{Cpu, Rows};

use super::TensorSpec;
use crate::{
    ModelError,
    checkpoint::{Weight, Weights},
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

/// A linear layer that is small and decides much, so that it is never rounded.
pub(super) struct DenseSpec {
    pub(super) name: String,
    /// Outputs, then inputs.
    pub(super) shape: [usize; 2],
    pub(super) has_bias: bool,
}

impl DenseSpec {
    /// The head of a classifier that reads from left to right.
    pub(super) fn score(labels: usize, hidden: usize) -> Self {
        Self { name: "score".to_owned(), shape: [labels, hidden], has_bias: false }
    }

    pub(super) fn tensors(&self) -> Vec<TensorSpec> {
        let Self { name, shape, has_bias } = self;
        let bias = has_bias.then(|| TensorSpec::float(format_args!("{name}.bias"), &shape[..1]));
        [TensorSpec::float(format_args!("{name}.weight"), shape)].into_iter().chain(bias).collect()
    }

    pub(super) fn load(&self, weights: &Weights) -> Result<Dense, ModelError> {
        let Self { name, shape, has_bias } = self;
        let weight = weights.table(&format!("{name}.weight"), *shape)?.lookup(0..shape[0]);
        let bias = has_bias.then(|| weights.vector(&format!("{name}.bias"), shape[0]));
        Ok(Dense { weight, bias: bias.transpose()?.unwrap_or_default() })
    }
}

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

pub(super) struct LayerNormSpec {
    pub(super) name: String,
    pub(super) width: usize,
    pub(super) epsilon: f32,
}

impl LayerNormSpec {
    fn names(&self) -> [String; 2] {
        ["weight", "bias"].map(|part| format!("{}.{part}", self.name))
    }

    pub(super) fn tensors(&self) -> [TensorSpec; 2] {
        self.names().map(|name| TensorSpec::float(name, &[self.width]))
    }

    pub(super) fn load(&self, weights: &Weights) -> Result<LayerNorm, ModelError> {
        let [weight, bias] = self.names().map(|name| weights.vector(&name, self.width));
        Ok(LayerNorm { weight: weight?, bias: bias?, epsilon: self.epsilon })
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
