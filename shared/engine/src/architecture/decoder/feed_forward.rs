//! The half of a layer that works on each token alone.

use tiltyard_kernels::{Activation, Cpu, Rows};

use crate::{
    ModelError,
    architecture::{
        TensorSpec,
        parts::{Linear, LinearSpec},
    },
    checkpoint::Weights,
};

/// `layer` is what the names of one layer's tensors start with.
pub(crate) trait FeedForwardSpec: Send + Sync {
    fn tensors(&self, layer: &str) -> Vec<TensorSpec>;
    fn load(&self, weights: &Weights, layer: &str) -> Result<Box<dyn FeedForward>, ModelError>;

    /// Patterns for its linear layers that stay floats.
    fn unpacked(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

pub(crate) trait FeedForward: Send + Sync {
    /// `normed` is `hidden` after the layer's norm.
    fn apply(&self, cpu: Cpu, normed: &Rows, hidden: &Rows) -> Rows;
}

/// A gated linear unit, such as SwiGLU.
#[derive(Clone, Copy)]
pub(crate) struct GatedSpec {
    pub(crate) hidden: usize,
    pub(crate) intermediate: usize,
    pub(crate) activation: Activation,
    pub(crate) has_bias: bool,
    /// Whether one tensor has both the gate and the way up.
    pub(crate) is_fused: bool,
}

pub(crate) struct GatedLinears([LinearSpec; 2], Activation);

impl GatedSpec {
    /// Of the gate, the way up and the way down.
    pub(crate) const USUAL_NAMES: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

    pub(crate) fn named(self, prefix: &str, [gate, up, down]: [&str; 3]) -> GatedLinears {
        let Self { hidden, intermediate, activation, has_bias, is_fused } = self;
        let gate_up = match is_fused {
            true => &[("gate_up_proj", 2 * intermediate)][..],
            false => &[(gate, intermediate), (up, intermediate)],
        };
        let linears = [
            LinearSpec::new(prefix, gate_up, hidden, has_bias),
            LinearSpec::new(prefix, &[(down, hidden)], intermediate, has_bias),
        ];
        GatedLinears(linears, activation)
    }

    pub(crate) fn as_mlp(self, layer: &str) -> GatedLinears {
        self.named(&format!("{layer}.mlp"), Self::USUAL_NAMES)
    }
}

impl GatedLinears {
    pub(crate) fn tensors(&self) -> Vec<TensorSpec> {
        self.0.iter().flat_map(LinearSpec::tensors).collect()
    }

    pub(crate) fn load(&self, weights: &Weights) -> Result<Gated, ModelError> {
        let Self([gate_up, down], activation) = self;
        Ok(Gated {
            gate_up: gate_up.load(weights)?,
            activation: *activation,
            down: down.load(weights)?,
        })
    }
}

impl FeedForwardSpec for GatedSpec {
    fn tensors(&self, layer: &str) -> Vec<TensorSpec> {
        self.as_mlp(layer).tensors()
    }

    fn load(&self, weights: &Weights, layer: &str) -> Result<Box<dyn FeedForward>, ModelError> {
        Ok(Box::new(self.as_mlp(layer).load(weights)?))
    }
}

pub(crate) struct Gated {
    pub(crate) gate_up: Linear,
    pub(crate) activation: Activation,
    pub(crate) down: Linear,
}

impl Gated {
    pub(crate) fn of(&self, cpu: Cpu, input: &Rows) -> Rows {
        self.down.apply(cpu, &cpu.glu(self.activation, &self.gate_up.apply(cpu, input)))
    }
}

impl FeedForward for Gated {
    fn apply(&self, cpu: Cpu, normed: &Rows, _: &Rows) -> Rows {
        self.of(cpu, normed)
    }
}
