//! The matrix kernel for AVX2.

use std::arch::x86_64::*;

use super::matrix::{PANEL, Panel};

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
    let sums = &mut sums[..ROWS];
    sums.fill([0.0; PANEL]);
    for scales in panel.scales {
        let mut group = [[_mm256_setzero_si256(); 2]; ROWS];
        for _ in 0..panel.group / 2 / STEP_PAIRS {
            cursor.prefetch::<BITS>();
            for _ in 0..STEP_PAIRS {
                // SAFETY: these loops visit each of the panel's pairs once, and no more.
                let (weights, inputs) =
                    unsafe { (widen::<BITS>(cursor.weights), cursor.next_pair::<BITS, ROWS>()) };
                for (group, input) in group.iter_mut().zip(inputs) {
                    for (sum, weights) in group.iter_mut().zip(weights) {
                        *sum = _mm256_add_epi32(
                            *sum,
                            _mm256_madd_epi16(weights, _mm256_set1_epi32(input)),
                        );
                    }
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
    ahead: *const u8,
    ahead_step: usize,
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
            ahead: panel.weights.as_ptr().wrapping_add(panel.ahead.start),
            ahead_step: panel.ahead.len() / (row_len / 2 / STEP_PAIRS),
        }
    }

    /// Returns each row's two inputs as one word, and moves on.
    ///
    /// # Safety
    /// The panel must have a pair left.
    #[inline(always)]
    pub(super) unsafe fn next_pair<const BITS: usize, const ROWS: usize>(&mut self) -> [i32; ROWS] {
        // SAFETY: `new` checked that every row is as long as the panel.
        unsafe {
            let inputs = std::array::from_fn(|row| {
                self.inputs.add(row * self.row_len).cast::<i32>().read_unaligned()
            });
            self.inputs = self.inputs.add(2);
            self.weights = self.weights.add(4 * BITS);
            inputs
        }
    }

    /// The address may lie past the last panel: a prefetch never faults.
    #[inline]
    #[target_feature(enable = "sse")]
    pub(super) fn prefetch<const BITS: usize>(&mut self) {
        const CACHE_LINE: usize = 64;
        for offset in (0..STEP_PAIRS * 4 * BITS).step_by(CACHE_LINE) {
            _mm_prefetch::<_MM_HINT_T1>(self.ahead.wrapping_add(offset).cast());
        }
        self.ahead = self.ahead.wrapping_add(self.ahead_step);
    }
}
