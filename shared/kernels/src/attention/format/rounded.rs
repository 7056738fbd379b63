//! Queries, keys, values and weights as 16-bit integers, whose sums of products fit 32 bits.
//!
//! Each vector counts in a step of its own. That of a key or a value is a power of two, and its
//! exponent takes no memory: it is spelt by the lowest bits of the key's first 16 numbers.

use fearless_simd::{f32x16, i16x32, i32x16, prelude::*};

use super::Format;
use crate::lanes::{LANES, Line, dot, max_of, nearest, padded, round_to_words};

/// The largest integer, with room for its rounding.
const NUMBER_MAX: f32 = 32_000.0;
/// The greatest length of a query or a key. Their product is then below 2^31.
const LENGTH_MAX: f32 = 45_000.0;
/// The greatest sum of the weights that meet values in one integer sum.
const WEIGHTS_MAX: f32 = 65_000.0;
/// Keeps the reciprocal of a step finite.
const STEP_MIN: f32 = 1e-30;
const EXPONENT_BITS: usize = LANES / 2;
const MANTISSA_BITS: u32 = 23;

pub(in crate::attention) struct Rounded;

impl Format for Rounded {
    type Number = i16;

    fn lanes_of_key(dim: usize) -> usize {
        dim.div_ceil(2).max(EXPONENT_BITS)
    }

    #[inline(always)]
    fn encode_query<S: Simd>(simd: S, query: &[f32], numbers: &mut [i16]) -> f32 {
        let step = least_step(simd, query, LENGTH_MAX);
        round_to_words(simd, query, step.recip(), numbers);
        step
    }

    #[inline(always)]
    fn encode_key_and_value<S: Simd>(
        simd: S,
        [key, value]: [&[f32]; 2],
        [key_numbers, value_numbers]: [&mut [i16]; 2],
    ) {
        let key_step = least_step(simd, key, LENGTH_MAX);
        // A key that is no number could pass for one that gets no weight, but its value cannot.
        let value_step =
            if key_step.is_finite() { least_step(simd, value, f32::MAX) } else { key_step };
        let exponents = [key_step, value_step].map(exponent_above);
        let factors = exponents.map(|exponent| f32::from_bits(exponent << MANTISSA_BITS).recip());
        round_to_words(simd, key, factors[0], key_numbers);
        round_to_words(simd, value, factors[1], value_numbers);

        // The nearest integers that end in the exponents' bits.
        let bits = i32x16::from_fn(simd, |at| (exponents[at % 2] >> (at / 2) & 1) as i32);
        let start = padded(simd, &key[..key.len().min(LANES)], 0.0) * factors[0];
        let halves = nearest((start - bits.to_float::<f32x16<S>>()) * 0.5);
        let (low, high) = (halves + halves + bits).split();
        low.saturating_narrow(high).store_slice(&mut key_numbers[..LANES]);
    }

    #[inline(always)]
    fn steps<S: Simd>(simd: S, keys: &[Line]) -> [f32x16<S>; 2] {
        let mut exponents = i32x16::splat(simd, 0);
        for line in keys[..EXPONENT_BITS].iter().rev() {
            exponents = exponents + exponents + (line.bits(simd) & Self::lane(&[1, 1]));
        }
        [(exponents << MANTISSA_BITS).bitcast(), ((exponents >> 16) << MANTISSA_BITS).bitcast()]
    }

    #[inline(always)]
    fn encode_weights<S: Simd>(
        simd: S,
        weights: &[f32],
        [sum, largest]: [f32; 2],
        numbers: &mut [i16],
    ) -> f32 {
        let step = larger(sum / WEIGHTS_MAX, largest / NUMBER_MAX);
        round_to_words(simd, weights, step.recip(), numbers);
        step
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(sums: i32x16<S>, left: i32x16<S>, right: i32x16<S>) -> i32x16<S> {
        sums + left.bitcast::<i16x32<S>>().pairwise_dot_product(right.bitcast::<i16x32<S>>())
    }

    #[inline(always)]
    fn decode_sums<S: Simd>(sums: i32x16<S>) -> f32x16<S> {
        sums.to_float()
    }
}

/// At which no number is too large, and the vector is no longer than `length_max`.
#[inline(always)]
fn least_step<S: Simd>(simd: S, vector: &[f32], length_max: f32) -> f32 {
    let largest = max_of(
        simd,
        vector,
        #[inline(always)]
        |x| x.abs(),
    );
    larger(dot(simd, vector, vector).sqrt() / length_max, largest / NUMBER_MAX)
}

/// A sum that is NaN stays so, where `max` would have it pass for a number.
#[inline(always)]
fn larger(of_sum: f32, of_largest: f32) -> f32 {
    of_sum.clamp(of_largest.max(STEP_MIN), f32::INFINITY)
}

/// As a float has it, of the next power of two. For NaN it is that of infinity.
#[inline(always)]
fn exponent_above(step: f32) -> u32 {
    step.min(f32::INFINITY).to_bits().div_ceil(1 << MANTISSA_BITS)
}
