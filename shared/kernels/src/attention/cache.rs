//! Keys and values, laid out so that attention's inner loop is "add a multiple of the next line".

use rayon::prelude::*;

use super::Heads;
use crate::rows::rows_per_task;

/// Positions are cached in blocks of this many, and a line has as many floats.
pub(super) const LINE: usize = 16;

/// Exactly one line of the CPU's cache, so that no load straddles two.
#[derive(Debug, Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Line(pub(super) [f32; LINE]);

/// One layer's keys and values for a run of tokens.
#[derive(Debug, Clone)]
pub struct LayerCache {
    dim: usize,
    len: usize,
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
        Self { dim: heads.dim, len: 0, heads: (0..heads.keys).map(head).collect() }
    }

    /// Appends one token for each row, which ends with all its key heads and then its value heads.
    pub fn extend<'a>(&mut self, rows: impl ExactSizeIterator<Item = &'a [f32]> + Clone + Sync) {
        let (dim, width) = (self.dim, self.dim * self.heads.len());
        let (padded, blocks) = (dim.next_multiple_of(LINE), (self.len + rows.len()).div_ceil(LINE));
        let heads =
            self.heads.par_iter_mut().with_min_len(rows_per_task(2 * dim * rows.len().max(1)));
        heads.enumerate().for_each(|(index, head)| {
            head.keys.resize(blocks * dim, Line::default());
            head.values.resize(blocks * padded, Line::default());
            for (position, row) in (self.len..).zip(rows.clone()) {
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

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The keys and the values of each block of one head.
    pub(super) fn blocks(&self, head: usize) -> impl Iterator<Item = (&[Line], &[Line])> {
        let HeadCache { keys, values } = &self.heads[head];
        keys.chunks_exact(self.dim).zip(values.chunks_exact(self.dim.next_multiple_of(LINE)))
    }
}
