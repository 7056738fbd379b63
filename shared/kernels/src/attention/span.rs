//! Attention within one span of the text.

use std::{cell::RefCell, convert::identity, f32::consts::LOG2_E};

use fearless_simd::{dispatch, f32x16, prelude::*};

use super::{
    Query, Readers,
    cache::BLOCK,
    format::Format,
    products::{mix, score},
    scratch::{COLUMNS, SPAN, Scratch},
    stretch::{overlap, stretches},
};
use crate::{
    Cpu,
    lanes::{LANES, max_of, rough_exp2},
};

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// What a span adds to the output of each reader.
pub(super) struct Part {
    /// `None` for one that sees nothing of it.
    softmaxes: Vec<Option<Softmax>>,
    /// The weighted values, by group of 16 dimensions and then reader.
    sums: Vec<[i32; LANES]>,
}

#[derive(Clone, Copy)]
pub(super) struct Softmax {
    /// The binary logarithm of the highest weight, by which all have been divided.
    pub(super) peak: f32,
    /// Of the weights.
    pub(super) total: f32,
    /// What the sums count in.
    pub(super) step: f32,
}

impl Part {
    pub(super) fn of<F: Format>(cpu: Cpu, readers: &Readers<'_>, span: usize) -> Self {
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.make_room_for(readers);
            dispatch!(cpu.level, simd => Self::work_out::<F, _>(simd, readers, span, scratch))
        })
    }

    #[inline(always)]
    fn work_out<F: Format, S: Simd>(
        simd: S,
        readers: &Readers<'_>,
        span: usize,
        scratch: &mut Scratch,
    ) -> Self {
        let span = span * SPAN..(span + 1) * SPAN;
        let stretches = stretches::<F>(readers, &span);
        for (index, stretch) in stretches.iter().enumerate() {
            score::<F, S>(simd, readers, stretch, stretches.get(index + 1), scratch);
        }

        let mut softmaxes = vec![None; readers.count()];
        for (reader, softmax) in softmaxes.iter_mut().enumerate() {
            let row = reader / readers.group;
            let weights =
                &mut bytemuck::must_cast_slice_mut(&mut scratch.weights[reader])[..COLUMNS];
            let Query { seen, bias, scale, .. } = &readers.queries[row];
            let (positions, scores) = (overlap(seen, &span), &mut scratch.scores[reader]);
            if positions.is_empty() {
                weights.fill(F::Number::default());
                continue;
            }
            let columns = positions.start + BLOCK - span.start..positions.end + BLOCK - span.start;
            if let Some(bias) = bias {
                let head = readers.key_head * readers.group + reader % readers.group;
                let bias = &bias[head * seen.len() + positions.start - seen.start..];
                scores[columns.clone()]
                    .iter_mut()
                    .zip(bias)
                    .for_each(|(score, bias)| *score += bias);
            }
            let lines = columns.start / LANES * LANES..columns.end.next_multiple_of(LANES);
            for unseen in [lines.start..columns.start, columns.end..lines.end] {
                scores[unseen.clone()].fill(f32::NEG_INFINITY);
                scratch.steps[row][unseen].fill(0.0);
            }
            weights[..lines.start].fill(F::Number::default());
            weights[lines.end..].fill(F::Number::default());
            let (scores, steps) = (&mut scores[lines.clone()], &scratch.steps[row][lines.clone()]);
            *softmax = Some(weigh::<F, S>(simd, scores, *scale, steps, &mut weights[lines]));
        }

        let mut sums = vec![[0; LANES]; readers.count() * readers.lines()];
        for stretch in &stretches {
            mix::<F, S>(simd, readers, stretch, &scratch.weights, &mut sums);
        }
        Self { softmaxes, sums }
    }

    pub(super) fn share(
        &self,
        reader: usize,
    ) -> Option<(Softmax, impl Iterator<Item = &[i32; LANES]>)> {
        Some((self.softmaxes[reader]?, self.sums[reader..].iter().step_by(self.softmaxes.len())))
    }
}

/// Turns whole lines of scores into the weights of values that have these `steps`.
#[inline(always)]
fn weigh<F: Format, S: Simd>(
    simd: S,
    scores: &mut [f32],
    scale: f32,
    steps: &[f32],
    weights: &mut [F::Number],
) -> Softmax {
    let scale = scale * LOG2_E;
    let peak = max_of(simd, scores, identity) * scale;
    let [mut total, mut sum, mut largest] = [f32x16::splat(simd, 0.0); 3];
    for (scores, steps) in scores.as_chunks_mut().0.iter_mut().zip(steps.as_chunks().0) {
        let weights = rough_exp2(f32x16::load_array_ref(simd, scores).mul_add(scale, -peak));
        let scaled = weights * f32x16::load_array_ref(simd, steps);
        (total, sum, largest) = (total + weights, sum + scaled, largest.max(scaled));
        scaled.store_array(scores);
    }
    let step = F::encode_weights(simd, scores, [sum.reduce_sum(), largest.reduce_max()], weights);
    Softmax { peak, total: total.reduce_sum(), step }
}
