//! Quantization on the CPU. `cuda/quantize.cu` mirrors it operation for operation.

use rayon::prelude::*;

use super::{Bits, Layout, Quantized};
use crate::{
    Cpu, Float,
    lanes::{LANES, ROUNDER, fold, larger, smaller, total},
};

const WEIGHTS_PER_TASK: usize = 1 << 15;

/// At four bits, a group's weight of largest size is tried at each of these levels. Beyond -8 it
/// is clipped, which can pay by giving the others finer steps.
const LEVELS: [f32; 16] = [
    -8.0, -8.25, -7.75, -8.5, -7.5, -8.75, -7.25, -9.0, -7.0, -6.75, -6.5, 7.0, 7.25, 6.75, 7.5,
    6.5,
];

impl Cpu {
    /// Rounds `source`, which is a whole number of groups of `float`s.
    pub fn quantize(self, layout: Layout, float: Float, source: &[u8], output: &mut Quantized) {
        output.resize_for(layout, float, source);
        let groups = WEIGHTS_PER_TASK.div_ceil(layout.group);
        let (source_bytes, packed_bytes) = (layout.group * float.bytes(), layout.packed_bytes());
        (
            source.par_chunks(groups * source_bytes),
            output.packed.par_chunks_mut(groups * packed_bytes),
            output.scales.par_chunks_mut(groups * float.bytes()),
            output.squares.par_chunks_mut(groups),
        )
            .into_par_iter()
            .for_each(|(source, packed, scales, squares)| {
                self.vectorized(
                    #[inline(always)]
                    |_| {
                        // The padding stays zero, which changes no maximum and no sum.
                        let mut weights = vec![0.0; layout.group.next_multiple_of(LANES)];
                        let mut rounded = weights.clone();
                        let outputs = packed
                            .chunks_mut(packed_bytes)
                            .zip(scales.chunks_mut(float.bytes()))
                            .zip(squares);
                        for (source, ((packed, scale), squares)) in
                            source.chunks(source_bytes).zip(outputs)
                        {
                            float.decode_into(source, &mut weights[..layout.group]);
                            let scale =
                                store_scale(float, best_scale(layout.bits, &weights), scale);
                            *squares = round(layout.bits, &weights, scale, &mut rounded);
                            pack(layout.bits, &rounded[..layout.group], packed);
                        }
                    },
                );
            });
    }
}

#[inline(always)]
fn best_scale(bits: Bits, weights: &[f32]) -> f32 {
    match bits {
        Bits::Eight => {
            let lanes = fold::<LANES>(weights, 0.0, |max, weight| larger(max, weight.abs()));
            lanes.into_iter().fold(0.0, larger) / 127.0
        }
        Bits::Four => search_scale(weights),
    }
}

/// Rounds the group once for each level, fits the scale to that rounding by least squares, and
/// keeps the best fit. Errors count in proportion to the size of their weight, with a floor.
#[inline(always)]
fn search_scale(weights: &[f32]) -> f32 {
    let highest = fold::<LANES>(weights, 0.0, larger).into_iter().fold(0.0, larger);
    let lowest = fold::<LANES>(weights, 0.0, smaller).into_iter().fold(0.0, smaller);
    let extreme = if -lowest > highest { lowest } else { highest };
    if extreme == 0.0 {
        return 0.0;
    }
    // One lane for each level, so the sums need no reduction.
    let (mut products, mut squares) = ([0.0; LEVELS.len()], [0.0; LEVELS.len()]);
    for weight in weights {
        let relative = weight / extreme;
        let importance = relative.abs() + IMPORTANCE_FLOOR;
        for ((product, square), level) in products.iter_mut().zip(&mut squares).zip(LEVELS) {
            let step = (smaller(larger(relative * level, -8.0), 7.0) + ROUNDER) - ROUNDER;
            *product += importance * step * relative;
            *square += importance * step * step;
        }
    }
    let (mut best_fit, mut best) = (0.0, 0.0);
    for (product, square) in products.into_iter().zip(squares) {
        let scale = product / square;
        if scale * product > best_fit {
            (best_fit, best) = (scale * product, scale);
        }
    }
    best * extreme
}

const IMPORTANCE_FLOOR: f32 = 0.25;

/// Returns the scale as a reader will see it. Zero becomes one, since weights are divided by it.
#[inline(always)]
fn store_scale(float: Float, scale: f32, bytes: &mut [u8]) -> f32 {
    let stored = float.encode(scale, bytes);
    if stored == 0.0 { float.encode(1.0, bytes) } else { stored }
}

/// Leaves each weight's integer in the low bits of `rounded`. Returns the group's sums of squares.
#[inline(always)]
fn round(bits: Bits, weights: &[f32], scale: f32, rounded: &mut [f32]) -> [f32; 2] {
    let (lowest, highest) = if bits == Bits::Eight { (-127.0, 127.0) } else { (-8.0, 7.0) };
    let (mut errors, mut sizes) = ([0.0; LANES], [0.0; LANES]);
    for (weights, rounded) in
        weights.as_chunks::<LANES>().0.iter().zip(rounded.as_chunks_mut::<LANES>().0)
    {
        for lane in 0..LANES {
            let weight = weights[lane];
            rounded[lane] = smaller(larger(weight / scale, lowest), highest) + ROUNDER;
            let error = weight - (rounded[lane] - ROUNDER) * scale;
            errors[lane] += error * error;
            sizes[lane] += weight * weight;
        }
    }
    [total(errors), total(sizes)]
}

#[inline(always)]
fn pack(bits: Bits, rounded: &[f32], packed: &mut [u8]) {
    let (fields, padding) = packed.split_at_mut((rounded.len() * bits as usize).div_ceil(8));
    match bits {
        Bits::Eight => {
            for (field, rounded) in fields.iter_mut().zip(rounded) {
                *field = rounded.to_bits() as u8 ^ 0x80;
            }
        }
        Bits::Four => {
            let nibble = |rounded: &f32| (rounded.to_bits() as u8 ^ 0x8) & 0xf;
            for (field, pair) in fields.iter_mut().zip(rounded.chunks(2)) {
                *field = nibble(&pair[0]) | pair.get(1).map_or(0, nibble) << 4;
            }
        }
    }
    if !padding.is_empty() {
        padding.fill(0);
    }
}
