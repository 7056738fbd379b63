//! Floats as they are, all with the step 1.

use fearless_simd::{f32x16, i32x16, prelude::*};

use super::Format;
use crate::lanes::Line;

pub(in crate::attention) struct Exact;

impl Format for Exact {
    type Number = f32;

    fn lanes_of_key(dim: usize) -> usize {
        dim
    }

    #[inline(always)]
    fn encode_query<S: Simd>(_: S, query: &[f32], numbers: &mut [f32]) -> f32 {
        copy(query, numbers)
    }

    #[inline(always)]
    fn encode_key_and_value<S: Simd>(_: S, floats: [&[f32]; 2], numbers: [&mut [f32]; 2]) {
        for (floats, numbers) in floats.into_iter().zip(numbers) {
            copy(floats, numbers);
        }
    }

    #[inline(always)]
    fn steps<S: Simd>(simd: S, _: &[Line]) -> [f32x16<S>; 2] {
        [f32x16::splat(simd, 1.0); 2]
    }

    #[inline(always)]
    fn encode_weights<S: Simd>(_: S, weights: &[f32], _: [f32; 2], numbers: &mut [f32]) -> f32 {
        copy(weights, numbers)
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(sums: i32x16<S>, left: i32x16<S>, right: i32x16<S>) -> i32x16<S> {
        let (left, right) = (left.bitcast::<f32x16<S>>(), right.bitcast::<f32x16<S>>());
        left.mul_add(right, Self::decode_sums(sums)).bitcast()
    }

    #[inline(always)]
    fn decode_sums<S: Simd>(sums: i32x16<S>) -> f32x16<S> {
        sums.bitcast()
    }
}

/// Returns the step.
#[inline(always)]
fn copy(floats: &[f32], numbers: &mut [f32]) -> f32 {
    numbers[..floats.len()].copy_from_slice(floats);
    1.0
}
