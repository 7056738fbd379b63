//! The half of a layer that works on each token alone.

use tiltyard_kernels::{Cpu, Rows};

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
    fn unpacked(&self) -> &'static [&'static str] {
        &[]
    }
}

pub(crate) trait FeedForward: Send + Sync {
    fn apply(&self, cpu: Cpu, input: &Rows) -> Rows;
}

/// SwiGLU.
#[derive(Clone, Copy)]
pub(crate) struct GatedSpec {
    pub(crate) hidden: usize,
    pub(crate) intermediate: usize,
    pub(crate) has_bias: bool,
}

pub(crate) struct GatedLinears([LinearSpec; 2]);

impl GatedSpec {
    pub(crate) fn named(self, prefix: &str, [gate, up, down]: [&str; 3]) -> GatedLinears {
        let Self { hidden, intermediate, has_bias } = self;
        GatedLinears([
            LinearSpec::new(prefix, &[(gate, intermediate), (up, intermediate)], hidden, has_bias),
            LinearSpec::new(prefix, &[(down, hidden)], intermediate, has_bias),
        ])
    }

    fn as_mlp(self, layer: &str) -> GatedLinears {
        self.named(&format!("{layer}.mlp"), ["gate_proj", "up_proj", "down_proj"])
    }
}

impl GatedLinears {
    pub(crate) fn tensors(&self) -> Vec<TensorSpec> {
        self.0.iter().flat_map(LinearSpec::tensors).collect()
    }

    pub(crate) fn load(&self, weights: &Weights) -> Result<Box<dyn FeedForward>, ModelError> {
        let [gate_up, down] = &self.0;
        Ok(Box::new(Gated { gate_up: gate_up.load(weights)?, down: down.load(weights)? }))
    }
}

impl FeedForwardSpec for GatedSpec {
    fn tensors(&self, layer: &str) -> Vec<TensorSpec> {
        self.as_mlp(layer).tensors()
    }

    fn load(&self, weights: &Weights, layer: &str) -> Result<Box<dyn FeedForward>, ModelError> {
        self.as_mlp(layer).load(weights)
    }
}

struct Gated {
    gate_up: Linear,
    down: Linear,
}

impl FeedForward for Gated {
    fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        self.down.apply(cpu, &cpu.swiglu(&self.gate_up.apply(cpu, input)))
    }
}
