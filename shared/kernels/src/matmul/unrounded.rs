//! Products with weights that stay floats.

use fearless_simd::{dispatch, prelude::*};
use rayon::prelude::*;

use crate::{Cpu, Float, Rows, lanes::dots, rows::Block};

/// Rows of activations that share one decoding of the weights.
const ROWS: usize = 16;
/// Their sums fill half of AVX2's registers.
const OUTPUTS: usize = 4;
const OUTPUTS_PER_TASK: usize = 64;

impl Cpu {
    /// Each row of `input` times each row of `weights`, which are little-endian numbers.
    pub fn matmul_unrounded(self, input: &Rows, float: Float, weights: &[u8]) -> Rows {
        let row_bytes = input.width() * float.bytes();
        assert!(weights.len().is_multiple_of(row_bytes));
        let mut output = Rows::unfilled(input.count(), weights.len() / row_bytes);
        output.blocks(ROWS, OUTPUTS_PER_TASK).into_par_iter().for_each(|block| {
            let weights = &weights[block.column * row_bytes..][..block.cells[0].len() * row_bytes];
            dispatch!(self.level, simd => fill(simd, block, input, float, weights));
        });
        output
    }

    /// Adds `left` times `right` to `sums`. Every instruction set gives the same bits.
    pub fn add_product(self, sums: &mut Rows, left: &Rows, right: &Rows) {
        assert_eq!(
            (sums.count(), left.width(), sums.width()),
            (left.count(), right.count(), right.width())
        );
        sums.for_each_row(|index, row| {
            for (&factor, terms) in left.row(index).iter().zip(right.iter()) {
                self.add_multiple(row, factor, terms);
            }
        });
    }
}

#[inline(always)]
fn fill<S: Simd>(simd: S, mut block: Block<'_>, input: &Rows, float: Float, weights: &[u8]) {
    let mut decoded = vec![0.0; OUTPUTS * input.width()];
    for (index, bytes) in weights.chunks(decoded.len() * float.bytes()).enumerate() {
        let numbers = bytes.len() / float.bytes();
        float.decode_into(bytes, &mut decoded[..numbers]);
        let count = numbers / input.width();
        for (row, cells) in block.rows.clone().zip(&mut block.cells) {
            let sums = dots::<S, OUTPUTS>(simd, input.row(row), &decoded);
            cells[index * OUTPUTS..][..count].copy_from_slice(&sums[..count]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    fn rows(count: usize, width: usize) -> impl Strategy<Value = Rows> {
        prop::collection::vec(-1f32..1.0, count * width).prop_map(move |it| Rows::new(width, it))
    }

    fn exact(left: &[f32], right: impl Iterator<Item = f32>) -> f64 {
        left.iter().zip(right).map(|(&a, b)| f64::from(a) * f64::from(b)).sum()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn unrounded_weights_give_their_exact_product_in_any_batch(
            float in select(vec![Float::Bf16, Float::F16, Float::F32]),
            (input, weights) in (1..40usize, 1..70usize, 1..140usize)
                .prop_flat_map(|(count, width, outputs)| (rows(count, width), rows(outputs, width))),
        ) {
            let mut bytes = vec![0; weights.count() * weights.width() * float.bytes()];
            let places = weights.iter().flatten().zip(bytes.chunks_mut(float.bytes()));
            let stored = places.map(|(&weight, place)| float.encode(weight, place)).collect();
            let stored = Rows::new(weights.width(), stored);
            for cpu in Cpu::available() {
                let product = cpu.matmul_unrounded(&input, float, &bytes);
                for (row, product) in input.iter().zip(product.iter()) {
                    for (weights, &ours) in stored.iter().zip(product) {
                        prop_assert!((f64::from(ours) - exact(row, weights.iter().copied())).abs() < 1e-5);
                    }
                }
                let last = [input.count() - 1];
                prop_assert_eq!(cpu.matmul_unrounded(&input.select(&last), float, &bytes), product.select(&last));
            }
        }

        #[test]
        fn a_product_is_added_with_the_same_bits_everywhere(
            (start, left, right) in (1..9usize, 1..9usize, 1..70usize)
                .prop_flat_map(|(count, rank, width)| (rows(count, width), rows(count, rank), rows(rank, width))),
        ) {
            let on = |cpu: Cpu| {
                let mut sums = start.clone();
                cpu.add_product(&mut sums, &left, &right);
                sums
            };
            let oracle = on(Cpu::PORTABLE);
            for (column, (&sum, &first)) in oracle.row(0).iter().zip(start.row(0)).enumerate() {
                let added = exact(left.row(0), right.iter().map(|row| row[column]));
                prop_assert!((f64::from(sum - first) - added).abs() < 1e-5);
            }
            prop_assert!(Cpu::available().into_iter().all(|cpu| on(cpu) == oracle));
        }
    }
}
