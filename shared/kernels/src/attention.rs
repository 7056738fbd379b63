//! Attention over a prefix that many candidates share, followed by each one's own tokens.
//!
//! Queries that share a cache go through it together, so it is read once for all of them.

use std::{ops::Range, ptr};

use rayon::prelude::*;

use crate::{Cpu, Rows, cpu::Math, lanes::exponentiate, rows::Block};

/// Positions are cached in blocks of this many, and a line of the cache has as many floats.
const LINE: usize = 16;
/// Four queries against one line keep eight AVX2 registers busy, which hides the FMA's latency.
const TILE_QUERIES: usize = 4;
const ROWS_PER_TASK: usize = 8;

type Line = [f32; LINE];

#[derive(Debug, Clone, Copy)]
pub struct Heads {
    pub queries: usize,
    /// Divides `queries`.
    pub keys: usize,
    pub dim: usize,
    /// How many positions a token sees, its own included; `None` for all.
    pub window: Option<usize>,
}

impl Heads {
    /// The memory that one position takes in one layer.
    pub fn cache_bytes(&self) -> usize {
        self.keys * (self.dim + self.dim.next_multiple_of(LINE)) * size_of::<f32>()
    }
}

/// One layer's keys and values for a run of tokens.
#[derive(Debug, Clone)]
pub struct LayerCache {
    dim: usize,
    len: usize,
    heads: Vec<HeadCache>,
}

/// Both are laid out so that the inner loop is "add a multiple of the next line".
#[derive(Debug, Clone)]
struct HeadCache {
    /// By block, then dimension; a line spans the block's positions.
    keys: Vec<Line>,
    /// By block, then group of 16 dimensions, then position; a line spans those dimensions.
    values: Vec<Line>,
}

impl LayerCache {
    /// With room for `positions`, of which only the used part is ever touched.
    pub fn new(heads: Heads, positions: usize) -> Self {
        let lines = |per_block: usize| Vec::with_capacity(positions.div_ceil(LINE) * per_block);
        let head = |_| HeadCache {
            keys: lines(heads.dim),
            values: lines(heads.dim.next_multiple_of(LINE)),
        };
        Self { dim: heads.dim, len: 0, heads: (0..heads.keys).map(head).collect() }
    }

    /// Appends one token for each row, which ends with all its key heads and then its value heads.
    pub fn extend<'a>(&mut self, rows: impl Iterator<Item = &'a [f32]>) {
        let (dim, width) = (self.dim, self.dim * self.heads.len());
        let padded = dim.next_multiple_of(LINE);
        for row in rows {
            let (keys, values) = row[row.len() - 2 * width..].split_at(width);
            let (block, slot) = (self.len / LINE, self.len % LINE);
            for ((head, key), value) in
                self.heads.iter_mut().zip(keys.chunks(dim)).zip(values.chunks(dim))
            {
                head.keys.resize((block + 1) * dim, [0.0; LINE]);
                head.values.resize((block + 1) * padded, [0.0; LINE]);
                for (line, &number) in head.keys[block * dim..].iter_mut().zip(key) {
                    line[slot] = number;
                }
                for (lines, part) in
                    head.values[block * padded..].chunks_mut(LINE).zip(value.chunks(LINE))
                {
                    lines[slot][..part.len()].copy_from_slice(part);
                }
            }
            self.len += 1;
        }
    }

    /// Makes this empty cache a copy of the first `positions` of `other`.
    pub fn copy_from(&mut self, other: &Self, positions: usize) {
        assert!(self.len == 0 && positions <= other.len && self.dim == other.dim);
        let blocks = positions.div_ceil(LINE);
        for (head, other) in self.heads.iter_mut().zip(&other.heads) {
            head.keys.extend_from_slice(&other.keys[..blocks * self.dim]);
            head.values
                .extend_from_slice(&other.values[..blocks * self.dim.next_multiple_of(LINE)]);
        }
        self.len = positions;
    }
}

/// What one row attends to: all of `shared`, then the first `visible` positions of `own`.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub shared: Option<&'a LayerCache>,
    pub own: &'a LayerCache,
    pub visible: usize,
}

impl Query<'_> {
    fn shared_len(&self) -> usize {
        self.shared.map_or(0, |shared| shared.len)
    }
}

impl Cpu {
    /// Each of `rows` starts with its query heads, and has its entry in `queries`.
    pub fn attend(self, heads: Heads, rows: &Rows, queries: &[Query<'_>]) -> Rows {
        assert_eq!(rows.count(), queries.len());
        let mut output = Rows::zeros(queries.len(), heads.queries * heads.dim);
        let blocks = output.blocks(ROWS_PER_TASK, heads.queries / heads.keys * heads.dim);
        blocks.into_par_iter().for_each(|block| {
            self.vectorized(
                #[inline(always)]
                |math| attend_block(math, heads, rows, queries, block),
            );
        });
        output
    }
}

/// A stretch of one cache that some neighbouring query heads all read.
struct Segment<'a> {
    cache: &'a HeadCache,
    readers: Range<usize>,
    /// Where the cache's first position is in the readers' scores.
    offset: usize,
    positions: usize,
}

/// Runs `$body` on each tile of the readers, with its size as the constant `$size`.
macro_rules! for_tiles {
    ($readers:expr, |$size:ident, $first:ident| $body:expr) => {
        for $first in $readers.clone().step_by(TILE_QUERIES) {
            with_const!($size = TILE_QUERIES.min($readers.end - $first), [1, 2, 3, 4], $body)
        }
    };
}

/// Attends with the query heads that share one key head, in a few rows.
#[inline(always)]
fn attend_block(
    math: Math,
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
    let segments = segments(queries, block.column / (group * dim), group);
    let stride = segments
        .iter()
        .map(|segment| segment.offset + segment.positions.next_multiple_of(LINE))
        .max()
        .unwrap_or(1);

    // Shared segments come first, so the scores of own tokens overwrite their padding.
    let mut scores = vec![0.0; vectors.len() * stride];
    for segment in &segments {
        for_tiles!(segment.readers, |N, first| score::<N>(
            math,
            segment,
            &vectors[first..],
            &mut scores[first * stride..],
            stride
        ));
    }

    let mut totals = Vec::with_capacity(vectors.len());
    for (reader, scores) in scores.chunks_exact_mut(stride).enumerate() {
        let query = &queries[reader / group];
        let end = query.shared_len() + query.visible;
        let start = end.saturating_sub(heads.window.unwrap_or(end));
        totals.push(exponentiate(math, &mut scores[start..end], (dim as f32).sqrt().recip()));
        scores[..start].fill(0.0);
        scores[end..].fill(0.0);
    }

    let lines = dim.div_ceil(LINE);
    let mut sums = vec![[0.0; LINE]; vectors.len() * lines];
    for segment in &segments {
        for_tiles!(segment.readers, |N, first| mix::<N>(
            math,
            segment,
            &scores[first * stride..],
            stride,
            &mut sums[first * lines..],
            lines
        ));
    }
    let outputs = block.cells.iter_mut().flat_map(|cells| cells.chunks_mut(dim));
    for ((output, sums), total) in outputs.zip(sums.chunks(lines)).zip(totals) {
        for (output, sum) in output.iter_mut().zip(sums.as_flattened()) {
            *output = sum / total;
        }
    }
}

fn segments<'a>(queries: &[Query<'a>], head: usize, group: usize) -> Vec<Segment<'a>> {
    let mut segments = Vec::new();
    let mut first = 0;
    for family in
        queries.chunk_by(|a, b| a.shared.map(ptr::from_ref) == b.shared.map(ptr::from_ref))
    {
        if let Some(shared) = family[0].shared {
            let readers = first..first + family.len() * group;
            segments.push(Segment {
                cache: &shared.heads[head],
                readers,
                offset: 0,
                positions: shared.len,
            });
        }
        for run in family.chunk_by(|a, b| ptr::eq(a.own, b.own)) {
            let readers = first..first + run.len() * group;
            let positions = run.iter().map(|query| query.visible).max().unwrap_or(0);
            first = readers.end;
            segments.push(Segment {
                cache: &run[0].own.heads[head],
                readers,
                offset: run[0].shared_len(),
                positions,
            });
        }
    }
    segments
}

/// The dot products of `N` queries with the segment's keys.
#[inline(always)]
fn score<const N: usize>(
    math: Math,
    segment: &Segment<'_>,
    vectors: &[&[f32]],
    scores: &mut [f32],
    stride: usize,
) {
    let dim = vectors[0].len();
    let vectors: [&[f32]; N] = std::array::from_fn(|reader| vectors[reader]);
    for (block, keys) in
        segment.cache.keys.chunks_exact(dim).take(segment.positions.div_ceil(LINE)).enumerate()
    {
        let sums = accumulate(math, [[0.0; LINE]; N], vectors, keys);
        for (reader, sums) in sums.iter().enumerate() {
            scores[reader * stride + segment.offset + block * LINE..][..LINE].copy_from_slice(sums);
        }
    }
}

/// Adds the segment's values to the sums of `N` queries, each by its weight.
#[inline(always)]
fn mix<const N: usize>(
    math: Math,
    segment: &Segment<'_>,
    weights: &[f32],
    stride: usize,
    sums: &mut [Line],
    lines: usize,
) {
    for line in 0..lines {
        let mut tile: [Line; N] = std::array::from_fn(|reader| sums[reader * lines + line]);
        for start in (0..segment.positions).step_by(LINE) {
            let values = &segment.cache.values[start * lines + line * LINE..]
                [..LINE.min(segment.positions - start)];
            let weights =
                std::array::from_fn(|reader| &weights[reader * stride + segment.offset + start..]);
            tile = accumulate(math, tile, weights, values);
        }
        for (reader, tile) in tile.into_iter().enumerate() {
            sums[reader * lines + line] = tile;
        }
    }
}

#[inline(always)]
fn accumulate<const N: usize>(
    math: Math,
    mut sums: [Line; N],
    factors: [&[f32]; N],
    lines: &[Line],
) -> [Line; N] {
    let factors: [&[f32]; N] = std::array::from_fn(|reader| &factors[reader][..lines.len()]);
    for (index, line) in lines.iter().enumerate() {
        for (sums, factors) in sums.iter_mut().zip(factors) {
            for (sum, &number) in sums.iter_mut().zip(line) {
                *sum = math.mul_add(factors[index], number, *sum);
            }
        }
    }
    sums
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Softmax attention as the textbook has it, for the last of `rows`.
    fn textbook(heads: Heads, rows: &[&[f32]]) -> Vec<f64> {
        let Heads { queries, keys, dim, window } = heads;
        let seen = &rows[rows.len().saturating_sub(window.unwrap_or(rows.len()))..];
        let part = |row: &[f32], head: usize| {
            row[head * dim..][..dim].iter().map(|&x| f64::from(x)).collect::<Vec<_>>()
        };
        let head_output = |head: usize| {
            let (query, key_head) =
                (part(rows[rows.len() - 1], head), queries + head / (queries / keys));
            let dot = |row: &[f32]| {
                query.iter().zip(part(row, key_head)).map(|(q, k)| q * k).sum::<f64>()
            };
            let weights: Vec<_> =
                seen.iter().map(|row| (dot(row) / (dim as f64).sqrt()).exp()).collect();
            let mixed = |at: usize| {
                seen.iter()
                    .zip(&weights)
                    .map(|(row, w)| w * part(row, key_head + keys)[at])
                    .sum::<f64>()
            };
            (0..dim).map(|at| mixed(at) / weights.iter().sum::<f64>()).collect::<Vec<_>>()
        };
        (0..queries).flat_map(head_output).collect()
    }

    fn cache_of(heads: Heads, rows: &[&[f32]]) -> LayerCache {
        let mut cache = LayerCache::new(heads, 0);
        cache.extend(rows.iter().copied());
        cache
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn attention_matches_the_textbook_and_does_not_depend_on_what_is_shared(
            (keys, group, dim) in (1usize..3, 1usize..4, 1usize..40),
            window in prop::option::of(1usize..30),
            prefix in 1usize..40,
            runs in prop::collection::vec(1usize..20, 1..4),
            numbers in prop::collection::vec(-3f32..3.0, 101),
        ) {
            let heads = Heads { queries: keys * group, keys, dim, window };
            let (width, count) = (keys * (group + 2) * dim, prefix + runs.iter().sum::<usize>());
            let all = Rows::new(width, (0..count * width).map(|at| numbers[(at * at / 7 + at) % 101]).collect());
            let rows: Vec<_> = all.iter().collect();
            let (prompt, mut rest) = rows.split_at(prefix);
            let runs: Vec<_> = runs.iter().map(|&len| rest.split_off(..len).unwrap()).collect();

            // The prompt is cut from a longer cache, so that its padding is not zero.
            let mut shared = LayerCache::new(heads, 0);
            shared.copy_from(&cache_of(heads, &rows), prefix);
            let own: Vec<_> = runs.iter().map(|run| cache_of(heads, run)).collect();
            let shared = Some(&shared);
            let queries: Vec<_> =
                own.iter().flat_map(|own| (1..=own.len).map(move |visible| Query { shared, own, visible })).collect();

            for cpu in Cpu::available() {
                let together = cpu.attend(heads, &all.select(&Vec::from_iter(prefix..count)), &queries);
                let contexts = runs.iter().flat_map(|run| (1..=run.len()).map(|end| [prompt, &run[..end]].concat()));
                for (ours, context) in together.iter().zip(contexts) {
                    for (&ours, expected) in ours.iter().zip(textbook(heads, &context)) {
                        prop_assert!((f64::from(ours) - expected).abs() < 1e-4);
                    }
                    let query = Query { shared: None, own: &cache_of(heads, &context), visible: context.len() };
                    let alone = cpu.attend(heads, &Rows::new(width, context[context.len() - 1].to_vec()), &[query]);
                    prop_assert_eq!(alone.row(0), ours);
                }
            }
        }
    }
}
