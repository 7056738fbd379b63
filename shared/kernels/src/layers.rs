//! Norms, rotation, and other parts of a transformer that work on one row at a time.

use std::{convert::identity, ops::Range};

use fearless_simd::{dispatch, prelude::*};

use crate::{
    Cpu, Rows,
    lanes::{dot, dots, sum_of, update},
};

impl Cpu {
    pub fn rms_norm(self, input: &Rows, weight: &[f32], epsilon: f32) -> Rows {
        input.map(weight.len(), |input, output| {
            dispatch!(self.level, simd => rms_norm(simd, input, weight, epsilon, output));
        })
    }

    /// Normalizes each head in these columns by itself, in place. A head is as wide as `weight`.
    pub fn rms_norm_heads(
        self,
        rows: &mut Rows,
        columns: Range<usize>,
        weight: &[f32],
        epsilon: f32,
    ) {
        rows.for_each_row(|_, row| {
            let input = row[columns.clone()].to_vec();
            let outputs = row[columns.clone()].chunks_mut(weight.len());
            for (output, input) in outputs.zip(input.chunks(weight.len())) {
                dispatch!(self.level, simd => rms_norm(simd, input, weight, epsilon, output));
            }
        });
    }

    /// Each row of `input` times the transpose of `weights`, for layers too small to be worth rounding.
    pub fn matmul_floats(self, input: &Rows, weights: &Rows) -> Rows {
        assert_eq!(input.width(), weights.width());
        input.map(weights.count(), |input, output| {
            dispatch!(self.level, simd => products(simd, input, weights.numbers(), output));
        })
    }

    pub fn layer_norm(self, input: &Rows, weight: &[f32], bias: &[f32], epsilon: f32) -> Rows {
        input.map(weight.len(), |input, output| {
            dispatch!(self.level, simd => layer_norm(simd, input, [weight, bias], epsilon, output));
        })
    }

    /// Rotary position embedding of the heads of `dim` numbers in these columns, in place.
    ///
    /// A row of `angles` holds the cosines and then the sines, and only as many numbers of a head
    /// turn. As in transformers, the first half of those is paired with the second.
    pub fn rotate(self, rows: &mut Rows, columns: Range<usize>, dim: usize, angles: &Rows) {
        let pairs = angles.width() / 2;
        rows.for_each_row(|index, row| {
            let (cosines, sines) = angles.row(index).split_at(pairs);
            for head in row[columns.clone()].chunks_exact_mut(dim) {
                let (xs, ys) = head.split_at_mut(pairs);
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

#[inline(always)]
fn products<S: Simd>(simd: S, input: &[f32], weights: &[f32], output: &mut [f32]) {
    const TILE: usize = 4;
    let (tiles, rest) = output.as_chunks_mut::<TILE>();
    let (whole, last) = weights.split_at(tiles.len() * TILE * input.len());
    for (tile, weights) in tiles.iter_mut().zip(whole.chunks_exact(TILE * input.len())) {
        *tile = dots(simd, input, weights);
    }
    for (output, weights) in rest.iter_mut().zip(last.chunks_exact(input.len())) {
        *output = dot(simd, input, weights);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rows::is_close;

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
            let (first, second) = x.split_at(pairs.len());
            let multiples = (0..7).flat_map(|factor| input.row(0).iter().map(move |x| x * factor as f32));
            let multiples = Rows::new(x.len(), multiples.collect());

            for cpu in Cpu::available() {
                let rms_norm = x.iter().map(|x| 2.0 * x / (square + 0.5).sqrt());
                prop_assert!(is_close(&cpu.rms_norm(&input, &twos, 0.5), rms_norm));
                let layer_norm = x.iter().map(|x| 2.0 * (x - mean) / deviation + 1.0);
                prop_assert!(is_close(&cpu.layer_norm(&input, &twos, &ones, 0.5), layer_norm));
                let squares = (0..7).map(|factor| f64::from(factor) * square * x.len() as f64);
                prop_assert!(is_close(&cpu.matmul_floats(&input, &multiples), squares));
                let mut heads = input.clone();
                cpu.rms_norm_heads(&mut heads, first.len()..x.len(), &[2.0], 0.5);
                let normed = second.iter().map(|x| 2.0 * x / (x * x + 0.5).sqrt());
                prop_assert!(is_close(&heads, first.iter().copied().chain(normed)));
            }
        }
    }

    #[test]
    fn only_the_start_of_each_head_turns_where_the_angles_are_few() {
        let mut rows = Rows::new(7, vec![9.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let quarter_turn = Rows::new(2, vec![0.0, 1.0]);
        Cpu::best().rotate(&mut rows, 1..7, 3, &quarter_turn);
        assert_eq!(rows.row(0), [9.0, -2.0, 1.0, 3.0, -5.0, 4.0, 6.0]);
    }
}
