//! Per-layer embeddings: each token has a small vector for every layer, which that layer gates in.

use std::f32::consts::FRAC_1_SQRT_2;

use tiltyard_kernels::{Activation, Cpu, Rows};

use crate::{
    ModelError,
    architecture::{
        TensorSpec,
        parts::{Linear, LinearSpec, RmsNorm, RmsNormSpec},
    },
    checkpoint::{Table, Weights},
};

const TABLE: &str = "model.embed_tokens_per_layer.weight";
const NORM: &str = "model.per_layer_projection_norm";

#[derive(Clone, Copy)]
pub(crate) struct LayerInputsSpec {
    pub(crate) vocabulary: usize,
    pub(crate) layers: usize,
    /// Of one layer's vector.
    pub(crate) width: usize,
    /// That of the hidden state.
    pub(crate) norm: RmsNormSpec,
    pub(crate) activation: Activation,
}

impl LayerInputsSpec {
    fn table(&self) -> [usize; 2] {
        [self.vocabulary, self.layers * self.width]
    }

    fn projection(&self) -> LinearSpec {
        let layers = [("per_layer_model_projection", self.layers * self.width)];
        LinearSpec::new("model", &layers, self.norm.width, false)
    }

    fn own_norm(&self) -> RmsNormSpec {
        RmsNormSpec { width: self.width, ..self.norm }
    }

    pub(super) fn tensors(&self) -> Vec<TensorSpec> {
        let floats = vec![TensorSpec::float(TABLE, &self.table()), self.own_norm().tensor(NORM)];
        [floats, self.projection().tensors()].concat()
    }

    pub(super) fn load(&self, weights: &Weights) -> Result<LayerInputs, ModelError> {
        Ok(LayerInputs {
            table: weights.table(TABLE, self.table())?,
            projection: self.projection().load(weights)?,
            norm: self.own_norm().load(weights, NORM)?,
        })
    }

    /// A layer's own linear layers, and the name of its norm.
    fn gate(&self, layer: &str) -> ([LinearSpec; 2], String) {
        let (hidden, width) = (self.norm.width, self.width);
        let linears = [
            LinearSpec::new(layer, &[("per_layer_input_gate", width)], hidden, false),
            LinearSpec::new(layer, &[("per_layer_projection", hidden)], width, false),
        ];
        (linears, format!("{layer}.post_per_layer_input_norm"))
    }

    pub(super) fn gate_tensors(&self, layer: &str) -> Vec<TensorSpec> {
        let (linears, norm) = self.gate(layer);
        linears.iter().flat_map(LinearSpec::tensors).chain([self.norm.tensor(norm)]).collect()
    }

    pub(super) fn load_gate(
        &self,
        weights: &Weights,
        layer: &str,
    ) -> Result<InputGate, ModelError> {
        let ([gate, projection], norm) = self.gate(layer);
        Ok(InputGate {
            gate: gate.load(weights)?,
            activation: self.activation,
            projection: projection.load(weights)?,
            norm: self.norm.load(weights, norm)?,
        })
    }
}

pub(super) struct LayerInputs {
    table: Table,
    projection: Linear,
    norm: RmsNorm,
}

impl LayerInputs {
    /// For each token, the vectors of all layers side by side.
    pub(super) fn apply(&self, cpu: Cpu, tokens: &[usize], embedded: &Rows) -> Rows {
        let mut inputs = self.table.lookup(tokens.iter().copied());
        inputs.scale((self.norm.weight.len() as f32).sqrt());
        let mut projected = self.projection.apply(cpu, embedded);
        projected.scale((embedded.width() as f32).sqrt().recip());
        self.norm.apply_to_heads(cpu, &mut projected, 0..inputs.width());
        inputs.add(&projected);
        inputs.scale(FRAC_1_SQRT_2);
        inputs
    }
}

pub(super) struct InputGate {
    gate: Linear,
    activation: Activation,
    projection: Linear,
    norm: RmsNorm,
}

impl InputGate {
    pub(super) fn apply(&self, cpu: Cpu, hidden: &Rows, inputs: &Rows, layer: usize) -> Rows {
        let gates = self.gate.apply(cpu, hidden);
        let mut own = inputs.columns(layer * gates.width()..(layer + 1) * gates.width());
        cpu.gate(self.activation, &mut own, &gates, 0);
        self.norm.apply(cpu, &self.projection.apply(cpu, &own))
    }
}
