//! Loops over floats, 16 at a time.
//!
//! `dispatch!` compiles only what is inlined into it for the CPU's instruction set, so these, their
//! callers and the closures that they take are all `#[inline(always)]`.

use std::convert::identity;

use fearless_simd::{f32x16, i32x16, prelude::*};

pub(crate) const LANES: usize = 16;

/// Exactly one line of the CPU's cache, so that no load straddles two.
#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub(crate) [f32; LANES]);

impl Line {
    #[inline(always)]
    pub(crate) fn bits<S: Simd>(&self, simd: S) -> i32x16<S> {
        f32x16::load_array_ref(simd, &self.0).bitcast()
    }
}

/// Adding this to a float below 2^22 rounds it to an integer, ties to even, and leaves that integer
/// in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// Up to 16 values, then `padding`.
#[inline(always)]
pub(crate) fn padded<S: Simd>(simd: S, values: &[f32], padding: f32) -> f32x16<S> {
    let mut lanes = [padding; LANES];
    lanes[..values.len()].copy_from_slice(values);
    f32x16::load_array(simd, lanes)
}

/// The sum of `term` over the values. `neutral` is a value whose term is zero.
#[inline(always)]
pub(crate) fn sum_of<S: Simd>(
    simd: S,
    values: &[f32],
    neutral: f32,
    term: impl Fn(f32x16<S>) -> f32x16<S>,
) -> f32 {
    let (chunks, rest) = values.as_chunks();
    let mut sums = f32x16::splat(simd, 0.0);
    for chunk in chunks {
        sums += term(f32x16::load_array_ref(simd, chunk));
    }
    if !rest.is_empty() {
        sums += term(padded(simd, rest, neutral));
    }
    sums.reduce_sum()
}

#[inline(always)]
pub(crate) fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks(), right.as_chunks());
    let mut sums = f32x16::splat(simd, 0.0);
    if !left_rest.is_empty() {
        sums = padded(simd, left_rest, 0.0) * padded(simd, right_rest, 0.0);
    }
    for (left, right) in left.iter().zip(right) {
        sums += f32x16::load_array_ref(simd, left) * f32x16::load_array_ref(simd, right);
    }
    sums.reduce_sum()
}

/// The dot products of `left` with the `N` rows of `right`, which read it once.
#[inline(always)]
pub(crate) fn dots<S: Simd, const N: usize>(simd: S, left: &[f32], right: &[f32]) -> [f32; N] {
    let (chunks, rest) = left.as_chunks::<LANES>();
    let mut rows = [chunks; N];
    let mut sums = [f32x16::splat(simd, 0.0); N];
    for (index, row) in right.chunks_exact(left.len()).enumerate() {
        let (row_chunks, row_rest) = row.as_chunks();
        rows[index] = &row_chunks[..chunks.len()];
        if !rest.is_empty() {
            sums[index] = padded(simd, rest, 0.0) * padded(simd, row_rest, 0.0);
        }
    }
    for (at, chunk) in chunks.iter().enumerate() {
        let left = f32x16::load_array_ref(simd, chunk);
        for index in 0..N {
            sums[index] = left.mul_add(f32x16::load_array_ref(simd, &rows[index][at]), sums[index]);
        }
    }
    let mut totals = [0.0; N];
    for (total, sum) in totals.iter_mut().zip(sums) {
        *total = sum.reduce_sum();
    }
    totals
}

/// The largest `term` of the values, of which there must be some. NaN if they all are.
#[inline(always)]
pub(crate) fn max_of<S: Simd>(
    simd: S,
    values: &[f32],
    term: impl Fn(f32x16<S>) -> f32x16<S>,
) -> f32 {
    // The last 16 may overlap the chunks, which does a maximum no harm.
    let mut max = term(match values.last_chunk() {
        Some(last) => f32x16::load_array_ref(simd, last),
        None => padded(simd, values, values[0]),
    });
    for chunk in values.as_chunks().0 {
        max = max.max(term(f32x16::load_array_ref(simd, chunk)));
    }
    max.reduce_max()
}

/// Sets each output to `map` of itself and of the inputs at its place.
#[inline(always)]
pub(crate) fn update<S: Simd, const N: usize>(
    simd: S,
    outputs: &mut [f32],
    inputs: [&[f32]; N],
    map: impl Fn(f32x16<S>, [f32x16<S>; N]) -> f32x16<S>,
) {
    let (len, (chunks, rest)) = (outputs.len(), outputs.as_chunks_mut::<LANES>());
    let mut vectors = [f32x16::splat(simd, 0.0); N];
    for (start, chunk) in (0..).step_by(LANES).zip(chunks) {
        for (vector, input) in vectors.iter_mut().zip(inputs) {
            *vector = f32x16::from_slice(simd, &input[start..start + LANES]);
        }
        map(f32x16::load_array_ref(simd, chunk), vectors).store_array(chunk);
    }
    if !rest.is_empty() {
        for (vector, input) in vectors.iter_mut().zip(inputs) {
            *vector = padded(simd, &input[len - rest.len()..len], 0.0);
        }
        rest.copy_from_slice(&map(padded(simd, rest, 0.0), vectors).as_slice()[..rest.len()]);
    }
}

/// Sets the first numbers to the values times `factor`, rounded. They must fit.
#[inline(always)]
pub(crate) fn round_to_words<S: Simd>(simd: S, values: &[f32], factor: f32, numbers: &mut [i16]) {
    let (chunks, rest) = values.as_chunks();
    let (whole, last) = numbers.split_at_mut(chunks.len() * LANES);
    for (numbers, values) in whole.as_chunks_mut().0.iter_mut().zip(chunks) {
        let (low, high) = nearest(f32x16::load_array_ref(simd, values) * factor).split();
        low.saturating_narrow(high).store_array(numbers);
    }
    for (number, value) in last.iter_mut().zip(rest) {
        *number = (value * factor + ROUNDER).to_bits() as i16;
    }
}

/// Of values below 2^22.
#[inline(always)]
pub(crate) fn nearest<S: Simd>(values: f32x16<S>) -> i32x16<S> {
    (values + ROUNDER).bitcast::<i32x16<S>>() - ROUNDER.to_bits() as i32
}

/// 2^x to within three parts in a million, for x up to 0. It stops falling at -60.
#[inline(always)]
pub(crate) fn rough_exp2<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    /// Fitted to have the least relative error from -1/2 to 1/2.
    const SERIES: [f32; 4] = [0.055_906_456, 0.240_240_99, 0.693_124_2, 1.0];
    let x = x.max(-60.0);
    let rounded = x + ROUNDER;
    let rest = x - (rounded - ROUNDER);
    let mut series = f32x16::splat(x.simd, 0.009_582_863);
    for coefficient in SERIES {
        series = series.mul_add(rest, coefficient);
    }
    f32x16::from_bits(series.to_bits() + (rounded.to_bits() << 23))
}

/// e^x to within a few units in the last place. It is 0 below -80, and stops growing at 80, so
/// that what follows never meets a slow subnormal or an infinity.
#[inline(always)]
pub(crate) fn exp<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    const LIMIT: f32 = 80.0;
    // ln 2 in two parts, the first so short that multiplying it by the exponent is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    const TAYLOR: [f32; 6] = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    let clamped = x.max(-LIMIT).min(LIMIT);
    let rounded = clamped.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let exponent = rounded - ROUNDER;
    let rest = exponent.mul_add(-LN_2_LOW, exponent.mul_add(-LN_2_HIGH, clamped));
    let mut series = f32x16::splat(x.simd, 1.0 / 720.0);
    for coefficient in TAYLOR {
        series = series.mul_add(rest, coefficient);
    }
    let power_of_two = f32x16::from_bits((rounded.to_bits() + 127) << 23);
    x.simd_lt(-LIMIT).select(f32x16::splat(x.simd, 0.0), series * power_of_two)
}

/// Replaces each value with e^((value - max) * scale).
#[inline(always)]
pub(crate) fn exponentiate<S: Simd>(simd: S, values: &mut [f32], scale: f32) {
    let max = max_of(simd, values, identity);
    update(
        simd,
        values,
        [],
        #[inline(always)]
        |value, []| exp((value - max) * scale),
    );
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;
    use crate::Cpu;

    #[test]
    fn rough_exp2_agrees_with_the_standard_library() {
        for cpu in Cpu::available() {
            let ours = |x| dispatch!(cpu.level, simd => rough_exp2(f32x16::splat(simd, x))[0]);
            for x in (-6000..=0).map(|step| step as f32 / 100.0) {
                assert!((ours(x) / x.exp2() - 1.0).abs() < 3e-6, "{cpu}: 2^{x} is not {}", ours(x));
            }
            assert_eq!(ours(f32::NEG_INFINITY), ours(-60.0));
        }
    }

    #[test]
    fn exp_agrees_with_the_standard_library() {
        for cpu in Cpu::available() {
            let ours = |x| dispatch!(cpu.level, simd => exp(f32x16::splat(simd, x))[0]);
            for x in (-7999..8000).map(|step| step as f32 / 100.0) {
                assert!((ours(x) / x.exp() - 1.0).abs() < 5e-7, "{cpu}: e^{x} is not {}", ours(x));
            }
            assert_eq!(ours(f32::NEG_INFINITY), 0.0);
        }
    }
}
