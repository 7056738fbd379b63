//! Gated DeltaNet: linear attention, which keeps a state of a fixed size in place of keys and values.

use tiltyard_kernels::{Activation, Cpu, DeltaHeads, Rows};

use super::layer::Mixer;
use crate::{
    ModelError,
    architecture::{
        TensorSpec,
        parts::{Dense, DenseSpec, Linear, LinearSpec, RmsNorm, RmsNormSpec},
    },
    batch::Batch,
    checkpoint::Weights,
};

/// What is added to the squared length of a query or a key, before it is divided by its length.
const LENGTH_EPSILON: f32 = 1e-6;

#[derive(Clone, Copy)]
pub(crate) struct DeltaNetSpec {
    pub(crate) heads: DeltaHeads,
    /// Of the convolution.
    pub(crate) activation: Activation,
}

/// The specs of one layer's parts.
struct Parts {
    linears: [LinearSpec; 2],
    /// For how much of an error is corrected, and for how fast the state fades.
    gates: [DenseSpec; 2],
    /// `A_log` and `dt_bias`.
    vectors: [String; 2],
    convolution: (String, [usize; 3]),
    norm: (RmsNormSpec, String),
}

impl DeltaNetSpec {
    pub(super) const UNPACKED: &str = r"re:.*linear_attn\.in_proj_[ab]$";

    fn parts(&self, norm: RmsNormSpec, layer: &str) -> Parts {
        let (heads, hidden, prefix) = (self.heads, norm.width, &format!("{layer}.linear_attn"));
        let (name, values) = (|part| format!("{prefix}.{part}"), heads.values * heads.value_dim);
        let inputs = [("in_proj_qkv", heads.width()), ("in_proj_z", values)];
        Parts {
            linears: [
                LinearSpec::new(prefix, &inputs, hidden, false),
                LinearSpec::new(prefix, &[("out_proj", hidden)], values, false),
            ],
            gates: ["in_proj_b", "in_proj_a"]
                .map(|it| DenseSpec::unbiased(name(it), [heads.values, hidden])),
            vectors: ["A_log", "dt_bias"].map(name),
            convolution: (name("conv1d.weight"), [heads.width(), 1, heads.taps]),
            norm: (RmsNormSpec { width: heads.value_dim, offset: 0.0, ..norm }, name("norm")),
        }
    }

    /// `norm` is that of the hidden state.
    pub(super) fn tensors(&self, norm: RmsNormSpec, layer: &str) -> Vec<TensorSpec> {
        let Parts { linears, gates, vectors, convolution, norm } = self.parts(norm, layer);
        let mut tensors =
            vec![TensorSpec::float(convolution.0, &convolution.1), norm.0.tensor(norm.1)];
        tensors.extend(vectors.map(|name| TensorSpec::float(name, &[self.heads.values])));
        tensors.extend(gates.iter().flat_map(DenseSpec::tensors));
        tensors.extend(linears.iter().flat_map(LinearSpec::tensors));
        tensors
    }

    pub(super) fn load(
        self,
        norm: RmsNormSpec,
        weights: &Weights,
        layer: &str,
        slot: usize,
    ) -> Result<DeltaNet, ModelError> {
        let Parts { linears, gates, vectors, convolution, norm } = self.parts(norm, layer);
        let [in_proj, out_proj] = linears.map(|linear| linear.load(weights));
        let [in_proj_b, in_proj_a] = gates.map(|dense| dense.load(weights));
        let [a_log, dt_bias] = vectors.map(|name| weights.vector(&name, self.heads.values));
        // A vector of length 1 has a root mean square of one over the root of its width.
        let (width, root) = (self.heads.key_dim, (self.heads.key_dim as f32).sqrt());
        let to_length = RmsNormSpec { width, epsilon: LENGTH_EPSILON / width as f32, offset: 0.0 };
        Ok(DeltaNet {
            spec: self,
            slot,
            in_proj: in_proj?,
            conv1d: weights.table(&convolution.0, convolution.1)?.rows().transposed(),
            q_norm: to_length.unlearnt((root * root).recip()),
            k_norm: to_length.unlearnt(root.recip()),
            in_proj_b: in_proj_b?,
            in_proj_a: in_proj_a?,
            fading_rates: a_log?.into_iter().map(f32::exp).collect(),
            dt_bias: dt_bias?,
            norm: norm.0.load(weights, norm.1)?,
            out_proj: out_proj?,
        })
    }
}

pub(super) struct DeltaNet {
    spec: DeltaNetSpec,
    slot: usize,
    /// The queries, keys and values, and then the gates of the output.
    in_proj: Linear,
    conv1d: Rows,
    q_norm: RmsNorm,
    k_norm: RmsNorm,
    in_proj_b: Dense,
    in_proj_a: Dense,
    fading_rates: Vec<f32>,
    dt_bias: Vec<f32>,
    norm: RmsNorm,
    out_proj: Linear,
}

impl DeltaNet {
    /// As [`Cpu::delta_rule`] takes them.
    fn gates(&self, cpu: Cpu, input: &Rows) -> Rows {
        let softplus = |x: f32| x.max(0.0) + (-x.abs()).exp().ln_1p();
        let [mut corrected, mut kept] =
            [&self.in_proj_b, &self.in_proj_a].map(|it| it.apply(cpu, input));
        cpu.activate(Activation::Sigmoid, &mut corrected);
        for row in kept.iter_mut() {
            for ((number, rate), bias) in row.iter_mut().zip(&self.fading_rates).zip(&self.dt_bias)
            {
                // Anything less counts for nothing, and would lead to slow subnormal numbers.
                *number = (-rate * softplus(*number + bias)).max(-40.0).exp();
            }
        }
        Rows::side_by_side(&[corrected, kept])
    }
}

impl Mixer for DeltaNet {
    fn read(&self, batch: &mut Batch<'_, '_>, input: &Rows, _: &[Rows]) -> Rows {
        let (cpu, DeltaNetSpec { heads, activation }) = (batch.cpu, self.spec);
        let (projected, runs) = (self.in_proj.apply(cpu, input), &mut batch.states(self.slot));
        let mut qkv = cpu.convolve(heads, runs, &projected, &self.conv1d, activation);
        let keys = heads.keys * heads.key_dim;
        self.q_norm.apply_to_heads(cpu, &mut qkv, 0..keys);
        self.k_norm.apply_to_heads(cpu, &mut qkv, keys..2 * keys);
        let mut answers = cpu.delta_rule(heads, runs, &qkv, &self.gates(cpu, input));
        self.norm.apply_to_heads(cpu, &mut answers, 0..heads.values * heads.value_dim);
        cpu.gate(Activation::Silu, &mut answers, &projected, heads.width());
        answers
    }

    fn mix(&self, batch: &Batch<'_, '_>, answers: &Rows) -> Rows {
        self.out_proj.apply(batch.cpu, answers)
    }
}
