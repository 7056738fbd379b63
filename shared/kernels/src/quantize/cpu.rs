//! Quantization on the CPU. `cuda/quantize.cu` mirrors it operation for operation.

use fearless_simd::{dispatch, f32x8, f32x16, prelude::*};
use rayon::prelude::*;

use super::{Bits, Layout, Quantized};
use crate::{Cpu, Float, lanes::ROUNDER};

const LANES: usize = 8;
const WEIGHTS_PER_TASK: usize = 1 << 15;
const BATCH: usize = 16;

/// At four bits, a group's weight of largest size is tried at each of these levels. Beyond -8 it
/// is clipped, which can pay by giving the others finer steps.
const LEVELS: [f32; 16] = [
    -8.0, -8.25, -7.75, -8.5, -7.5, -8.75, -7.25, -9.0, -7.0, -6.75, -6.5, 7.0, 7.25, 6.75, 7.5,
    6.5,
];
/// In that search, an error counts for this plus its weight's share of the largest size.
const IMPORTANCE_FLOOR: f32 = 0.25;

/// Some groups, and the places for their packed weights, scales and sums of squares.
type Task<'a> = (&'a [u8], &'a mut [u8], &'a mut [u8], &'a mut [[f32; 2]]);

impl Cpu {
    /// Rounds `source`, which is a whole number of groups of `float`s.
    pub fn quantize(self, layout: Layout, float: Float, source: &[u8], output: &mut Quantized) {
        output.resize_for(layout, float, source);
        let groups = WEIGHTS_PER_TASK.div_ceil(layout.group);
        let tasks = (
            source.par_chunks(groups * layout.group * float.bytes()),
            output.packed.par_chunks_mut(groups * layout.packed_bytes()),
            output.scales.par_chunks_mut(groups * float.bytes()),
            output.squares.par_chunks_mut(groups),
        );
        tasks
            .into_par_iter()
            .for_each(|task| dispatch!(self.level, simd => quantize(simd, layout, float, task)));
    }
}

/// Each stage takes a batch of groups. Within one group every stage waits for the last one's
/// result, which would leave most of the CPU's units idle.
#[inline(always)]
fn quantize<S: Simd>(
    simd: S,
    layout: Layout,
    float: Float,
    (source, packed, scales, squares): Task<'_>,
) {
    let (len, group_bytes) = (layout.group.div_ceil(LANES), layout.group * float.bytes());
    // The padding stays zero, which changes no maximum and no sum.
    let mut weights = vec![[0.0; LANES]; BATCH * len];
    let mut scratch = weights.clone();
    let outputs = (packed.chunks_mut(BATCH * layout.packed_bytes()))
        .zip(scales.chunks_mut(BATCH * float.bytes()))
        .zip(squares.chunks_mut(BATCH));
    for (source, ((packed, scales), squares)) in source.chunks(BATCH * group_bytes).zip(outputs) {
        for (source, weights) in source.chunks_exact(group_bytes).zip(weights.chunks_exact_mut(len))
        {
            float.decode_into(source, &mut weights.as_flattened_mut()[..layout.group]);
        }
        let mut best = best_scales(simd, layout.bits, &weights, &mut scratch);
        for (best, bytes) in best.iter_mut().zip(scales.chunks_exact_mut(float.bytes())) {
            *best = store_scale(float, *best, bytes);
        }
        let groups = weights.chunks_exact(len).zip(scratch.chunks_exact_mut(len));
        for ((squares, scale), (weights, rounded)) in squares.iter_mut().zip(best).zip(groups) {
            *squares = round(simd, layout.bits, weights, scale, rounded);
        }
        for (packed, rounded) in
            packed.chunks_exact_mut(layout.packed_bytes()).zip(scratch.chunks_exact(len))
        {
            pack(layout.bits, &rounded.as_flattened()[..layout.group], packed);
        }
    }
}

#[inline(always)]
fn best_scales<S: Simd>(
    simd: S,
    bits: Bits,
    weights: &[[f32; LANES]],
    scratch: &mut [[f32; LANES]],
) -> [f32; BATCH] {
    let (len, mut scales) = (weights.len() / BATCH, [0.0; BATCH]);
    for (scale, weights) in scales.iter_mut().zip(weights.chunks_exact(len)) {
        *scale = extreme(simd, weights);
    }
    if bits == Bits::Eight {
        return scales.map(|extreme| extreme.abs() / 127.0);
    }
    let groups = weights.chunks_exact(len).zip(scratch.chunks_exact_mut(len));
    for (extreme, (weights, relative)) in scales.into_iter().zip(groups) {
        for (weights, relative) in weights.iter().zip(relative) {
            (f32x8::load_array_ref(simd, weights) / extreme).store_array(relative);
        }
    }
    let mut fits = [[f32x16::splat(simd, 0.0); 2]; BATCH];
    for (fit, relative) in fits.iter_mut().zip(scratch.chunks_exact(len)) {
        *fit = try_levels(simd, relative.as_flattened());
    }
    for (scale, [products, squares]) in scales.iter_mut().zip(fits) {
        let scales = products / squares;
        let fits = scales * products;
        // The first of equals, as on the GPU.
        let best = fits.simd_eq(fits.reduce_max()).to_bitmask().trailing_zeros();
        *scale = if *scale == 0.0 { 0.0 } else { scales[best as usize % LEVELS.len()] * *scale };
    }
    scales
}

/// The weight of largest size, with its sign.
#[inline(always)]
fn extreme<S: Simd>(simd: S, weights: &[[f32; LANES]]) -> f32 {
    let (mut highest, mut lowest) = (f32x8::splat(simd, 0.0), f32x8::splat(simd, 0.0));
    for weights in weights {
        let weights = f32x8::load_array_ref(simd, weights);
        (highest, lowest) = (highest.max(weights), lowest.min(weights));
    }
    let (highest, lowest) = (highest.reduce_max(), lowest.reduce_min());
    if -lowest > highest { lowest } else { highest }
}

/// Rounds a group, as shares of its extreme, once for each level. Each level has a lane in the two
/// sums from which least squares fits a scale to its rounding.
#[inline(always)]
fn try_levels<S: Simd>(simd: S, relative: &[f32]) -> [f32x16<S>; 2] {
    let levels = f32x16::load_array(simd, LEVELS);
    let (mut products, mut squares) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
    for &relative in relative {
        let relative = f32x16::splat(simd, relative);
        let steps = ((levels * relative).max(-8.0).min(7.0) + ROUNDER) - ROUNDER;
        let weighted = (relative.abs() + IMPORTANCE_FLOOR) * steps;
        products += weighted * relative;
        squares += weighted * steps;
    }
    [products, squares]
}

/// Returns the scale as a reader will see it. Zero becomes one, since weights are divided by it.
#[inline(always)]
fn store_scale(float: Float, scale: f32, bytes: &mut [u8]) -> f32 {
    let stored = float.encode(scale, bytes);
    if stored == 0.0 { float.encode(1.0, bytes) } else { stored }
}

/// Leaves each weight's integer in the low bits of `rounded`. Returns the group's sums of squares.
#[inline(always)]
fn round<S: Simd>(
    simd: S,
    bits: Bits,
    weights: &[[f32; LANES]],
    scale: f32,
    rounded: &mut [[f32; LANES]],
) -> [f32; 2] {
    let (lowest, highest) = if bits == Bits::Eight { (-127.0, 127.0) } else { (-8.0, 7.0) };
    let (mut errors, mut sizes) = (f32x8::splat(simd, 0.0), f32x8::splat(simd, 0.0));
    for (weights, rounded) in weights.iter().zip(rounded) {
        let weights = f32x8::load_array_ref(simd, weights);
        let steps = (weights / scale).max(lowest).min(highest) + ROUNDER;
        steps.store_array(rounded);
        let error = weights - (steps - ROUNDER) * scale;
        errors += error * error;
        sizes += weights * weights;
    }
    [total(errors), total(sizes)]
}

/// In a fixed order, which `reduce_sum` does not promise.
#[inline(always)]
fn total<S: Simd>(lanes: f32x8<S>) -> f32 {
    let (low, high) = lanes.split();
    let pairs = low + high;
    (pairs[0] + pairs[2]) + (pairs[1] + pairs[3])
}

#[inline(always)]
fn pack(bits: Bits, rounded: &[f32], packed: &mut [u8]) {
    let used = match bits {
        Bits::Eight => {
            for (field, rounded) in packed.iter_mut().zip(rounded) {
                *field = rounded.to_bits() as u8 ^ 0x80;
            }
            rounded.len()
        }
        Bits::Four => {
            let nibble = |rounded: f32| (rounded.to_bits() as u8 ^ 0x8) & 0xf;
            let (pairs, odd) = rounded.as_chunks();
            for (field, &[first, second]) in packed.iter_mut().zip(pairs) {
                *field = nibble(first) | nibble(second) << 4;
            }
            if let &[last] = odd {
                packed[pairs.len()] = nibble(last);
            }
            rounded.len().div_ceil(2)
        }
    };
    if used < packed.len() {
        packed[used..].fill(0);
    }
}
