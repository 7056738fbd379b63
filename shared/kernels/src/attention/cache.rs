//! Keys and values, laid out so that attention's inner loop is "add a multiple of the next line".

use std::ops::Range;

use rayon::prelude::*;

use super::Heads;
use crate::{
    lanes::{LANES, Line},
    rows::rows_per_task,
};

/// Positions are cached in blocks of this many, and a line has as many floats.
pub(super) const LINE: usize = LANES;

/// One layer's keys and values for a run of tokens.
#[derive(Debug, Clone)]
pub struct LayerCache {
    dim: usize,
    /// How many positions it has been given, of which the first `forgotten` blocks are gone.
    len: usize,
    forgotten: usize,
    heads: Vec<HeadCache>,
}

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
        Self { dim: heads.dim, len: 0, forgotten: 0, heads: (0..heads.keys).map(head).collect() }
    }

    /// Appends one token for each row, which ends with all its key heads and then its value heads.
    pub fn extend<'a>(&mut self, rows: impl ExactSizeIterator<Item = &'a [f32]> + Clone + Sync) {
        let (dim, width) = (self.dim, self.dim * self.heads.len());
        let held = self.held().len();
        let (padded, blocks) = (dim.next_multiple_of(LINE), (held + rows.len()).div_ceil(LINE));
        let heads =
            self.heads.par_iter_mut().with_min_len(rows_per_task(2 * dim * rows.len().max(1)));
        heads.enumerate().for_each(|(index, head)| {
            head.keys.resize(blocks * dim, Line::default());
            head.values.resize(blocks * padded, Line::default());
            for (position, row) in (held..).zip(rows.clone()) {
                let (block, slot) = (position / LINE, position % LINE);
                let [key, value] = [2, 1]
                    .map(|from_end| &row[row.len() - from_end * width + index * dim..][..dim]);
                for (line, &number) in head.keys[block * dim..].iter_mut().zip(key) {
                    line.0[slot] = number;
                }
                let mut lines = head.values[block * padded + slot..].iter_mut().step_by(LINE);
                let (whole, rest) = value.as_chunks();
                whole.iter().zip(&mut lines).for_each(|(part, line)| line.0 = *part);
                if !rest.is_empty()
                    && let Some(line) = lines.next()
                {
                    line.0[..rest.len()].copy_from_slice(rest);
                }
            }
        });
        self.len += rows.len();
    }

    /// Drops the blocks that end before `position`. Their memory is used again.
    pub fn forget_before(&mut self, position: usize) {
        let blocks = (position.min(self.len) / LINE).saturating_sub(self.forgotten);
        for head in &mut self.heads {
            head.keys.drain(..blocks * self.dim);
            head.values.drain(..blocks * self.dim.next_multiple_of(LINE));
        }
        self.forgotten += blocks;
    }

    /// Gives back the memory that it does not use now.
    pub fn shrink(&mut self) {
        for head in &mut self.heads {
            head.keys.shrink_to_fit();
            head.values.shrink_to_fit();
        }
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        for head in &mut self.heads {
            head.keys.clear();
            head.values.clear();
        }
        (self.len, self.forgotten) = (0, 0);
    }

    /// Makes this empty cache a copy of what `other` holds of its first `positions`.
    pub fn copy_from(&mut self, other: &Self, positions: usize) {
        assert!(self.len == 0 && self.dim == other.dim);
        assert!((other.held().start..=other.len).contains(&positions));
        let blocks = positions.div_ceil(LINE) - other.forgotten;
        for (head, other) in self.heads.iter_mut().zip(&other.heads) {
            head.keys.extend_from_slice(&other.keys[..blocks * self.dim]);
            head.values
                .extend_from_slice(&other.values[..blocks * self.dim.next_multiple_of(LINE)]);
        }
        (self.len, self.forgotten) = (positions, other.forgotten);
    }

    /// The positions that it has not forgotten.
    pub fn held(&self) -> Range<usize> {
        self.forgotten * LINE..self.len
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The first position, the keys and the values of each block of one head that has any of
    /// these positions.
    pub(super) fn blocks(
        &self,
        head: usize,
        positions: Range<usize>,
    ) -> impl Iterator<Item = (usize, &[Line], &[Line])> {
        assert!(positions.is_empty() || self.held().start <= positions.start);
        let (HeadCache { keys, values }, padded) =
            (&self.heads[head], self.dim.next_multiple_of(LINE));
        let first = positions.start / LINE;
        let end = if positions.is_empty() { first } else { positions.end.div_ceil(LINE) };
        (first..end).map(move |block| {
            let at = block - self.forgotten;
            (block * LINE, &keys[at * self.dim..][..self.dim], &values[at * padded..][..padded])
        })
    }
}
