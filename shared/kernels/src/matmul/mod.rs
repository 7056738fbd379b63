//! Quantized weights times a few rows of activations.
//!
//! Activations become 16-bit integers with one scale a row: eight bits lose too much to outliers,
//! and AVX2 multiplies 16-bit pairs as fast as it can multiply bytes without saturating. The sum
//! over a group is then an exact integer, so every kernel gives the same bits.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx512;
mod matrix;
mod portable;
#[cfg(test)]
mod tests;
mod unrounded;

use std::ops::RangeInclusive;

use fearless_simd::{dispatch, f32x16, prelude::*};
use rayon::prelude::*;

pub use self::matrix::Matrix;
use self::matrix::{PANEL, Panel};
use crate::{
    Cpu, Rows,
    cpu::Isa,
    lanes::{ROUNDER, max_of},
    quantize::Bits,
    rows::{Block, rows_per_task},
};

/// More tasks than threads, so that a thread that is held up does not hold up the rest.
const TASKS_PER_THREAD: RangeInclusive<usize> = 4..=16;
/// Within that range, tasks get about this many multiply-adds.
const WORK_PER_TASK: usize = 1 << 20;

impl Cpu {
    /// Each row of `input` times the transpose of `weights`.
    pub fn matmul(self, input: &Rows, weights: &Matrix) -> Rows {
        assert_eq!(input.width(), weights.inputs());
        let mut output = Rows::unfilled(input.count(), weights.outputs());
        if input.count() == 0 {
            return output;
        }
        let input = Integers::new(self, input, weights.padded_inputs());
        let (threads, work) =
            (rayon::current_num_threads(), input.numbers.len() * weights.outputs());
        let tasks = (work / WORK_PER_TASK)
            .clamp(TASKS_PER_THREAD.start() * threads, TASKS_PER_THREAD.end() * threads);
        let width = weights.outputs().div_ceil(tasks).next_multiple_of(PANEL);
        let blocks = output.blocks(input.scales.len(), width);
        blocks.into_par_iter().with_max_len(1).for_each(|block| self.fill(block, &input, weights));
        output
    }

    /// Takes one panel at a time through every row, so each weight comes from memory once.
    fn fill(self, mut block: Block<'_>, input: &Integers, weights: &Matrix) {
        let (count, width) = (block.cells.len(), block.cells[0].len());
        let tiles = count.div_ceil(self.tile_rows());
        let mut sums = vec![[0.0; PANEL]; count];
        for column in (0..width).step_by(PANEL) {
            let panel = weights.panel((block.column + column) / PANEL);
            for tile in 0..tiles {
                // Tiles of nearly equal height, since a short one wastes most of its loads.
                let rows = count * tile / tiles..count * (tile + 1) / tiles;
                let numbers = &input.numbers[rows.start * input.width..rows.end * input.width];
                self.tile(&panel.fetching_ahead(tile, tiles), numbers, &mut sums[rows]);
            }
            dispatch!(self.level, simd => write_panel(simd, &sums, &input.scales, &mut block.cells, column));
        }
    }

    fn tile_rows(self) -> usize {
        match self.isa {
            Isa::Portable => portable::TILE_ROWS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => avx2::TILE_ROWS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => avx512::TILE_ROWS,
        }
    }

    fn tile(self, panel: &Panel<'_>, rows: &[i16], sums: &mut [[f32; PANEL]]) {
        assert_eq!(rows.len(), sums.len() * panel.inputs());
        match panel.bits {
            Bits::Eight => self.tile_of::<8>(panel, rows, sums),
            Bits::Four => self.tile_of::<4>(panel, rows, sums),
        }
    }

    #[allow(unsafe_code)]
    fn tile_of<const BITS: usize>(
        self,
        panel: &Panel<'_>,
        rows: &[i16],
        sums: &mut [[f32; PANEL]],
    ) {
        match self.isa {
            Isa::Portable => portable::tile::<BITS>(panel, rows, sums),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => with_const!(ROWS = sums.len(), [1, 2, 3, 4, 5, 6], {
                // SAFETY: a `Cpu` has this variant only if the machine has AVX2.
                unsafe { avx2::tile::<BITS, ROWS>(panel, rows, sums) }
            }),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => with_const!(ROWS = sums.len(), [1, 2, 3, 4, 5, 6, 7, 8], {
                // SAFETY: a `Cpu` has this variant only if the machine has AVX-512 F, BW and VNNI.
                unsafe { avx512::tile::<BITS, ROWS>(panel, rows, sums) }
            }),
        }
    }
}

/// The last panel can have fewer outputs than sums.
#[inline(always)]
fn write_panel<S: Simd>(
    simd: S,
    sums: &[[f32; PANEL]],
    scales: &[f32],
    rows: &mut [&mut [f32]],
    column: usize,
) {
    for ((row, sums), &scale) in rows.iter_mut().zip(sums).zip(scales) {
        let outputs = f32x16::load_array_ref(simd, sums) * scale;
        match row[column..].first_chunk_mut() {
            Some(cells) => outputs.store_array(cells),
            None => row[column..]
                .iter_mut()
                .zip(outputs.to_array())
                .for_each(|(cell, output)| *cell = output),
        }
    }
}

/// Rows of activations as integers, each padded with zeros to `width`.
struct Integers {
    width: usize,
    numbers: Vec<i16>,
    scales: Vec<f32>,
}

impl Integers {
    fn new(cpu: Cpu, input: &Rows, width: usize) -> Self {
        let mut numbers = vec![0; input.count() * width];
        let rows =
            numbers.par_chunks_exact_mut(width).with_min_len(rows_per_task(width)).enumerate();
        let round =
            |(index, numbers)| dispatch!(cpu.level, simd => round(simd, input.row(index), numbers));
        let scales = rows.map(round).collect();
        Self { width, numbers, scales }
    }
}

/// Returns the row's scale.
#[inline(always)]
fn round<S: Simd>(simd: S, row: &[f32], numbers: &mut [i16]) -> f32 {
    const LARGEST: f32 = i16::MAX as f32;
    /// Keeps the reciprocal of a row of zeros finite.
    const TINY: f32 = 1e-30;
    // Unlike `max`, `clamp` leaves a row of NaN with a NaN scale, so it does not pass for zeros.
    let largest = max_of(
        simd,
        row,
        #[inline(always)]
        |x| x.abs(),
    )
    .clamp(TINY, f32::INFINITY);
    let factor = LARGEST / largest;
    for (number, value) in numbers.iter_mut().zip(row) {
        *number = (value * factor + ROUNDER).to_bits() as i16;
    }
    largest / LARGEST
}
