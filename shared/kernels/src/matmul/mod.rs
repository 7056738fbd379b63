//! Quantized weights times a few rows of activations.
//!
//! Activations become integers too. The sum over a group is then exact, so every kernel gives the
//! same bits.

mod int4;
mod int8;
mod matrix;
#[cfg(test)]
mod tests;
mod unrounded;

use std::ops::Range;

use rayon::prelude::*;

pub use self::matrix::Matrix;
use self::matrix::{PANEL, Panel};
use crate::{
    Cpu, Rows,
    quantize::Bits,
    rows::{even_parts, rows_per_task},
};

/// Keeps the reciprocal of a scale of zeros finite.
const LARGEST_MIN: f32 = 1e-30;

/// A few rows of activations, rounded and interleaved for the kernels of one width of weights.
trait Tile: Send + Sync {
    /// The most that this CPU's kernel takes at once.
    fn rows_max(cpu: Cpu) -> usize;
    /// Each row is padded with zeros to `width`.
    fn new(cpu: Cpu, input: &Rows, rows: Range<usize>, width: usize) -> Self;
    /// Sets `sums` to the products of its rows with the panel.
    fn multiply(&self, panel: &Panel<'_>, sums: &mut [[f32; PANEL]]);
}

impl Cpu {
    /// Each row of `input` times the transpose of `weights`.
    pub fn matmul(self, input: &Rows, weights: &Matrix) -> Rows {
        assert_eq!(input.width(), weights.inputs());
        let mut output = Rows::unfilled(input.count(), weights.outputs());
        if input.count() == 0 {
            return output;
        }
        match weights.bits() {
            Bits::Eight => multiply::<int8::Inputs>(self, input, weights, &mut output),
            Bits::Four => multiply::<int4::Inputs>(self, input, weights, &mut output),
        }
        output
    }
}

fn multiply<T: Tile>(cpu: Cpu, input: &Rows, weights: &Matrix, output: &mut Rows) {
    let parts = Vec::from_iter(even_parts(0..input.count(), T::rows_max(cpu)));
    let parts = parts.into_par_iter().with_min_len(rows_per_task(input.width() * T::rows_max(cpu)));
    let tiles = Vec::from_par_iter(
        parts.map(|rows| (T::new(cpu, input, rows.clone(), weights.padded_inputs()), rows)),
    );

    // One panel at a time goes through every row, so each weight comes from memory once.
    output.fill_strips(|index, sums| {
        let mut panel = weights.panel(index, tiles.len());
        for (tile, rows) in &tiles {
            tile.multiply(&panel, &mut sums[rows.clone()]);
            panel.fetch_further();
        }
    });
}
