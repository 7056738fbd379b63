//! Attention over a prefix that many candidates share, followed by each one's own tokens.
//!
//! Queries that share a cache go through it together, so it is read once for all of them.

mod cache;
#[cfg(test)]
mod tests;

use std::{convert::identity, ops::Range, ptr};

use fearless_simd::{dispatch, f32x16, prelude::*};
use rayon::prelude::*;

use self::cache::LINE;
pub use self::cache::LayerCache;
use crate::{
    Cpu, Rows,
    lanes::{Line, exponentiate, sum_of},
    prefetch::{CACHE_LINE, Prefetcher},
    rows::Block,
};

/// Six queries against one line keep twelve of AVX2's 16 registers summing.
const TILE_QUERIES: usize = 6;
const ROWS_PER_TASK: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct Heads {
    pub queries: usize,
    /// Divides `queries`.
    pub keys: usize,
    pub dim: usize,
}

impl Heads {
    /// The memory that one position takes in one layer.
    pub fn cache_bytes(&self) -> usize {
        self.keys * (self.dim + self.dim.next_multiple_of(LINE)) * size_of::<f32>()
    }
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

impl Query<'_> {
    fn shared_len(&self) -> usize {
        self.shared.map_or(0, LayerCache::len)
    }
}

impl Cpu {
    /// Each of `rows` starts with its query heads, and has its entry in `queries`.
    pub fn attend(self, heads: Heads, rows: &Rows, queries: &[Query<'_>]) -> Rows {
        assert_eq!(rows.count(), queries.len());
        let mut output = Rows::unfilled(queries.len(), heads.queries * heads.dim);
        let blocks = output.blocks(ROWS_PER_TASK, heads.queries / heads.keys * heads.dim);
        blocks.into_par_iter().with_max_len(1).for_each(|block| {
            dispatch!(self.level, simd => attend_block(simd, heads, rows, queries, block));
        });
        output
    }
}

/// One block of one cache, and the neighbouring query heads that read it.
struct Patch<'a> {
    keys: &'a [Line],
    values: &'a [Line],
    readers: Range<usize>,
    /// Where the block's first position is in the readers' scores.
    column: usize,
    positions: usize,
}

/// Runs `$body` on each tile of each patch's readers, with the tile's size as the constant `$size`
/// and a prefetcher for its share of the next patch's `$lines`.
macro_rules! for_tiles {
    ($patches:ident . $lines:ident, |$patch:ident, $size:ident, $first:ident, $ahead:ident| $body:expr) => {
        for (index, $patch) in $patches.iter().enumerate() {
            let next = $patches.get(index + 1).unwrap_or($patch).$lines;
            let (count, mut $first) = ($patch.readers.len(), $patch.readers.start);
            let tiles = count.div_ceil(TILE_QUERIES);
            let $ahead = &mut Prefetcher::new(next.as_ptr().cast(), CACHE_LINE.div_ceil(tiles));
            for tiles_left in (1..=tiles).rev() {
                let size = ($patch.readers.end - $first) / tiles_left;
                with_const!($size = size, [1, 2, 3, 4, 5, 6], $body);
                $first += size;
            }
        }
    };
}

/// Attends with the query heads that share one key head, in a few rows.
#[inline(always)]
fn attend_block<S: Simd>(
    simd: S,
    heads: Heads,
    rows: &Rows,
    queries: &[Query<'_>],
    mut block: Block<'_>,
) {
    let (dim, group) = (heads.dim, heads.queries / heads.keys);
    let queries = &queries[block.rows.clone()];
    let vectors: Vec<&[f32]> = block
        .rows
        .clone()
        .flat_map(|row| rows.row(row)[block.column..][..group * dim].chunks(dim))
        .collect();
    let key_head = block.column / (group * dim);
    let (patches, origins) = patches(queries, key_head, group);
    let stride = patches.iter().map(|patch| patch.column + LINE).max().unwrap_or(1);

    // Shared patches come first, so the scores of own tokens overwrite their padding.
    let mut scores = vec![0.0; vectors.len() * stride];
    for_tiles!(patches.keys, |patch, N, first, ahead| {
        score::<S, N>(simd, patch, &vectors[first..], &mut scores[first * stride..], stride, ahead);
    });

    let mut totals = Vec::with_capacity(vectors.len());
    for (reader, scores) in scores.chunks_exact_mut(stride).enumerate() {
        let (Query { seen, bias, scale, .. }, origin) =
            (&queries[reader / group], origins[reader / group]);
        let (start, end) = (seen.start - origin, seen.end - origin);
        if let Some(bias) = bias {
            let bias = &bias[(key_head * group + reader % group) * seen.len()..];
            scores[start..end].iter_mut().zip(bias).for_each(|(score, bias)| *score += bias);
        }
        exponentiate(simd, &mut scores[start..end], *scale);
        totals.push(sum_of(simd, &scores[start..end], 0.0, identity));
        scores[..start].fill(0.0);
        scores[end..].fill(0.0);
    }

    let lines = dim.div_ceil(LINE);
    let mut sums = vec![Line::default(); vectors.len() * lines];
    for_tiles!(patches.values, |patch, N, first, ahead| {
        mix::<S, N>(
            simd,
            patch,
            &scores[first * stride..],
            stride,
            &mut sums[first * lines..],
            ahead,
        );
    });
    let outputs = block.cells.iter_mut().flat_map(|cells| cells.chunks_mut(dim));
    for ((output, sums), total) in outputs.zip(sums.chunks_mut(lines)).zip(totals) {
        for (output, Line(sums)) in output.chunks_mut(LINE).zip(sums) {
            sums.iter_mut().for_each(|sum| *sum /= total);
            output.copy_from_slice(&sums[..output.len()]);
        }
    }
}

/// The blocks that any query sees, in the order of their positions for each reader. Also gives, for
/// each query, the position that the first column of its scores stands for.
fn patches<'a>(queries: &[Query<'a>], head: usize, group: usize) -> (Vec<Patch<'a>>, Vec<usize>) {
    let seen_by = |queries: &[Query<'_>]| {
        let all = queries.iter().map(|query| query.seen.clone());
        all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    };
    let (mut patches, mut origins) = (Vec::new(), Vec::new());
    let is_family = |a: &Query<'_>, b: &Query<'_>| match (a.shared, b.shared) {
        (Some(a), Some(b)) => ptr::eq(a, b),
        _ => ptr::eq(a.own, b.own),
    };
    for family in queries.chunk_by(is_family) {
        // A block may begin before the first position that is seen.
        let origin = seen_by(family).start.saturating_sub(LINE - 1);
        // The cache begins at the position `offset`, and the queries at the row `first`.
        let mut add = |cache: &'a LayerCache,
                       offset: usize,
                       queries: &[Query<'_>],
                       first: usize| {
            let Range { start, end } = seen_by(queries);
            let [start, end] = [start, end].map(|it| it.saturating_sub(offset).min(cache.len()));
            patches.extend(cache.blocks(head, start..end).map(|(position, keys, values)| Patch {
                keys,
                values,
                readers: first * group..(first + queries.len()) * group,
                column: offset + position - origin,
                positions: LINE.min(end - position),
            }));
        };
        if let Some(shared) = family[0].shared {
            add(shared, 0, family, origins.len());
        }
        for run in family.chunk_by(|a, b| ptr::eq(a.own, b.own)) {
            add(run[0].own, run[0].shared_len(), run, origins.len());
            origins.extend(run.iter().map(|_| origin));
        }
    }
    (patches, origins)
}

/// The dot products of `N` queries with the patch's keys.
#[inline(always)]
fn score<S: Simd, const N: usize>(
    simd: S,
    patch: &Patch<'_>,
    vectors: &[&[f32]],
    scores: &mut [f32],
    stride: usize,
    ahead: &mut Prefetcher,
) {
    let mut sums = [f32x16::splat(simd, 0.0); N];
    accumulate(&mut sums, std::array::from_fn(|reader| vectors[reader]), patch.keys, ahead);
    for (reader, sum) in sums.iter().enumerate() {
        sum.store_slice(&mut scores[reader * stride + patch.column..][..LINE]);
    }
}

/// Adds the patch's values to the sums of `N` queries, each by its weight.
#[inline(always)]
fn mix<S: Simd, const N: usize>(
    simd: S,
    patch: &Patch<'_>,
    weights: &[f32],
    stride: usize,
    sums: &mut [Line],
    ahead: &mut Prefetcher,
) {
    let lines = patch.values.len() / LINE;
    let weights = std::array::from_fn(|reader| &weights[reader * stride + patch.column..]);
    for (line, values) in patch.values.chunks_exact(LINE).enumerate() {
        let mut tile = [f32x16::splat(simd, 0.0); N];
        for (reader, sum) in tile.iter_mut().enumerate() {
            *sum = f32x16::load_array_ref(simd, &sums[reader * lines + line].0);
        }
        accumulate(&mut tile, weights, &values[..patch.positions], ahead);
        for (reader, sum) in tile.iter().enumerate() {
            sum.store_array(&mut sums[reader * lines + line].0);
        }
    }
}

#[inline(always)]
fn accumulate<S: Simd, const N: usize>(
    sums: &mut [f32x16<S>; N],
    mut factors: [&[f32]; N],
    lines: &[Line],
    ahead: &mut Prefetcher,
) {
    // Once they are as long as the lines, the bounds checks below fall away.
    for factors in &mut factors {
        *factors = &factors[..lines.len()];
    }
    for index in 0..lines.len() {
        ahead.step();
        let line = f32x16::load_array_ref(sums[0].simd, &lines[index].0);
        for reader in 0..N {
            sums[reader] = line.mul_add(factors[reader][index], sums[reader]);
        }
    }
}
