//! Passes over a whole vocabulary, which sampling makes for every token of every candidate.

use std::convert::identity;

use fearless_simd::{dispatch, prelude::*};

use crate::{
    Cpu,
    lanes::{exp, exponentiate, max_of, sum_of},
};

impl Cpu {
    /// What to subtract from a logit to get its log-probability.
    pub fn log_sum_exp(self, logits: &[f32]) -> f32 {
        dispatch!(self.level, simd => log_sum_exp(simd, logits))
    }

    /// Turns logits into sampling weights in place; the likeliest token gets 1.
    pub fn weigh(self, logits: &mut [f32], temperature: f32) {
        if !logits.is_empty() {
            dispatch!(self.level, simd => exponentiate(simd, logits, temperature.recip()));
        }
    }

    /// The `k` highest logits with their tokens, highest first. Ties go to the lower token.
    pub fn top_k(self, logits: &[f32], k: usize) -> Vec<(u32, f32)> {
        dispatch!(self.level, simd => top_k(simd, logits, k))
    }
}

#[inline(always)]
fn log_sum_exp<S: Simd>(simd: S, logits: &[f32]) -> f32 {
    let max = max_of(simd, logits, identity);
    max + sum_of(
        simd,
        logits,
        f32::NEG_INFINITY,
        #[inline(always)]
        |logit| exp(logit - max),
    )
    .ln()
}

#[inline(always)]
fn top_k<S: Simd>(simd: S, logits: &[f32], k: usize) -> Vec<(u32, f32)> {
    const STRIDE: usize = 64;
    let keep_best = |best: &mut Vec<(u32, f32)>| {
        // Stable, and tokens arrive in order.
        best.sort_by(|a, b| b.1.total_cmp(&a.1));
        best.truncate(k);
    };
    let (mut best, mut bar) = (Vec::new(), f32::NEG_INFINITY);
    for (start, chunk) in (0..).step_by(STRIDE).zip(logits.chunks(STRIDE)) {
        // Soon hardly any chunk clears the bar.
        if max_of(simd, chunk, identity) > bar {
            best.extend((start..).zip(chunk.iter().copied()).filter(|&(_, logit)| logit > bar));
            if best.len() >= k.saturating_mul(2) {
                keep_best(&mut best);
                bar = best.last().map_or(f32::INFINITY, |&(_, logit)| logit);
            }
        }
    }
    keep_best(&mut best);
    best
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn passes_over_logits_match_their_plain_forms(
            logits in prop::collection::vec((-400i16..400).prop_map(|n| f32::from(n / 4)), 1..300),
            k in 0usize..50,
        ) {
            let mut sorted: Vec<_> = (0..).zip(logits.iter().copied()).collect();
            sorted.sort_by(|a, b| b.1.total_cmp(&a.1));
            sorted.truncate(k);
            let sum: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
            for cpu in Cpu::available() {
                prop_assert_eq!(&cpu.top_k(&logits, k), &sorted);
                prop_assert!((f64::from(cpu.log_sum_exp(&logits)) - sum.ln()).abs() < 1e-4);
            }
        }
    }
}
