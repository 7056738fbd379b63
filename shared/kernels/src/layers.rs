//! The parts of a transformer that work on one row at a time.

use std::convert::identity;

use fearless_simd::{dispatch, f32x16, prelude::*};

use crate::{
    Cpu, Rows,
    lanes::{exp, sum_of, update},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gelu {
    /// With the error function, as BERT was trained.
    Exact,
    /// The approximation that GPT-2 was trained with.
    Tanh,
}

impl Cpu {
    pub fn rms_norm(self, input: &Rows, weight: &[f32], epsilon: f32) -> Rows {
        input.map(weight.len(), |input, output| {
            dispatch!(self.level, simd => rms_norm(simd, input, weight, epsilon, output));
        })
    }

    /// Normalizes each of a row's first heads by itself, in place: as many as `weights` covers.
    pub fn rms_norm_heads(self, rows: &mut Rows, dim: usize, weights: &[f32], epsilon: f32) {
        rows.for_each_row(|_, row| {
            let input = row[..weights.len()].to_vec();
            for ((output, input), weight) in
                row.chunks_mut(dim).zip(input.chunks(dim)).zip(weights.chunks(dim))
            {
                dispatch!(self.level, simd => rms_norm(simd, input, weight, epsilon, output));
            }
        });
    }

    /// Each row of `input` times the transpose of `weights`, for layers too small to be worth rounding.
    pub fn matmul_floats(self, input: &Rows, weights: &Rows) -> Rows {
        assert_eq!(input.width(), weights.width());
        input.map(weights.count(), |input, output| {
            for (output, weights) in output.iter_mut().zip(weights.iter()) {
                *output = self.dot(input, weights);
            }
        })
    }

    pub fn layer_norm(self, input: &Rows, weight: &[f32], bias: &[f32], epsilon: f32) -> Rows {
        input.map(weight.len(), |input, output| {
            dispatch!(self.level, simd => layer_norm(simd, input, [weight, bias], epsilon, output));
        })
    }

    /// SiLU of each row's first half, times its second half.
    pub fn swiglu(self, gate_and_up: &Rows) -> Rows {
        gate_and_up.map(gate_and_up.width() / 2, |input, output| {
            let halves = input.split_at(output.len()).into();
            dispatch!(self.level, simd => update(simd, output, halves,
                #[inline(always)] |_, [gate, up]| gate / (exp(-gate) + 1.0) * up
            ));
        })
    }

    /// GELU of the input plus `bias`.
    pub fn gelu(self, form: Gelu, input: &Rows, bias: &[f32]) -> Rows {
        input.map(bias.len(), |input, output| match form {
            Gelu::Exact => dispatch!(self.level, simd => update(simd, output, [input, bias],
                #[inline(always)] |_, [x, bias]| exact_gelu(x + bias)
            )),
            Gelu::Tanh => dispatch!(self.level, simd => update(simd, output, [input, bias],
                #[inline(always)] |_, [x, bias]| tanh_gelu(x + bias)
            )),
        })
    }

    /// Rotary position embedding of the first `heads` heads of each row, in place.
    ///
    /// A row of `angles` holds the cosines and then the sines. As in transformers, a number is
    /// paired with the one half a head further on.
    pub fn rotate(self, rows: &mut Rows, heads: usize, angles: &Rows) {
        let dim = angles.width();
        rows.for_each_row(|index, row| {
            let (cosines, sines) = angles.row(index).split_at(dim / 2);
            for head in row.chunks_exact_mut(dim).take(heads) {
                let (xs, ys) = head.split_at_mut(dim / 2);
                for (((x, y), cos), sin) in xs.iter_mut().zip(ys).zip(cosines).zip(sines) {
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
        });
    }
}

#[inline(always)]
fn rms_norm<S: Simd>(simd: S, input: &[f32], weight: &[f32], epsilon: f32, output: &mut [f32]) {
    let squares = sum_of(
        simd,
        input,
        0.0,
        #[inline(always)]
        |x| x * x,
    );
    let scale = (squares / input.len() as f32 + epsilon).sqrt().recip();
    update(
        simd,
        output,
        [input, weight],
        #[inline(always)]
        |_, [x, weight]| x * scale * weight,
    );
}

#[inline(always)]
fn layer_norm<S: Simd>(
    simd: S,
    input: &[f32],
    [weight, bias]: [&[f32]; 2],
    epsilon: f32,
    output: &mut [f32],
) {
    let mean = sum_of(simd, input, 0.0, identity) / input.len() as f32;
    let squares = sum_of(
        simd,
        input,
        mean,
        #[inline(always)]
        |x| (x - mean) * (x - mean),
    );
    let scale = (squares / input.len() as f32 + epsilon).sqrt().recip();
    update(
        simd,
        output,
        [input, weight, bias],
        #[inline(always)]
        |_, [x, weight, bias]| (x - mean) * scale * weight + bias,
    );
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

/// (1 + tanh y) / 2 is the logistic function of 2y.
#[inline(always)]
fn tanh_gelu<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    const TWICE_ROOT_2_OVER_PI: f32 = 1.595_769_2;
    x / (exp((x + x * x * x * 0.044_715) * -TWICE_ROOT_2_OVER_PI) + 1.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn close(ours: &Rows, expected: impl Iterator<Item = f64>) -> bool {
        ours.row(0)
            .iter()
            .zip(expected)
            .all(|(&a, b)| (f64::from(a) - b).abs() <= 1e-4 * (1.0 + b.abs()))
    }

    /// The normal distribution function, by the midpoint rule.
    fn normal_below(x: f64) -> f64 {
        let step = x.clamp(-8.0, 8.0) / 1000.0;
        let heights = (0..1000).map(|at| (-((f64::from(at) + 0.5) * step).powi(2) / 2.0).exp());
        0.5 + heights.sum::<f64>() * step / std::f64::consts::TAU.sqrt()
    }

    proptest! {
        #[test]
        fn every_layer_matches_its_formula(
            pairs in prop::collection::vec([-200f32..200.0, -3f32..3.0], 1..70),
        ) {
            let input = Rows::new(2 * pairs.len(), pairs.concat());
            let x: Vec<f64> = input.row(0).iter().copied().map(f64::from).collect();
            let (twos, ones) = (vec![2.0; x.len()], vec![1.0; x.len()]);
            let mean_of = |term: &dyn Fn(f64) -> f64| x.iter().map(|&x| term(x)).sum::<f64>() / x.len() as f64;
            let (mean, square) = (mean_of(&|x| x), mean_of(&|x| x * x));
            let deviation = (mean_of(&|x| (x - mean).powi(2)) + 0.5).sqrt();
            let gelu = |x: f64| x / 2.0 * (1.0 + (0.797_884_560_8 * (x + 0.044_715 * x.powi(3))).tanh());
            let (gate, up) = x.split_at(pairs.len());

            for cpu in Cpu::available() {
                let rms_norm = x.iter().map(|x| 2.0 * x / (square + 0.5).sqrt());
                prop_assert!(close(&cpu.rms_norm(&input, &twos, 0.5), rms_norm));
                let layer_norm = x.iter().map(|x| 2.0 * (x - mean) / deviation + 1.0);
                prop_assert!(close(&cpu.layer_norm(&input, &twos, &ones, 0.5), layer_norm));
                prop_assert!(close(&cpu.gelu(Gelu::Tanh, &input, &ones), x.iter().map(|x| gelu(x + 1.0))));
                prop_assert!(close(&cpu.gelu(Gelu::Exact, &input, &ones), x.iter().map(|x| (x + 1.0) * normal_below(x + 1.0))));
                let squares = [square * x.len() as f64];
                prop_assert!(close(&cpu.matmul_floats(&input, &input), squares.into_iter()));
                let mut heads = input.clone();
                cpu.rms_norm_heads(&mut heads, 1, &twos[..gate.len()], 0.5);
                let normed = gate.iter().map(|x| 2.0 * x / (x * x + 0.5).sqrt());
                prop_assert!(close(&heads, normed.chain(up.iter().copied())));
                let swiglu = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up);
                prop_assert!(close(&cpu.swiglu(&input), swiglu));
            }
        }
    }
}
