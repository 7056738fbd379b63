//! Attention over a prefix that many candidates share, followed by each one's own tokens.
//!
//! Queries that share a cache go through it together, so it is read once for all of them. The text
//! is cut into spans at fixed positions. Each span has a softmax of its own, which any thread can
//! work out within its CPU's cache, and the results are merged in order.

mod cache;
mod format;
mod products;
mod scratch;
mod span;
mod stretch;
#[cfg(test)]
mod tests;

use std::ops::Range;

use fearless_simd::{dispatch, f32x16, i32x16, prelude::*};
use rayon::prelude::*;

pub use self::{cache::LayerCache, format::CacheFormat};
use self::{
    format::{Format, with_format},
    scratch::SPAN,
    span::Part,
};
use crate::{
    Cpu, Rows,
    lanes::{LANES, Line},
    rows::Block,
};

/// About this many query heads go through a cache together.
const READERS_PER_TASK: usize = 48;

#[derive(Debug, Clone, Copy)]
pub struct Heads {
    pub queries: usize,
    /// Divides `queries`.
    pub keys: usize,
    pub dim: usize,
}

/// What one row attends to, and how.
#[derive(Clone)]
pub struct Query<'a> {
    pub shared: Option<&'a LayerCache>,
    pub own: &'a LayerCache,
    /// The positions that it sees, of which those of `own` follow those of `shared`.
    pub seen: Range<usize>,
    /// For each head in turn, what is added to its product with each key that it sees.
    pub bias: Option<&'a [f32]>,
    /// What the sums are multiplied by before the softmax.
    pub scale: f32,
}

impl Cpu {
    /// Each of `rows` starts with its query heads, and has its entry in `queries`. Their caches must
    /// be of one format.
    pub fn attend(self, heads: Heads, rows: &Rows, queries: &[Query<'_>]) -> Rows {
        assert_eq!(rows.count(), queries.len());
        let mut output = Rows::unfilled(queries.len(), heads.queries * heads.dim);
        let group = heads.queries / heads.keys;
        let blocks = output.blocks(READERS_PER_TASK.div_ceil(group), group * heads.dim);
        blocks.into_par_iter().with_max_len(1).for_each(|block| {
            with_format!(
                F = queries[0].own.format,
                self.attend_in::<F>(heads, rows, queries, block)
            );
        });
        output
    }

    fn attend_in<F: Format>(
        self,
        heads: Heads,
        rows: &Rows,
        queries: &[Query<'_>],
        block: Block<'_>,
    ) {
        let readers =
            dispatch!(self.level, simd => Readers::new::<F, _>(simd, heads, rows, queries, &block));
        let spans = readers.spans().into_par_iter();
        let parts = Vec::from_par_iter(spans.map(|span| Part::of::<F>(self, &readers, span)));
        dispatch!(self.level, simd => readers.merge::<F, _>(simd, &parts, block));
    }
}

/// The query heads that share one key head, in a few rows.
struct Readers<'a> {
    queries: &'a [Query<'a>],
    key_head: usize,
    /// How many each row has.
    group: usize,
    dim: usize,
    /// Of their vectors: the first of each, then the second of each, and so on.
    lanes: Vec<i32>,
    steps: Vec<f32>,
}

impl<'a> Readers<'a> {
    #[inline(always)]
    fn new<F: Format, S: Simd>(
        simd: S,
        heads: Heads,
        rows: &Rows,
        queries: &'a [Query<'a>],
        block: &Block<'_>,
    ) -> Self {
        let (dim, group) = (heads.dim, heads.queries / heads.keys);
        let mut steps = vec![0.0; block.rows.len() * group];
        let (count, mut own) = (steps.len(), vec![0; F::lanes_of_key(dim)]);
        let mut lanes = own.repeat(count);
        for (reader, step) in steps.iter_mut().enumerate() {
            let row = rows.row(block.rows.start + reader / group);
            let query = &row[block.column + reader % group * dim..][..dim];
            *step = F::encode_query(simd, query, bytemuck::cast_slice_mut(&mut own));
            lanes[reader..].iter_mut().step_by(count).zip(&own).for_each(|(to, from)| *to = *from);
        }
        let (queries, key_head) = (&queries[block.rows.clone()], block.column / (group * dim));
        Self { queries, key_head, group, dim, lanes, steps }
    }

    fn count(&self) -> usize {
        self.steps.len()
    }

    /// The lines of floats that one reader's output takes.
    fn lines(&self) -> usize {
        self.dim.div_ceil(LANES)
    }

    /// The numbers of those that any of them may see.
    fn spans(&self) -> Range<usize> {
        let seen = seen_by(self.queries);
        seen.start / SPAN..seen.end.div_ceil(SPAN)
    }

    #[inline(always)]
    fn merge<F: Format, S: Simd>(&self, simd: S, parts: &[Part], mut block: Block<'_>) {
        let mut sums = vec![Line::default(); self.lines()];
        let outputs = block.cells.iter_mut().flat_map(|cells| cells.chunks_mut(self.dim));
        for (reader, output) in outputs.enumerate() {
            let shares = || parts.iter().filter_map(|part| part.share(reader));
            let peak = shares().fold(f32::NEG_INFINITY, |peak, (it, _)| peak.max(it.peak));
            let mut total = 0.0;
            sums.fill(Line::default());
            for (softmax, terms) in shares() {
                let weight = (softmax.peak - peak).exp2();
                total += weight * softmax.total;
                for (Line(sums), terms) in sums.iter_mut().zip(terms) {
                    let terms = F::decode_sums(i32x16::load_array_ref(simd, terms));
                    terms
                        .mul_add(weight * softmax.step, f32x16::load_array_ref(simd, sums))
                        .store_array(sums);
                }
            }
            for (output, Line(sums)) in output.chunks_mut(LANES).zip(&sums) {
                output.iter_mut().zip(sums).for_each(|(output, sum)| *output = sum / total);
            }
        }
    }
}

/// From the first position that any of them sees to the last.
fn seen_by(queries: &[Query<'_>]) -> Range<usize> {
    let all = queries.iter().map(|query| query.seen.clone());
    all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}
