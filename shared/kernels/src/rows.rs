//! Activations: one row of floats for each token.

use std::ops::Range;

use rayon::prelude::*;

/// Below this many numbers, waking another thread costs more than it saves.
const NUMBERS_PER_TASK: usize = 8192;

#[derive(Debug, Clone, PartialEq)]
pub struct Rows {
    width: usize,
    data: Vec<f32>,
}

impl Rows {
    pub fn new(width: usize, data: Vec<f32>) -> Self {
        assert!(width > 0 && data.len().is_multiple_of(width));
        Self { width, data }
    }

    pub fn zeros(count: usize, width: usize) -> Self {
        Self::new(width, vec![0.0; count * width])
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn count(&self) -> usize {
        self.data.len() / self.width
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.data[index * self.width..][..self.width]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        self.data.chunks_exact(self.width)
    }

    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [f32]> {
        self.data.chunks_exact_mut(self.width)
    }

    pub fn select(&self, indices: &[usize]) -> Self {
        Self::new(
            self.width,
            indices.iter().map(|&index| self.row(index)).collect::<Vec<_>>().concat(),
        )
    }

    pub fn add(&mut self, other: &Self) {
        assert_eq!((self.width, self.data.len()), (other.width, other.data.len()));
        self.for_each_row(|index, row| {
            row.iter_mut().zip(other.row(index)).for_each(|(sum, term)| *sum += term)
        });
    }

    /// Adds `bias` to every row.
    pub fn add_bias(&mut self, bias: &[f32]) {
        assert_eq!(self.width, bias.len());
        self.for_each_row(|_, row| row.iter_mut().zip(bias).for_each(|(sum, term)| *sum += term));
    }

    pub(crate) fn for_each_row(&mut self, change: impl Fn(usize, &mut [f32]) + Sync) {
        let rows =
            self.data.par_chunks_exact_mut(self.width).with_min_len(rows_per_task(self.width));
        rows.enumerate().for_each(|(index, row)| change(index, row));
    }

    /// Cuts the rows into blocks that different threads can fill.
    pub(crate) fn blocks(&mut self, height: usize, width: usize) -> Vec<Block<'_>> {
        let mut blocks = Vec::new();
        for (band, rows) in self.data.chunks_mut(height * self.width).enumerate() {
            let (first_block, count) = (blocks.len(), rows.len() / self.width);
            blocks.extend((0..self.width).step_by(width).map(|column| Block {
                rows: band * height..band * height + count,
                column,
                cells: Vec::with_capacity(count),
            }));
            for row in rows.chunks_exact_mut(self.width) {
                for (block, cells) in blocks[first_block..].iter_mut().zip(row.chunks_mut(width)) {
                    block.cells.push(cells);
                }
            }
        }
        blocks
    }
}

pub(crate) fn rows_per_task(width: usize) -> usize {
    NUMBERS_PER_TASK.div_ceil(width)
}

pub(crate) struct Block<'a> {
    pub(crate) rows: Range<usize>,
    /// Where the block starts in each row.
    pub(crate) column: usize,
    /// The block's part of each of its rows.
    pub(crate) cells: Vec<&'a mut [f32]>,
}
