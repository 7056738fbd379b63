//! The matrix kernel for AVX2.

use std::{
    arch::{asm, x86_64::*},
    hint::black_box,
};

use super::matrix::{PANEL, Panel};
use crate::prefetch::{CACHE_LINE, Prefetcher};

/// Twelve sums, two vectors of weights, one input and one product fill the 16 registers.
pub(super) const TILE_ROWS: usize = 6;
/// Pairs of inputs between prefetches. A group is a whole number of steps.
pub(super) const STEP_PAIRS: usize = 4;

#[target_feature(enable = "avx2")]
pub(super) fn tile<const BITS: usize, const ROWS: usize>(
    panel: &Panel<'_>,
    rows: &[i16],
    sums: &mut [[f32; PANEL]],
) {
    let mut cursor = Cursor::new::<BITS, ROWS>(panel, rows);
    // Opaque, so that these stay in memory and leave the registers to the integer sums.
    let sums = &mut black_box(sums)[..ROWS];
    sums.fill([0.0; PANEL]);
    for scales in panel.scales {
        let mut group = [[_mm256_setzero_si256(); 2]; ROWS];
        for _ in 0..panel.group / 2 / STEP_PAIRS {
            cursor.prefetch::<BITS>();
            for _ in 0..STEP_PAIRS {
                // SAFETY: these loops visit each of the panel's pairs once, and no more.
                unsafe {
                    let weights = widen::<BITS>(cursor.weights);
                    for (row, group) in group.iter_mut().enumerate() {
                        multiply_add(group, weights, _mm256_set1_epi32(cursor.inputs(row)));
                    }
                    cursor.advance::<BITS>();
                }
            }
        }
        for (sums, group) in sums.iter_mut().zip(group) {
            for ((sums, scales), group) in
                sums.chunks_exact_mut(8).zip(scales.chunks_exact(8)).zip(group)
            {
                // SAFETY: both chunks hold eight floats.
                unsafe {
                    let scaled =
                        _mm256_mul_ps(_mm256_cvtepi32_ps(group), _mm256_loadu_ps(scales.as_ptr()));
                    _mm256_storeu_ps(
                        sums.as_mut_ptr(),
                        _mm256_add_ps(_mm256_loadu_ps(sums.as_ptr()), scaled),
                    );
                }
            }
        }
    }
}

/// In assembly, so that each product is added at once. With every register taken, any reordering
/// by the compiler would spill sums to the stack.
#[inline]
#[target_feature(enable = "avx2")]
fn multiply_add([low_sum, high_sum]: &mut [__m256i; 2], [low, high]: [__m256i; 2], input: __m256i) {
    // SAFETY: these are AVX2 instructions, and they touch only the registers that are declared.
    unsafe {
        asm!(
            "vpmaddwd {product}, {low}, {input}",
            "vpmaddwd {input}, {high}, {input}",
            "vpaddd {low_sum}, {low_sum}, {product}",
            "vpaddd {high_sum}, {high_sum}, {input}",
            low = in(ymm_reg) low,
            high = in(ymm_reg) high,
            input = inout(ymm_reg) input => _,
            product = out(ymm_reg) _,
            low_sum = inout(ymm_reg) *low_sum,
            high_sum = inout(ymm_reg) *high_sum,
            options(nostack, preserves_flags),
        );
    }
}

/// The weights of one pair of inputs as 16-bit numbers: outputs 0 to 7, then 8 to 15.
///
/// # Safety
/// `line` must point to `4 * BITS` readable bytes.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) unsafe fn widen<const BITS: usize>(line: *const u8) -> [__m256i; 2] {
    // SAFETY: the caller vouches for 16 bytes at four bits, and for 32 at eight.
    let load = |offset| _mm256_cvtepi8_epi16(unsafe { _mm_loadu_si128(line.add(offset).cast()) });
    if BITS == 8 {
        [load(0), load(16)]
    } else {
        let both = load(0);
        [_mm256_srai_epi16::<12>(_mm256_slli_epi16::<12>(both)), _mm256_srai_epi16::<4>(both)]
    }
}

/// Walks a panel and its rows of inputs together, a pair of inputs at a time.
pub(super) struct Cursor {
    pub(super) weights: *const u8,
    inputs: *const i16,
    row_len: usize,
    ahead: Prefetcher,
}

impl Cursor {
    /// Checks that there are `panel.inputs() / 2` pairs to read.
    #[inline(always)]
    pub(super) fn new<const BITS: usize, const ROWS: usize>(
        panel: &Panel<'_>,
        rows: &[i16],
    ) -> Self {
        let row_len = panel.inputs();
        assert!(rows.len() == ROWS * row_len && panel.weights.len() == row_len * PANEL * BITS / 8);
        Self {
            weights: panel.weights.as_ptr(),
            inputs: rows.as_ptr(),
            row_len,
            ahead: Prefetcher::new(
                panel.weights.as_ptr().wrapping_add(panel.ahead.start),
                (panel.ahead.len() * CACHE_LINE).div_ceil(panel.weights.len()),
            ),
        }
    }

    /// One row's two inputs, as one word.
    ///
    /// # Safety
    /// The panel must have a pair left, and `row` must be one of the rows.
    #[inline(always)]
    pub(super) unsafe fn inputs(&self, row: usize) -> i32 {
        // SAFETY: `new` checked that every row is as long as the panel.
        unsafe { self.inputs.add(row * self.row_len).cast::<i32>().read_unaligned() }
    }

    /// # Safety
    /// The panel must have a pair left.
    #[inline(always)]
    pub(super) unsafe fn advance<const BITS: usize>(&mut self) {
        // SAFETY: both pointers go at most to the end of what they point into.
        unsafe { (self.inputs, self.weights) = (self.inputs.add(2), self.weights.add(4 * BITS)) };
    }

    /// Once for each cache line of weights that a step reads.
    #[inline(always)]
    pub(super) fn prefetch<const BITS: usize>(&mut self) {
        (0..STEP_PAIRS * 4 * BITS / CACHE_LINE).for_each(|_| self.ahead.step());
    }
}
