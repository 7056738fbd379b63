//! Keys and values, laid out so that attention's inner loop is "add a multiple of the next line".

use std::{collections::VecDeque, iter, ops::Range, sync::Arc};

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{dispatch, prelude::*};
use rayon::prelude::*;

use super::{
    Heads,
    format::{CacheFormat, Format, with_format},
};
use crate::{
    Cpu,
    lanes::{LANES, Line},
    rows::rows_per_task,
};

/// Positions are cached in blocks of this many.
pub(super) const BLOCK: usize = LANES;

/// One layer's keys and values for a run of tokens. It allocates a block when it first needs it,
/// and a copy shares the blocks that neither changes.
#[derive(Debug, Clone)]
pub struct LayerCache {
    heads: Heads,
    pub(super) format: CacheFormat,
    /// How many positions it has been given, of which the first `forgotten` blocks are gone.
    len: usize,
    forgotten: usize,
    /// Each has a [`HeadBlock`] for every head. The values of positions to come are zero. The box
    /// keeps the counts apart, with which an allocator would round a block's size up by a quarter.
    blocks: VecDeque<Arc<Box<[Line]>>>,
}

#[derive(Clone, Copy)]
pub(super) struct HeadBlock<'a> {
    /// A line has a lane for each of the block's positions, with the next dimensions of its key.
    pub(super) keys: &'a [Line],
    /// By group of 16 dimensions. A line has a lane for each of those, with its next positions.
    pub(super) values: &'a [Line],
}

impl Heads {
    /// The memory that one position takes in one layer.
    pub fn cache_bytes(&self, format: CacheFormat) -> usize {
        self.keys * with_format!(F = format, self.lines::<F>()) * size_of::<Line>() / BLOCK
    }

    /// Of one head in one block.
    fn lines<F: Format>(&self) -> usize {
        F::lanes_of_key(self.dim) + self.dim.next_multiple_of(LANES) / F::IN_LANE
    }
}

impl LayerCache {
    pub fn new(heads: Heads, format: CacheFormat) -> Self {
        Self { heads, format, len: 0, forgotten: 0, blocks: VecDeque::new() }
    }

    /// Appends one token for each row, which ends with all its key heads and then its value heads.
    pub fn extend(&mut self, cpu: Cpu, rows: &[&[f32]]) {
        let (heads, format, held) = (self.heads, self.format, self.held().len());
        let lines = BLOCK * heads.cache_bytes(format) / size_of::<Line>();
        let blank = || Arc::new(vec![Line::default(); lines].into_boxed_slice());
        self.blocks.resize_with((held + rows.len()).div_ceil(BLOCK), blank);

        let (first, rest) = rows.split_at(rows.len().min(BLOCK - held % BLOCK));
        let parts = iter::once((held % BLOCK, first)).chain(rest.chunks(BLOCK).map(|it| (0, it)));
        let parts = Vec::from_iter(self.blocks.range_mut(held / BLOCK..).zip(parts));
        let blocks_per_task = rows_per_task(2 * heads.keys * heads.dim * BLOCK);
        parts.into_par_iter().with_min_len(blocks_per_task).for_each(|(block, (slot, rows))| {
            let block = Arc::make_mut(block);
            with_format!(
                F = format,
                dispatch!(cpu.level, simd => write::<F, _>(simd, heads, rows, block, slot))
            );
        });
        self.len += rows.len();
    }

    /// Drops the blocks that end before `position`.
    pub fn forget_before(&mut self, position: usize) {
        let blocks = (position.min(self.len) / BLOCK).saturating_sub(self.forgotten);
        self.blocks.drain(..blocks);
        self.forgotten += blocks;
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.heads, self.format);
    }

    /// A copy of what it holds of its first `positions`.
    #[must_use]
    pub fn prefix(&self, positions: usize) -> Self {
        assert!((self.held().start..=self.len).contains(&positions));
        let kept = self.blocks.range(..positions.div_ceil(BLOCK) - self.forgotten);
        let mut blocks = VecDeque::from_iter(kept.cloned());
        if let Some(last) = blocks.back_mut().filter(|_| !positions.is_multiple_of(BLOCK)) {
            let (last, first) = (Arc::make_mut(last), positions % BLOCK);
            with_format!(F = self.format, erase_values::<F>(self.heads, last, first));
        }
        Self { len: positions, blocks, ..*self }
    }

    /// The positions that it has not forgotten.
    pub fn held(&self) -> Range<usize> {
        self.forgotten * BLOCK..self.len
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// `None` for one that is forgotten, or yet to come.
    pub(super) fn block<F: Format>(&self, head: usize, index: usize) -> Option<HeadBlock<'_>> {
        let (block, lines) =
            (self.blocks.get(index.checked_sub(self.forgotten)?)?, self.heads.lines::<F>());
        let (keys, values) =
            block[head * lines..][..lines].split_at(F::lanes_of_key(self.heads.dim));
        Some(HeadBlock { keys, values })
    }
}

/// Puts the rows into a block, from its position `first` on.
#[inline(always)]
fn write<F: Format, S: Simd>(
    simd: S,
    heads: Heads,
    rows: &[&[f32]],
    block: &mut [Line],
    first: usize,
) {
    let (dim, width, key_lanes) = (heads.dim, heads.keys * heads.dim, F::lanes_of_key(heads.dim));
    let mut lanes = vec![0.0_f32; heads.lines::<F>()];
    let (key, value) = lanes.split_at_mut(key_lanes);
    for (head, lines) in block.chunks_exact_mut(heads.lines::<F>()).enumerate() {
        let (keys, values) = lines.split_at_mut(key_lanes);
        for (slot, row) in (first..BLOCK).zip(rows) {
            let floats =
                [2, 1].map(|from_end| &row[row.len() - from_end * width + head * dim..][..dim]);
            F::encode_key_and_value(simd, floats, [cast_slice_mut(key), cast_slice_mut(value)]);
            keys.iter_mut().zip(&*key).for_each(|(line, lane)| line.0[slot] = *lane);
            set_value::<F>(values, slot, cast_slice(value));
        }
    }
}

/// Of a block's positions from `first` on.
fn erase_values<F: Format>(heads: Heads, block: &mut [Line], first: usize) {
    let zeros = vec![F::Number::default(); heads.dim.next_multiple_of(LANES)];
    for lines in block.chunks_exact_mut(heads.lines::<F>()) {
        let values = &mut lines[F::lanes_of_key(heads.dim)..];
        (first..BLOCK).for_each(|slot| set_value::<F>(values, slot, &zeros));
    }
}

#[inline(always)]
fn set_value<F: Format>(values: &mut [Line], slot: usize, numbers: &[F::Number]) {
    let groups = values.chunks_exact_mut(BLOCK / F::IN_LANE);
    for (lines, numbers) in groups.zip(numbers.as_chunks::<LANES>().0) {
        let line: &mut [F::Number] = cast_slice_mut(&mut lines[slot / F::IN_LANE].0);
        for (lane, number) in line.chunks_exact_mut(F::IN_LANE).zip(numbers) {
            lane[slot % F::IN_LANE] = *number;
        }
    }
}
