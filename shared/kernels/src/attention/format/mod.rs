//! The numbers that attention works in.

mod exact;
mod rounded;

use bytemuck::Pod;
use fearless_simd::{f32x16, i32x16, prelude::*};

pub(super) use self::{exact::Exact, rounded::Rounded};
use crate::lanes::Line;

/// How a cache holds keys and values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CacheFormat {
    /// As 16-bit integers, which also multiply faster.
    #[default]
    Rounded,
    /// As 32-bit floats.
    Exact,
}

/// Runs `$body` with the [`Format`] that a [`CacheFormat`] names as the type `$name`.
macro_rules! with_format {
    ($name:ident = $format:expr, $body:expr) => {
        match $format {
            $crate::CacheFormat::Rounded => {
                type $name = $crate::attention::format::Rounded;
                $body
            }
            $crate::CacheFormat::Exact => {
                type $name = $crate::attention::format::Exact;
                $body
            }
        }
    };
}
pub(super) use with_format;

/// A vector is some numbers times its step. Numbers and their sums lie in lanes of 32 bits, which
/// only the format can read.
pub(super) trait Format {
    type Number: Pod + Default;
    const IN_LANE: usize = size_of::<i32>() / size_of::<Self::Number>();

    /// How many lanes a query or a key takes, with its padding of zeros.
    fn lanes_of_key(dim: usize) -> usize;

    /// Returns the step.
    fn encode_query<S: Simd>(simd: S, query: &[f32], numbers: &mut [Self::Number]) -> f32;

    fn encode_key_and_value<S: Simd>(
        simd: S,
        floats: [&[f32]; 2],
        numbers: [&mut [Self::Number]; 2],
    );

    /// The steps of the keys and of the values of a block, from its lines of keys.
    fn steps<S: Simd>(simd: S, keys: &[Line]) -> [f32x16<S>; 2];

    /// Of weights that are not negative, with their sum and their largest. Returns the step.
    fn encode_weights<S: Simd>(
        simd: S,
        weights: &[f32],
        sum_and_largest: [f32; 2],
        numbers: &mut [Self::Number],
    ) -> f32;

    /// Adds to each lane of `sums` the products of that lane's numbers.
    fn multiply_add<S: Simd>(sums: i32x16<S>, left: i32x16<S>, right: i32x16<S>) -> i32x16<S>;

    fn decode_sums<S: Simd>(sums: i32x16<S>) -> f32x16<S>;

    /// The lane that these numbers start with.
    #[inline(always)]
    fn lane(numbers: &[Self::Number]) -> i32 {
        bytemuck::pod_read_unaligned(bytemuck::must_cast_slice(&numbers[..Self::IN_LANE]))
    }
}
