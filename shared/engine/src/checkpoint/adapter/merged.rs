//! A tensor of a base with an adapter's change in it, worked out a few rows at a time.

use std::{ops::Range, sync::OnceLock};

use tiltyard_kernels::{Cpu, Float, Rows};

use crate::{
    ModelError,
    checkpoint::{
        Source, Tensor,
        tensor::{Computed, Place},
    },
};

/// How many numbers are held at once while the lengths of a tensor's columns are summed.
const PIECE_NUMBERS: usize = 1 << 20;

pub(super) struct Merged<P = Place> {
    pub(super) start: Tensor<P>,
    /// Where its own rows begin in `start`, which may be a stack of experts.
    pub(super) first_row: usize,
    /// The format that it is read in.
    pub(super) float: Float,
    pub(super) update: Option<Update<P>>,
    /// For a bias: what is added, and by what factor.
    pub(super) shift: Option<(Tensor<P>, f32)>,
    /// The tokens whose rows are replaced, and by what.
    pub(super) token_rows: Option<(Vec<usize>, Tensor<P>)>,
}

/// `scale` times `up` times `down`.
pub(super) struct Update<P> {
    pub(super) down: Tensor<P>,
    pub(super) up: Tensor<P>,
    pub(super) scale: f32,
    /// Whether the tensor has a column for each output, and not a row.
    pub(super) is_transposed: bool,
    pub(super) stacked: Option<Stacked>,
    /// With DoRA, each output's weights are then scaled to this length.
    pub(super) magnitude: Option<Tensor<P>>,
    pub(super) column_squares: OnceLock<Vec<f64>>,
}

/// For factors that hold those of all experts: `down` one below the other, and `up` interleaved.
#[derive(Clone, Copy)]
pub(super) struct Stacked {
    pub(super) experts: usize,
    /// Where the tensor's rows begin among those of all experts.
    pub(super) first_row: usize,
}

impl Computed for Merged {
    fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<(), ModelError> {
        let (size, width) = (self.float.bytes(), width(&self.start));
        let (first, count) = (start / size, buffer.len() / size);
        let rows = self.rows(first / width..(first + count).div_ceil(width))?;
        let numbers = rows.iter().flatten().skip(first % width);
        for (&number, bytes) in numbers.zip(buffer.chunks_exact_mut(size)) {
            self.float.encode(number, bytes);
        }
        Ok(())
    }
}

impl Merged {
    fn rows(&self, range: Range<usize>) -> Result<Rows, ModelError> {
        let mut rows = read_rows(&self.start, shifted(&range, self.first_row))?;
        if let Some(update) = &self.update {
            update.add_to(&mut rows, range.clone())?;
            update.rescale(&mut rows, range.clone(), &self.start)?;
        }
        if let Some((shift, scale)) = &self.shift {
            rows.add_at(&[0], &[*scale], &read_rows(shift, 0..1)?);
        }
        if let Some((tokens, trained)) = &self.token_rows {
            for (place, token) in tokens.iter().enumerate().filter(|(_, it)| range.contains(it)) {
                let row = read_rows(trained, place..place + 1)?;
                rows.row_mut(token - range.start).copy_from_slice(row.row(0));
            }
        }
        Ok(rows)
    }
}

impl Update<Place> {
    fn add_to(&self, rows: &mut Rows, range: Range<usize>) -> Result<(), ModelError> {
        if let Some(Stacked { experts, first_row }) = self.stacked {
            return self.add_to_experts(rows, shifted(&range, first_row), experts);
        }
        let (rank, inputs) = (self.down.shape[0], self.down.shape[1]);
        let (mut left, right) = if self.is_transposed {
            let columns = (0..rank).map(|row| {
                read_numbers(&self.down, row * inputs + range.start..row * inputs + range.end)
            });
            let columns = Rows::new(range.len(), columns.collect::<Result<Vec<_>, _>>()?.concat());
            (columns.transposed(), read_rows(&self.up, 0..self.up.shape[0])?.transposed())
        } else {
            (read_rows(&self.up, range)?, read_rows(&self.down, 0..rank)?)
        };
        left.iter_mut().flatten().for_each(|factor| *factor *= self.scale);
        Cpu::best().add_product(rows, &left, &right);
        Ok(())
    }

    /// `range` counts the rows of all experts.
    fn add_to_experts(
        &self,
        rows: &mut Rows,
        range: Range<usize>,
        experts: usize,
    ) -> Result<(), ModelError> {
        let (outputs, rank) = (self.up.shape[0], self.down.shape[0] / experts);
        for expert in range.start / outputs..range.end.div_ceil(outputs) {
            let first = expert * outputs;
            let own = range.start.max(first)..range.end.min(first + outputs);
            let up = read_rows(&self.up, own.start - first..own.end - first)?;
            let left = up.iter().flat_map(|row| row[expert..].iter().step_by(experts)).copied();
            let right = read_rows(&self.down, expert * rank..(expert + 1) * rank)?;
            let mut product = Rows::zeros(own.len(), rows.width());
            Cpu::best().add_product(&mut product, &Rows::new(rank, left.collect()), &right);
            let places = Vec::from_iter(own.map(|row| row - range.start));
            rows.add_at(&places, &vec![self.scale; places.len()], &product);
        }
        Ok(())
    }

    fn rescale(
        &self,
        rows: &mut Rows,
        range: Range<usize>,
        start: &Tensor,
    ) -> Result<(), ModelError> {
        let Some(magnitude) = &self.magnitude else { return Ok(()) };
        let lengths = read_numbers(magnitude, 0..self.up.shape[0])?;
        let factor = |length: f32, squares: f64| (f64::from(length) / squares.sqrt()) as f32;
        if self.is_transposed {
            let columns = lengths.iter().zip(self.column_squares(start)?);
            let factors = Vec::from_iter(columns.map(|(&length, &sum)| factor(length, sum)));
            for row in rows.iter_mut() {
                row.iter_mut().zip(&factors).for_each(|(weight, factor)| *weight *= factor);
            }
        } else {
            for (row, &length) in rows.iter_mut().zip(&lengths[range]) {
                let factor = factor(length, row.iter().map(|&it| f64::from(it).powi(2)).sum());
                row.iter_mut().for_each(|weight| *weight *= factor);
            }
        }
        Ok(())
    }

    /// They take a pass over the whole tensor, so they are kept.
    fn column_squares(&self, start: &Tensor) -> Result<&[f64], ModelError> {
        if let Some(known) = self.column_squares.get() {
            return Ok(known);
        }
        let (count, step) = (start.shape[0], PIECE_NUMBERS.div_ceil(width(start)));
        let mut sums = vec![0.0; width(start)];
        for range in (0..count).step_by(step).map(|first| first..count.min(first + step)) {
            let mut rows = read_rows(start, range.clone())?;
            self.add_to(&mut rows, range)?;
            for row in rows.iter() {
                sums.iter_mut().zip(row).for_each(|(sum, &it)| *sum += f64::from(it).powi(2));
            }
        }
        Ok(self.column_squares.get_or_init(|| sums))
    }
}

fn shifted(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// A vector is one row.
fn width(tensor: &Tensor) -> usize {
    tensor.shape.last().copied().unwrap_or(1)
}

fn read_rows(tensor: &Tensor, rows: Range<usize>) -> Result<Rows, ModelError> {
    let width = width(tensor);
    Ok(Rows::new(width, read_numbers(tensor, rows.start * width..rows.end * width)?))
}

fn read_numbers(tensor: &Tensor, numbers: Range<usize>) -> Result<Vec<f32>, ModelError> {
    let source = Source::new(tensor, &tensor.shape, 0)?;
    let mut bytes = vec![0; numbers.len() * source.float.bytes()];
    source.read_at(numbers.start * source.float.bytes(), &mut bytes)?;
    Ok(source.float.decode(&bytes))
}
