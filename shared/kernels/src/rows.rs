//! Activations: one row of floats for each token.

use std::{cell::RefCell, collections::VecDeque, mem, ops::Range};

use rayon::prelude::*;

/// Below this many numbers, waking another thread costs more than it saves.
const NUMBERS_PER_TASK: usize = 8192;

const SPARES_MAX: usize = 12;
const SPARE_MAX_NUMBERS: usize = 1 << 20;

thread_local! {
    /// Buffers of rows that were dropped, newest first. Every layer needs the same sizes again, and
    /// zeroing new ones would keep all threads but one waiting.
    static SPARES: RefCell<VecDeque<Vec<f32>>> = const { RefCell::new(VecDeque::new()) };
}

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

    /// With any contents, for a kernel that sets all of them.
    pub(crate) fn unfilled(count: usize, width: usize) -> Self {
        let spare = SPARES.with_borrow_mut(|spares| {
            spares.remove(spares.iter().position(|data| data.len() == count * width)?)
        });
        spare.map_or_else(|| Self::zeros(count, width), |data| Self::new(width, data))
    }

    /// Each row is the same row of every part. There must be a part.
    pub fn side_by_side(parts: &[Self]) -> Self {
        let row = |index| parts.iter().flat_map(move |part| part.row(index)).copied();
        Self::new(
            parts.iter().map(Self::width).sum(),
            (0..parts[0].count()).flat_map(row).collect(),
        )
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

    pub fn row_mut(&mut self, index: usize) -> &mut [f32] {
        &mut self.data[index * self.width..][..self.width]
    }

    pub fn transposed(&self) -> Self {
        let column = |column| self.iter().map(move |row| row[column]);
        Self::new(self.count(), (0..self.width).flat_map(column).collect())
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f32]> + Clone + Sync {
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

    /// The same part of each row.
    pub fn columns(&self, columns: Range<usize>) -> Self {
        self.gather(&[columns])
    }

    /// These parts of each row, one after the other.
    pub fn gather(&self, parts: &[Range<usize>]) -> Self {
        self.map(parts.iter().map(Range::len).sum(), |input, mut output| {
            for part in parts {
                let (cells, rest) = output.split_at_mut(part.len());
                cells.copy_from_slice(&input[part.clone()]);
                output = rest;
            }
        })
    }

    pub fn scale(&mut self, factor: f32) {
        self.for_each_row(|_, row| row.iter_mut().for_each(|number| *number *= factor));
    }

    pub fn add(&mut self, other: &Self) {
        assert_eq!((self.width, self.data.len()), (other.width, other.data.len()));
        self.for_each_row(|index, row| {
            row.iter_mut().zip(other.row(index)).for_each(|(sum, term)| *sum += term)
        });
    }

    /// Adds each row of `other`, times its factor, to the row here that its index names.
    pub fn add_at(&mut self, indices: &[usize], factors: &[f32], other: &Self) {
        assert_eq!(
            (self.width, indices.len(), factors.len()),
            (other.width, other.count(), other.count())
        );
        for ((index, factor), terms) in indices.iter().zip(factors).zip(other.iter()) {
            let row = &mut self.data[index * self.width..][..self.width];
            row.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
    }

    /// Adds `bias` to every row.
    pub fn add_bias(&mut self, bias: &[f32]) {
        assert_eq!(self.width, bias.len());
        self.for_each_row(|_, row| row.iter_mut().zip(bias).for_each(|(sum, term)| *sum += term));
    }

    pub(crate) fn numbers(&self) -> &[f32] {
        &self.data
    }

    pub(crate) fn numbers_mut(&mut self) -> &mut [f32] {
        &mut self.data
    }

    /// New rows of the given width, each filled from one of these.
    pub(crate) fn map(&self, width: usize, fill: impl Fn(&[f32], &mut [f32]) + Sync) -> Self {
        let mut output = Self::unfilled(self.count(), width);
        output.for_each_row(|index, row| fill(self.row(index), row));
        output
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

impl Drop for Rows {
    fn drop(&mut self) {
        if self.data.len() > SPARE_MAX_NUMBERS {
            return;
        }
        let keep = |spares: &RefCell<VecDeque<_>>| {
            let mut spares = spares.borrow_mut();
            spares.truncate(SPARES_MAX - 1);
            spares.push_front(mem::take(&mut self.data));
        };
        // It fails only while the thread is ending.
        SPARES.try_with(keep).ok();
    }
}

pub(crate) fn rows_per_task(width: usize) -> usize {
    NUMBERS_PER_TASK.div_ceil(width)
}

/// As few parts as have at most `most` each, and of nearly equal size: a kernel that is given a
/// small one wastes most of its loads.
#[inline(always)]
pub(crate) fn even_parts(
    whole: Range<usize>,
    most: usize,
) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
    let parts = whole.len().div_ceil(most).max(1);
    let (size, larger) = (whole.len() / parts, whole.len() % parts);
    let start = move |part: usize| whole.start + part * size + part.min(larger);
    (0..parts).map(move |part| start(part)..start(part + 1))
}

/// Whether the numbers, row by row, are the expected ones but for rounding.
#[cfg(test)]
pub(crate) fn is_close(ours: &Rows, expected: impl IntoIterator<Item = f64>) -> bool {
    let expected = Vec::from_iter(expected);
    let is_near = |(&a, b): (&f32, &f64)| (f64::from(a) - b).abs() <= 1e-4 * (1.0 + b.abs());
    ours.data.len() == expected.len() && ours.data.iter().zip(&expected).all(is_near)
}

pub(crate) struct Block<'a> {
    pub(crate) rows: Range<usize>,
    /// Where the block starts in each row.
    pub(crate) column: usize,
    /// The block's part of each of its rows.
    pub(crate) cells: Vec<&'a mut [f32]>,
}
