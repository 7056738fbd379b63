//! Arithmetic on single vectors, on the calling thread.

use fearless_simd::dispatch;

use crate::{
    Cpu,
    lanes::{dot, update},
};

impl Cpu {
    pub fn dot(self, left: &[f32], right: &[f32]) -> f32 {
        assert_eq!(left.len(), right.len());
        dispatch!(self.level, simd => dot(simd, left, right))
    }

    /// Adds `factor` times `terms` to `sums`.
    pub fn add_multiple(self, sums: &mut [f32], factor: f32, terms: &[f32]) {
        assert_eq!(sums.len(), terms.len());
        dispatch!(self.level, simd => update(simd, sums, [terms],
            #[inline(always)] |sum, [term]| sum + term * factor
        ));
    }
}
