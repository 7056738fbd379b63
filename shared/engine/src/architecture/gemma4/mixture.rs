//! Gemma 4's mixture: experts beside the dense layer, each side between norms of its own.

use serde::Deserialize;
use tiltyard_kernels::{Cpu, Rows};

use crate::{
    ModelError,
    architecture::{
        TensorSpec,
        config::{Size, parse},
        decoder::{
            Decoder, Experts, FeedForward, FeedForwardSpec, Gated, GatedSpec, Routing, Storage,
        },
        parts::{Dense, DenseSpec, RmsNorm, RmsNormSpec},
    },
    checkpoint::{Json, Weights},
};

#[derive(Clone, Copy)]
pub(super) struct MixtureSpec {
    pub(super) dense: GatedSpec,
    pub(super) expert: GatedSpec,
    pub(super) routing: Routing,
    pub(super) norm: RmsNormSpec,
}

impl MixtureSpec {
    pub(super) fn read(decoder: &Decoder, config: &Json) -> Result<Self, ModelError> {
        #[derive(Deserialize)]
        struct Config {
            num_experts: Size,
            top_k_experts: Size,
            // A stack has three such sizes, whose product must not overflow.
            moe_intermediate_size: Size<65_536>,
        }
        let Config { num_experts, top_k_experts, moe_intermediate_size } = parse(config)?;
        let chosen = ("top_k_experts", top_k_experts.0);
        Ok(Self {
            dense: decoder.gated,
            expert: GatedSpec { intermediate: moe_intermediate_size.0, ..decoder.gated },
            routing: Routing::new(num_experts.0, chosen, decoder.layers.len())?,
            norm: decoder.norm,
        })
    }

    fn router(&self, layer: &str) -> DenseSpec {
        let shape = [self.routing.experts(), self.norm.width];
        DenseSpec::unbiased(format_args!("{layer}.router.proj"), shape)
    }

    /// The gains of the router's inputs, and of the experts, each with its length.
    fn gains(&self, layer: &str) -> [(String, usize); 2] {
        [("scale", self.norm.width), ("per_expert_scale", self.routing.experts())]
            .map(|(name, len)| (format!("{layer}.router.{name}"), len))
    }
}

/// After the dense layer, before the experts, and after them.
fn norms(layer: &str) -> [String; 3] {
    [("post", 1), ("pre", 2), ("post", 2)]
        .map(|(side, number)| format!("{layer}.{side}_feedforward_layernorm_{number}"))
}

impl FeedForwardSpec for MixtureSpec {
    fn tensors(&self, layer: &str) -> Vec<TensorSpec> {
        let mut tensors = [self.dense.tensors(layer), self.router(layer).tensors()].concat();
        tensors.extend(norms(layer).map(|name| self.norm.tensor(name)));
        tensors.extend(self.gains(layer).map(|(name, len)| TensorSpec::float(name, &[len])));
        tensors.extend(Storage::Stacked.tensors(layer, self.expert, self.routing));
        tensors
    }

    fn load(&self, weights: &Weights, layer: &str) -> Result<Box<dyn FeedForward>, ModelError> {
        let [after_dense, before_experts, after_experts] =
            norms(layer).map(|name| self.norm.load(weights, name));
        let [of_inputs, of_experts] =
            self.gains(layer).map(|(name, len)| weights.vector(&name, len));
        let root = (self.norm.width as f32).sqrt();
        let weight = of_inputs?.into_iter().map(|gain| gain / root).collect();
        let mut experts = Storage::Stacked.load(weights, layer, self.expert, self.routing)?;
        experts.gains = of_experts?;
        Ok(Box::new(Mixture {
            dense: self.dense.as_mlp(layer).load(weights)?,
            after_dense: after_dense?,
            before_router: RmsNorm { weight, epsilon: self.norm.epsilon },
            router: self.router(layer).load(weights)?,
            before_experts: before_experts?,
            experts,
            after_experts: after_experts?,
        }))
    }

    fn unpacked(&self) -> Vec<&'static str> {
        vec![r"re:.*router\.proj$"]
    }
}

struct Mixture {
    dense: Gated,
    after_dense: RmsNorm,
    before_router: RmsNorm,
    router: Dense,
    before_experts: RmsNorm,
    experts: Experts,
    after_experts: RmsNorm,
}

impl FeedForward for Mixture {
    fn apply(&self, cpu: Cpu, normed: &Rows, hidden: &Rows) -> Rows {
        let logits = self.router.apply(cpu, &self.before_router.apply(cpu, hidden));
        let answers = self.experts.apply(cpu, &self.before_experts.apply(cpu, hidden), &logits);
        let mut output = self.after_dense.apply(cpu, &self.dense.of(cpu, normed));
        output.add(&self.after_experts.apply(cpu, &answers));
        output
    }
}
