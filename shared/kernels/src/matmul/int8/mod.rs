//! Weights of eight bits, which meet activations of 16 with one scale a row.
//!
//! AVX2 multiplies 16-bit pairs as fast as it can multiply such bytes without saturating, so fewer
//! bits would only cost accuracy.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx512;
mod portable;

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};

use super::{LARGEST_MIN, PANEL, Panel, Tile};
use crate::{
    Cpu, Rows,
    cpu::Isa,
    lanes::{max_of, round_to_words},
};

/// So many inputs of one row lie together. A group is a whole number of chunks.
const CHUNK: usize = 32;

type Chunk = [i16; CHUNK];

pub(super) struct Inputs {
    isa: Isa,
    /// The first chunk of each row, then the second of each, and so on.
    chunks: Vec<Chunk>,
    scales: Vec<f32>,
}

impl Inputs {
    /// A kernel's last step.
    #[inline(always)]
    fn scale(&self, sums: &mut [[f32; PANEL]]) {
        for (sums, scale) in sums.iter_mut().zip(&self.scales) {
            *sums = sums.map(|sum| sum * scale);
        }
    }
}

impl Tile for Inputs {
    fn rows_max(cpu: Cpu) -> usize {
        match cpu.isa {
            Isa::Portable => portable::TILE_ROWS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => avx2::TILE_ROWS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => avx512::TILE_ROWS,
        }
    }

    fn new(cpu: Cpu, input: &Rows, rows: Range<usize>, width: usize) -> Self {
        let (count, mut chunks) = (rows.len(), vec![[0; CHUNK]; rows.len() * width / CHUNK]);
        let scales = rows.enumerate().map(|(place, row)| {
            dispatch!(cpu.level, simd => round(simd, input.row(row), chunks[place..].iter_mut().step_by(count)))
        });
        Self { isa: cpu.isa, scales: scales.collect(), chunks }
    }

    #[allow(unsafe_code)]
    fn multiply(&self, panel: &Panel<'_>, sums: &mut [[f32; PANEL]]) {
        match self.isa {
            Isa::Portable => portable::tile(panel, self, sums),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => with_const!(ROWS = sums.len(), [1, 2, 3, 4, 5, 6], {
                // SAFETY: a `Cpu` has this variant only if the machine has AVX2 and FMA.
                unsafe { avx2::tile::<ROWS>(panel, self, sums) }
            }),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => with_const!(ROWS = sums.len(), [1, 2, 3, 4, 5, 6, 7, 8], {
                // SAFETY: a `Cpu` has this variant only if the machine has AVX-512 F, BW and VNNI.
                unsafe { avx512::tile::<ROWS>(panel, self, sums) }
            }),
        }
    }
}

/// Returns the row's scale.
#[inline(always)]
fn round<'a, S: Simd>(simd: S, row: &[f32], chunks: impl Iterator<Item = &'a mut Chunk>) -> f32 {
    const LARGEST: f32 = i16::MAX as f32;
    // Unlike `max`, `clamp` leaves a row of NaN with a NaN scale, so it does not pass for zeros.
    let largest = max_of(
        simd,
        row,
        #[inline(always)]
        |x| x.abs(),
    )
    .clamp(LARGEST_MIN, f32::INFINITY);
    for (chunk, values) in chunks.zip(row.chunks(CHUNK)) {
        round_to_words(simd, values, LARGEST / largest, chunk);
    }
    largest / LARGEST
}
