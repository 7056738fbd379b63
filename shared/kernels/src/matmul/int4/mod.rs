//! Weights of four bits, which meet activations of eight with a scale for each group.
//!
//! Such products are small enough to be summed in 16 bits, so twice as many fit an instruction.
//! Rounding the activations costs a few hundredths of what rounding the weights does.

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2;
mod portable;

use std::ops::Range;

use fearless_simd::{dispatch, f32x16, i32x16, prelude::*};

use super::{LARGEST_MIN, PANEL, Panel, Tile};
use crate::{Cpu, Rows, cpu::Isa, lanes::nearest};

/// Inputs for each scale. With more, a sum could overflow.
pub(super) const GROUP: usize = 32;
/// What each stored weight exceeds its value by.
const OFFSET: i16 = 8;

pub(super) struct Inputs {
    isa: Isa,
    /// The first group of each row, then the second of each, and so on.
    groups: Vec<Group>,
}

struct Group {
    numbers: [i8; GROUP],
    /// What cancels the weights' offset: for the first pair of every four numbers, and for the second.
    corrections: [i16; 2],
    scale: f32,
}

impl Tile for Inputs {
    fn rows_max(cpu: Cpu) -> usize {
        match cpu.isa {
            Isa::Portable => portable::TILE_ROWS,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512Vnni => avx2::TILE_ROWS,
        }
    }

    fn new(cpu: Cpu, input: &Rows, rows: Range<usize>, width: usize) -> Self {
        let mut groups = Vec::with_capacity(rows.len() * width / GROUP);
        dispatch!(cpu.level, simd => {
            for start in (0..width).step_by(GROUP) {
                for row in rows.clone() {
                    groups.push(round(simd, &first_group(&input.row(row)[start..])));
                }
            }
        });
        Self { isa: cpu.isa, groups }
    }

    #[allow(unsafe_code)]
    fn multiply(&self, panel: &Panel<'_>, sums: &mut [[f32; PANEL]]) {
        match self.isa {
            Isa::Portable => portable::tile(panel, &self.groups, sums),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512Vnni => with_const!(ROWS = sums.len(), [1, 2, 3, 4, 5, 6], {
                // SAFETY: a `Cpu` has these variants only if the machine has AVX2 and FMA.
                unsafe { avx2::tile::<ROWS>(panel, self.groups.as_chunks().0, sums) }
            }),
        }
    }
}

#[inline(always)]
fn first_group(values: &[f32]) -> [f32; GROUP] {
    let padded = || std::array::from_fn(|at| values.get(at).copied().unwrap_or(0.0));
    values.first_chunk().copied().unwrap_or_else(padded)
}

#[inline(always)]
fn round<S: Simd>(simd: S, values: &[f32; GROUP]) -> Group {
    const LARGEST: f32 = i8::MAX as f32;
    let (first, second) = values.split_at(GROUP / 2);
    let (first, second) = (f32x16::from_slice(simd, first), f32x16::from_slice(simd, second));
    // Sizes are in the order of their bits, where NaN is the largest and so does not pass for zero.
    let sizes = first.abs().bitcast::<i32x16<S>>().max(second.abs().bitcast::<i32x16<S>>());
    let largest = f32::from_bits(sizes.reduce_max() as u32).clamp(LARGEST_MIN, f32::INFINITY);
    let factor = LARGEST / largest;
    let (first, second) = (nearest(first * factor), nearest(second * factor));
    let (low, high) = first.saturating_narrow(second).split();
    let (low_sums, high_sums) = (first + second).split();
    let (low_sums, high_sums) = (low_sums + high_sums).split();
    let sums = low_sums + high_sums;
    Group {
        numbers: low.saturating_narrow(high).to_array(),
        corrections: [sums[0] + sums[1], sums[2] + sums[3]]
            .map(|sum| (sum as i16).wrapping_mul(-OFFSET)),
        scale: largest / LARGEST,
    }
}
