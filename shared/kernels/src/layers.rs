//! The parts of a transformer that work on one row at a time.

use std::convert::identity;

use fearless_simd::{dispatch, f32x16, prelude::*};

use crate::{
    Cpu, Rows,
    lanes::{exp, sum_of, update},
};

impl Cpu {
    pub fn rms_norm(self, input: &Rows, weight: &[f32], epsilon: f32) -> Rows {
        input.map(weight.len(), |input, output| {
            dispatch!(self.level, simd => rms_norm(simd, input, weight, epsilon, output));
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

    /// GELU of the input plus `bias`, in the tanh form that GPT-2 was trained with.
    pub fn gelu(self, input: &Rows, bias: &[f32]) -> Rows {
        input.map(bias.len(), |input, output| {
            dispatch!(self.level, simd => update(simd, output, [input, bias],
                #[inline(always)] |_, [x, bias]| gelu(x + bias)
            ));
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

/// (1 + tanh y) / 2 is the logistic function of 2y.
#[inline(always)]
fn gelu<S: Simd>(x: f32x16<S>) -> f32x16<S> {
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
                prop_assert!(close(&cpu.gelu(&input, &ones), x.iter().map(|x| gelu(x + 1.0))));
                let swiglu = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up);
                prop_assert!(close(&cpu.swiglu(&input), swiglu));
            }
        }
    }
}
