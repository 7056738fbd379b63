//! A mixture of experts: a router sends each token to a few of many feed-forward layers.

use rayon::prelude::*;
use tiltyard_kernels::{Activation, Cpu, Rows};

use super::{FeedForward, FeedForwardSpec, Gated, GatedSpec, feed_forward::GatedLinears};
use crate::{
    ModelError,
    architecture::{
        TensorSpec,
        config::invalid,
        parts::{Dense, DenseSpec, Linear},
    },
    checkpoint::Weights,
};

/// In all layers together. Qwen3.5-397B has 30,720.
const EXPERTS_MAX: usize = 65_536;

/// How an artifact has a layer's experts. transformers reads each family's in only one way.
#[derive(Clone, Copy)]
pub(crate) enum Storage {
    /// Each packed, with these names for its gate, its way up and its way down.
    Apart([&'static str; 3]),
    /// In two stacks of floats, which are rounded as they are loaded.
    Stacked,
}

#[derive(Clone, Copy)]
pub(crate) struct Routing {
    experts: usize,
    chosen: usize,
    /// Whether the shares of the chosen experts are raised to make a whole.
    pub(crate) renormalizes: bool,
}

impl Routing {
    /// `key` is the setting that `chosen` comes from.
    pub(crate) fn new(
        experts: usize,
        (key, chosen): (&str, usize),
        layers: usize,
    ) -> Result<Self, ModelError> {
        if chosen > experts {
            return Err(invalid(format_args!("{key} is more than the {experts} experts")));
        }
        if experts * layers > EXPERTS_MAX {
            let what = format!("the layers have {} experts in all", experts * layers);
            return Err(ModelError::PastLimit { what, limit: EXPERTS_MAX as u64 });
        }
        Ok(Self { experts, chosen, renormalizes: true })
    }

    pub(crate) fn experts(self) -> usize {
        self.experts
    }

    /// For each expert, the rows that chose it and its share of each.
    fn route(self, logits: &Rows) -> Vec<(Vec<usize>, Vec<f32>)> {
        let mut routes = vec![(Vec::new(), Vec::new()); self.experts];
        for (row, logits) in logits.iter().enumerate() {
            let mut best: Vec<_> = logits.iter().copied().enumerate().collect();
            best.sort_by(|a, b| b.1.total_cmp(&a.1));
            let weight = |logit: f32| (logit - best[0].1).exp();
            let counted = if self.renormalizes { self.chosen } else { self.experts };
            let total: f32 = best[..counted].iter().map(|&(_, logit)| weight(logit)).sum();
            for &(expert, logit) in &best[..self.chosen] {
                routes[expert].0.push(row);
                routes[expert].1.push(weight(logit) / total);
            }
        }
        routes
    }
}

impl Storage {
    /// transformers 5 keeps all experts in two stacks, and may save them so. In the first, each
    /// expert's gate is followed by its way up.
    fn stacks(prefix: &str, expert: GatedSpec, count: usize) -> [(String, [usize; 3]); 2] {
        let GatedSpec { hidden, intermediate, .. } = expert;
        [
            (format!("{prefix}.experts.gate_up_proj"), [count, 2 * intermediate, hidden]),
            (format!("{prefix}.experts.down_proj"), [count, hidden, intermediate]),
        ]
    }

    pub(crate) fn tensors(
        self,
        prefix: &str,
        expert: GatedSpec,
        routing: Routing,
    ) -> Vec<TensorSpec> {
        let [gate_up, down] = &Self::stacks(prefix, expert, routing.experts);
        let tensors = match self {
            Self::Stacked => {
                [gate_up, down].map(|(name, shape)| TensorSpec::float(name, shape)).into()
            }
            Self::Apart(names) => Vec::from_iter((0..routing.experts).flat_map(|number| {
                let places = [(gate_up, 2 * number), (gate_up, 2 * number + 1), (down, number)];
                let specs = apart(prefix, expert, names, number).tensors().into_iter().zip(places);
                specs.map(|(spec, ((name, shape), place))| spec.or_in(name, shape, place))
            })),
        };
        let share_of_tokens = routing.chosen as f64 / routing.experts as f64;
        tensors.into_iter().map(|spec| TensorSpec { share_of_tokens, ..spec }).collect()
    }

    pub(crate) fn load(
        self,
        weights: &Weights,
        prefix: &str,
        expert: GatedSpec,
        routing: Routing,
    ) -> Result<Experts, ModelError> {
        let stacks = Self::stacks(prefix, expert, routing.experts);
        let load = |number| match self {
            Self::Apart(names) => apart(prefix, expert, names, number).load(weights),
            Self::Stacked => {
                let [gate_up, down] = stacks.each_ref().map(|(name, shape)| {
                    let weight = weights.of_stack(name, *shape, number);
                    weight.map(|weight| Linear { weight, bias: Vec::new() })
                });
                Ok(Gated { gate_up: gate_up?, activation: expert.activation, down: down? })
            }
        };
        let all = (0..routing.experts).map(load).collect::<Result<_, _>>()?;
        Ok(Experts { all, routing, gains: vec![1.0; routing.experts] })
    }
}

fn apart(prefix: &str, expert: GatedSpec, names: [&str; 3], number: usize) -> GatedLinears {
    expert.named(&format!("{prefix}.experts.{number}"), names)
}

pub(crate) struct Experts {
    all: Vec<Gated>,
    routing: Routing,
    /// What each one's share is multiplied by.
    pub(crate) gains: Vec<f32>,
}

impl Experts {
    /// An expert reads its weights once for all its rows, and one that nobody chose reads nothing.
    pub(crate) fn apply(&self, cpu: Cpu, input: &Rows, router_logits: &Rows) -> Rows {
        let routes = self.routing.route(router_logits).into_par_iter().enumerate();
        let chosen = routes.filter(|(_, (rows, _))| !rows.is_empty());
        let answers = chosen.map(|(number, (rows, mut shares))| {
            shares.iter_mut().for_each(|share| *share *= self.gains[number]);
            (self.all[number].of(cpu, &input.select(&rows)), rows, shares)
        });
        let mut output = Rows::zeros(input.count(), input.width());
        for (answer, rows, shares) in answers.collect::<Vec<_>>() {
            output.add_at(&rows, &shares, &answer);
        }
        output
    }
}

/// Mixtral's and Qwen's.
#[derive(Clone, Copy)]
pub(crate) struct MixtureSpec {
    /// Its name within a layer.
    pub(crate) block: &'static str,
    pub(crate) storage: Storage,
    pub(crate) expert: GatedSpec,
    pub(crate) routing: Routing,
    /// An expert that every token goes to, behind a gate of its own.
    pub(crate) shared: Option<GatedSpec>,
}

impl MixtureSpec {
    fn router(&self, prefix: &str) -> DenseSpec {
        DenseSpec::unbiased(
            format_args!("{prefix}.gate"),
            [self.routing.experts, self.expert.hidden],
        )
    }

    fn shared(&self, prefix: &str) -> Option<(DenseSpec, GatedLinears)> {
        let (spec, name) = (self.shared?, format!("{prefix}.shared_expert"));
        let gate = DenseSpec::unbiased(format_args!("{name}_gate"), [1, spec.hidden]);
        Some((gate, spec.named(&name, GatedSpec::USUAL_NAMES)))
    }
}

impl FeedForwardSpec for MixtureSpec {
    fn tensors(&self, layer: &str) -> Vec<TensorSpec> {
        let prefix = &format!("{layer}.{}", self.block);
        let mut tensors = self.router(prefix).tensors();
        tensors.extend(self.storage.tensors(prefix, self.expert, self.routing));
        if let Some((gate, expert)) = self.shared(prefix) {
            tensors.extend([gate.tensors(), expert.tensors()].concat());
        }
        tensors
    }

    fn load(&self, weights: &Weights, layer: &str) -> Result<Box<dyn FeedForward>, ModelError> {
        let prefix = &format!("{layer}.{}", self.block);
        Ok(Box::new(Mixture {
            router: self.router(prefix).load(weights)?,
            experts: self.storage.load(weights, prefix, self.expert, self.routing)?,
            shared: match self.shared(prefix) {
                Some((gate, expert)) => Some((gate.load(weights)?, expert.load(weights)?)),
                None => None,
            },
        }))
    }

    /// The router, by Mixtral's name for it in files and by its name in transformers 5.
    fn unpacked(&self) -> Vec<&'static str> {
        let routers = [r"re:.*block_sparse_moe\.gate$", r"re:.*mlp\.gate$"];
        routers.into_iter().chain(self.shared.map(|_| r"re:.*shared_expert_gate$")).collect()
    }
}

struct Mixture {
    router: Dense,
    experts: Experts,
    shared: Option<(Dense, Gated)>,
}

impl FeedForward for Mixture {
    fn apply(&self, cpu: Cpu, normed: &Rows, _: &Rows) -> Rows {
        let mut output = self.experts.apply(cpu, normed, &self.router.apply(cpu, normed));
        if let Some((gate, expert)) = &self.shared {
            let mut shares = gate.apply(cpu, normed);
            cpu.activate(Activation::Sigmoid, &mut shares);
            let (rows, shares): (Vec<_>, Vec<f32>) = shares.iter().flatten().enumerate().unzip();
            output.add_at(&rows, &shares, &expert.of(cpu, normed));
        }
        output
    }
}
