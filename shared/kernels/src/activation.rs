//! The functions that bend a layer's outputs, one number at a time.

use fearless_simd::{dispatch, f32x16, prelude::*};

use crate::{
    Cpu, Rows,
    lanes::{exp, update},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// With the error function, as BERT was trained.
    Gelu,
    /// The approximation that GPT-2 and Gemma were trained with.
    GeluTanh,
    Sigmoid,
    Tanh,
}

impl Activation {
    #[inline(always)]
    pub(crate) fn of<S: Simd>(self, x: f32x16<S>) -> f32x16<S> {
        const TWICE_ROOT_2_OVER_PI: f32 = 1.595_769_2;
        let one = f32x16::splat(x.simd, 1.0);
        match self {
            Self::Silu => x / (exp(-x) + 1.0),
            Self::Gelu => exact_gelu(x),
            // (1 + tanh y) / 2 is the logistic function of 2y.
            Self::GeluTanh => x / (exp((x + x * x * x * 0.044_715) * -TWICE_ROOT_2_OVER_PI) + 1.0),
            Self::Sigmoid => one / (exp(-x) + 1.0),
            Self::Tanh => one - (one + one) / (exp(x + x) + 1.0),
        }
    }
}

impl Cpu {
    pub fn activate(self, activation: Activation, rows: &mut Rows) {
        rows.for_each_row(|_, row| {
            dispatch!(self.level, simd => update(simd, row, [],
                #[inline(always)] |x, []| activation.of(x)
            ));
        });
    }

    /// A gated linear unit: the activation of each row's first half, times its second half.
    pub fn glu(self, activation: Activation, gate_and_up: &Rows) -> Rows {
        gate_and_up.map(gate_and_up.width() / 2, |input, output| {
            let halves = input.split_at(output.len()).into();
            dispatch!(self.level, simd => update(simd, output, halves,
                #[inline(always)] |_, [gate, up]| activation.of(gate) * up
            ));
        })
    }

    /// Multiplies each row by the activation of its gates, which start at `column`.
    pub fn gate(self, activation: Activation, rows: &mut Rows, gates: &Rows, column: usize) {
        assert_eq!(rows.count(), gates.count());
        rows.for_each_row(|index, row| {
            let gates = &gates.row(index)[column..][..row.len()];
            dispatch!(self.level, simd => update(simd, row, [gates],
                #[inline(always)] |x, [gate]| activation.of(gate) * x
            ));
        });
    }

    /// Squeezes every number to within `cap` of zero, and leaves small ones nearly as they are.
    pub fn soft_cap(self, rows: &mut Rows, cap: f32) {
        rows.for_each_row(|_, row| {
            dispatch!(self.level, simd => update(simd, row, [],
                #[inline(always)] |x, []| Activation::Tanh.of(x * cap.recip()) * cap
            ));
        });
    }
}

/// x times the normal distribution function, whose tail is from Abramowitz and Stegun, 26.2.17.
#[inline(always)]
fn exact_gelu<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    const SERIES: [f32; 5] = [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53];
    const PEAK_DENSITY: f32 = 0.398_942_3;
    let t = f32x16::splat(x.simd, 1.0) / x.abs().mul_add(0.231_641_9, 1.0);
    let mut series = f32x16::splat(x.simd, 0.0);
    for coefficient in SERIES {
        series = (series + coefficient) * t;
    }
    x.max(0.0) - x.abs() * series * exp(x * x * -0.5) * PEAK_DENSITY
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::{Activation::*, *};
    use crate::rows::is_close;

    /// The normal distribution function, by the midpoint rule.
    fn normal_below(x: f64) -> f64 {
        let step = x.clamp(-8.0, 8.0) / 1000.0;
        let heights = (0..1000).map(|at| (-((f64::from(at) + 0.5) * step).powi(2) / 2.0).exp());
        0.5 + heights.sum::<f64>() * step / std::f64::consts::TAU.sqrt()
    }

    fn formula(activation: Activation, x: f64) -> f64 {
        match activation {
            Silu => x / (1.0 + (-x).exp()),
            Gelu => x * normal_below(x),
            GeluTanh => x / 2.0 * (1.0 + (0.797_884_560_8 * (x + 0.044_715 * x.powi(3))).tanh()),
            Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Tanh => x.tanh(),
        }
    }

    proptest! {
        #[test]
        fn every_activation_matches_its_formula_alone_and_as_a_gate(
            activation in select(vec![Silu, Gelu, GeluTanh, Sigmoid, Tanh]),
            pairs in prop::collection::vec([-200f32..200.0, -3f32..3.0], 1..70),
        ) {
            let input = Rows::new(2 * pairs.len(), pairs.concat());
            let x = Vec::from_iter(input.row(0).iter().copied().map(f64::from));
            let (first, second) = x.split_at(pairs.len());
            let gated = |gates: &[f64], values: &[f64]| {
                Vec::from_iter(gates.iter().zip(values).map(|(&gate, x)| formula(activation, gate) * x))
            };
            for cpu in Cpu::available() {
                let (mut activated, mut capped) = (input.clone(), input.clone());
                cpu.activate(activation, &mut activated);
                prop_assert!(is_close(&activated, x.iter().map(|&x| formula(activation, x))));
                cpu.soft_cap(&mut capped, 30.0);
                prop_assert!(is_close(&capped, x.iter().map(|x| (x / 30.0).tanh() * 30.0)));
                prop_assert!(is_close(&cpu.glu(activation, &input), gated(first, second)));
                let mut values = input.columns(0..first.len());
                cpu.gate(activation, &mut values, &input, first.len());
                prop_assert!(is_close(&values, gated(second, first)));
            }
        }
    }
}
