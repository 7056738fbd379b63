//! Mixtral: Mistral in which a router sends each token to a few of many feed-forward experts.

use serde::Deserialize;
use serde_json::json;
use tiltyard_kernels::{Cpu, Rows};

use super::{
    Head, TensorSpec, Understood,
    config::{Size, invalid, parse, with_defaults},
    decoder::{FeedForward, FeedForwardSpec, GatedLinears, GatedSpec},
    mistral,
    parts::{Dense, DenseSpec},
};
use crate::{
    ModelError,
    checkpoint::{Json, Weights},
};

/// In all layers together. Mixtral 8x22B has 448.
const EXPERTS_MAX: usize = 2048;
pub(super) const DEFAULT_THETA: f64 = 1e6;

#[derive(Deserialize)]
struct Config {
    num_local_experts: Size,
    num_experts_per_tok: Size,
}

pub(super) fn understand(config: &Json, head: Head) -> Understood {
    let defaults = json!({"rope_theta": DEFAULT_THETA, "rms_norm_eps": 1e-5, "num_local_experts": 8, "num_experts_per_tok": 2});
    let mut config = with_defaults(config, defaults);
    // transformers gives the window to every layer, whatever this says.
    config.shift_remove("layer_types");
    let mut decoder = mistral::decoder(&config, head)?;
    let Config { num_local_experts: Size(experts), num_experts_per_tok: Size(chosen) } =
        parse(&config)?;
    if chosen > experts {
        return Err(invalid("num_experts_per_tok is more than num_local_experts"));
    }
    let in_all = experts * decoder.dimensions.layers;
    if in_all > EXPERTS_MAX {
        let what = format!("the layers have {in_all} experts in all");
        return Err(ModelError::PastLimit { what, limit: EXPERTS_MAX as u64 });
    }
    decoder.feed_forward = Box::new(MixtureSpec { expert: decoder.gated, experts, chosen });
    Ok(Box::new(decoder))
}

struct MixtureSpec {
    expert: GatedSpec,
    experts: usize,
    chosen: usize,
}

impl MixtureSpec {
    fn router(&self, layer: &str) -> DenseSpec {
        let name = format!("{layer}.block_sparse_moe.gate");
        DenseSpec { name, shape: [self.experts, self.expert.hidden], has_bias: false }
    }

    fn experts(&self, layer: &str) -> impl Iterator<Item = GatedLinears> {
        (0..self.experts).map(move |number| {
            self.expert
                .named(&format!("{layer}.block_sparse_moe.experts.{number}"), ["w1", "w3", "w2"])
        })
    }
}

impl FeedForwardSpec for MixtureSpec {
    fn tensors(&self, layer: &str) -> Vec<TensorSpec> {
        // transformers 5 keeps all experts in two stacks, and may save them so. In the first, each
        // expert's gate is followed by its way up.
        let GatedSpec { hidden, intermediate, .. } = self.expert;
        let stack = |name| format!("{layer}.block_sparse_moe.experts.{name}");
        let gate_up = &(stack("gate_up_proj"), [self.experts, 2 * intermediate, hidden]);
        let down = &(stack("down_proj"), [self.experts, hidden, intermediate]);
        let share_of_tokens = self.chosen as f64 / self.experts as f64;
        let experts = self.experts(layer).enumerate().flat_map(|(number, expert)| {
            let places = [(gate_up, 2 * number), (gate_up, 2 * number + 1), (down, number)];
            let specs = expert.tensors().into_iter().zip(places);
            specs.map(move |(spec, ((name, shape), place))| TensorSpec {
                share_of_tokens,
                ..spec.or_in(name, shape, place)
            })
        });
        self.router(layer).tensors().into_iter().chain(experts).collect()
    }

    fn load(&self, weights: &Weights, layer: &str) -> Result<Box<dyn FeedForward>, ModelError> {
        Ok(Box::new(Mixture {
            router: self.router(layer).load(weights)?,
            experts: self
                .experts(layer)
                .map(|expert| expert.load(weights))
                .collect::<Result<_, _>>()?,
            chosen: self.chosen,
        }))
    }

    /// The router, by its name in files and by its name in transformers 5.
    fn unpacked(&self) -> &'static [&'static str] {
        &[r"re:.*block_sparse_moe\.gate$", r"re:.*mlp\.gate$"]
    }
}

struct Mixture {
    router: Dense,
    experts: Vec<Box<dyn FeedForward>>,
    chosen: usize,
}

impl Mixture {
    /// For each expert, the rows that chose it and its share of each.
    fn route(&self, logits: &Rows) -> Vec<(Vec<usize>, Vec<f32>)> {
        let mut routes = vec![(Vec::new(), Vec::new()); self.experts.len()];
        for (row, logits) in logits.iter().enumerate() {
            let mut best: Vec<_> = logits.iter().copied().enumerate().collect();
            best.sort_by(|a, b| b.1.total_cmp(&a.1));
            best.truncate(self.chosen);
            let weight = |logit: f32| (logit - best[0].1).exp();
            let total: f32 = best.iter().map(|&(_, logit)| weight(logit)).sum();
            for &(expert, logit) in &best {
                routes[expert].0.push(row);
                routes[expert].1.push(weight(logit) / total);
            }
        }
        routes
    }
}

impl FeedForward for Mixture {
    /// An expert reads its weights once for all its rows, and one that nobody chose reads nothing.
    fn apply(&self, cpu: Cpu, input: &Rows) -> Rows {
        let routes = self.route(&self.router.apply(cpu, input));
        let mut output = Rows::zeros(input.count(), input.width());
        for (expert, (rows, shares)) in self.experts.iter().zip(routes) {
            if !rows.is_empty() {
                output.add_at(&rows, &shares, &expert.apply(cpu, &input.select(&rows)));
            }
        }
        output
    }
}
