//! A decoder's attention, with every way in which the families vary it.

use std::ops::Range;

use tiltyard_kernels::{Activation, Heads, Rows};

use super::layer::Mixer;
use crate::{
    ModelError,
    architecture::{
        TensorSpec,
        parts::{Linear, LinearSpec, RmsNorm, RmsNormSpec},
    },
    batch::Batch,
    checkpoint::Weights,
};

#[derive(Clone, Copy)]
pub(crate) struct AttentionSpec {
    pub(crate) heads: Heads,
    /// How many positions a token sees, its own included; `None` for all.
    pub(crate) window: Option<usize>,
    /// Which of the decoder's rotations it has.
    pub(crate) rope: Option<usize>,
    pub(crate) keys: Keys,
    /// What the products of queries and keys are multiplied by.
    pub(crate) scale: f32,
    pub(crate) sharpening: Option<Sharpening>,
    pub(crate) has_qkv_bias: bool,
    pub(crate) has_output_bias: bool,
    /// Whether each head's query and key are normalized before they are rotated.
    pub(crate) has_head_norms: bool,
    /// Whether its value is too, without weights.
    pub(crate) has_value_norm: bool,
    /// Whether each head's query comes with a gate for its output.
    pub(crate) has_gate: bool,
}

/// Where the keys and values come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keys {
    /// `k_proj` and `v_proj`.
    Apart,
    /// `qkv_proj`, after the queries.
    Fused,
    /// `k_proj` gives both.
    AlsoValues,
    /// An earlier layer's cache.
    OfLayer(usize),
}

/// The scale grows with the logarithm of how many periods lie before a token.
#[derive(Clone, Copy)]
pub(crate) struct Sharpening {
    pub(crate) rate: f32,
    pub(crate) period: usize,
}

impl AttentionSpec {
    pub(super) fn plain(heads: Heads) -> Self {
        Self {
            heads,
            window: None,
            rope: Some(0),
            keys: Keys::Apart,
            scale: (heads.dim as f32).sqrt().recip(),
            sharpening: None,
            has_qkv_bias: false,
            has_output_bias: false,
            has_head_norms: false,
            has_value_norm: false,
            has_gate: false,
        }
    }

    /// The queries, gates, keys and values in a row, once it has been [arranged](Self::arrangement).
    fn columns(&self) -> [Range<usize>; 4] {
        let Heads { queries, keys, dim } = self.heads;
        let keys = if let Keys::OfLayer(_) = self.keys { 0 } else { keys };
        let mut end = 0;
        [queries, if self.has_gate { queries } else { 0 }, keys, keys].map(|heads| {
            end += heads * dim;
            end - heads * dim..end
        })
    }

    /// The parts of a projected row in the order of [`Self::columns`], unless they have that already.
    fn arrangement(&self) -> Option<Vec<Range<usize>>> {
        let ([_, gates, keys, values], dim) = (self.columns(), self.heads.dim);
        let values = if self.keys == Keys::AlsoValues { keys.clone() } else { values };
        // Each head's query is followed by its gate.
        let (kinds, starts) = (1 + usize::from(self.has_gate), 0..gates.end);
        let of_kind = |kind| starts.clone().step_by(dim).skip(kind).step_by(kinds);
        let parts = (0..kinds).flat_map(of_kind).map(|start| start..start + dim);
        (self.has_gate || self.keys == Keys::AlsoValues)
            .then(|| parts.chain([keys, values]).collect())
    }

    fn linears(&self, hidden: usize, layer: &str) -> [LinearSpec; 2] {
        let ([queries, gates, keys, values], prefix) =
            (self.columns(), format!("{layer}.self_attn"));
        let apart = [("q_proj", gates.end), ("k_proj", keys.len()), ("v_proj", values.len())];
        let projections = match self.keys {
            Keys::Apart => &apart[..],
            Keys::Fused => &[("qkv_proj", values.end)],
            Keys::AlsoValues => &apart[..2],
            Keys::OfLayer(_) => &apart[..1],
        };
        [
            LinearSpec::new(&prefix, projections, hidden, self.has_qkv_bias),
            LinearSpec::new(&prefix, &[("o_proj", hidden)], queries.len(), self.has_output_bias),
        ]
    }

    /// The name of each learnt norm, and the columns of its heads.
    fn head_norms(&self, layer: &str) -> impl Iterator<Item = (String, Range<usize>)> {
        let [queries, _, keys, _] = self.columns();
        let norms = [("q", queries), ("k", keys)].into_iter();
        (norms.filter(|(_, columns)| self.has_head_norms && !columns.is_empty()))
            .map(move |(kind, columns)| (format!("{layer}.self_attn.{kind}_norm"), columns))
    }

    /// `norm` is that of the hidden state.
    pub(super) fn tensors(&self, norm: RmsNormSpec, layer: &str) -> Vec<TensorSpec> {
        let of_head = RmsNormSpec { width: self.heads.dim, ..norm };
        let mut tensors =
            Vec::from_iter(self.head_norms(layer).map(|(name, _)| of_head.tensor(name)));
        tensors.extend(self.linears(norm.width, layer).iter().flat_map(LinearSpec::tensors));
        tensors
    }

    pub(super) fn load(
        self,
        norm: RmsNormSpec,
        weights: &Weights,
        layer: &str,
        slot: usize,
    ) -> Result<Attention, ModelError> {
        let (of_head, [.., values]) =
            (RmsNormSpec { width: self.heads.dim, ..norm }, self.columns());
        let mut norms =
            Vec::from_iter(self.has_value_norm.then(|| (of_head.unlearnt(1.0), values)));
        for (name, columns) in self.head_norms(layer) {
            norms.push((of_head.load(weights, name)?, columns));
        }
        let [qkv_proj, o_proj] = self.linears(norm.width, layer).map(|it| it.load(weights));
        let arrangement = self.arrangement();
        Ok(Attention { spec: self, slot, qkv_proj: qkv_proj?, arrangement, norms, o_proj: o_proj? })
    }
}

pub(super) struct Attention {
    spec: AttentionSpec,
    slot: usize,
    qkv_proj: Linear,
    arrangement: Option<Vec<Range<usize>>>,
    norms: Vec<(RmsNorm, Range<usize>)>,
    o_proj: Linear,
}

impl Mixer for Attention {
    fn read(&self, batch: &mut Batch<'_, '_>, input: &Rows, angles: &[Rows]) -> Rows {
        let (cpu, [queries, _, keys, _]) = (batch.cpu, self.spec.columns());
        let mut qkv = self.qkv_proj.apply(cpu, input);
        if let Some(parts) = &self.arrangement {
            qkv = qkv.gather(parts);
        }
        for (norm, columns) in &self.norms {
            norm.apply_to_heads(cpu, &mut qkv, columns.clone());
        }
        if let Some(rope) = self.spec.rope {
            for columns in [queries, keys.clone()] {
                cpu.rotate(&mut qkv, columns, self.spec.heads.dim, &angles[rope]);
            }
        }
        if !keys.is_empty() {
            batch.remember(self.slot, &qkv);
        }
        qkv
    }

    fn mix(&self, batch: &Batch<'_, '_>, qkv: &Rows) -> Rows {
        let (cpu, AttentionSpec { heads, window, scale, sharpening, .. }) = (batch.cpu, self.spec);
        let mut queries = batch.queries(self.slot, heads, window);
        for query in &mut queries {
            query.scale = scale * sharpening.map_or(1.0, |it| it.at(query.seen.end - 1));
        }
        let mut attended = cpu.attend(heads, qkv, &queries);
        if self.spec.has_gate {
            cpu.gate(Activation::Sigmoid, &mut attended, qkv, heads.queries * heads.dim);
        }
        self.o_proj.apply(cpu, &attended)
    }
}

impl Sharpening {
    fn at(self, position: usize) -> f32 {
        1.0 + self.rate * ((position / self.period) as f32).ln_1p()
    }
}
