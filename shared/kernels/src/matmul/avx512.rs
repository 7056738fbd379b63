//! The matrix kernel for AVX-512 with VNNI, where one instruction multiplies and adds a whole panel.

use std::arch::{asm, x86_64::*};

use super::{
    avx2::{Cursor, STEP_PAIRS, widen},
    matrix::{PANEL, Panel},
};

/// With two sums a row, enough are in flight to cover the latency of two multipliers.
pub(super) const TILE_ROWS: usize = 8;

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub(super) fn tile<const BITS: usize, const ROWS: usize>(
    panel: &Panel<'_>,
    rows: &[i16],
    sums: &mut [[f32; PANEL]],
) {
    let mut cursor = Cursor::new::<BITS, ROWS>(panel, rows);
    let mut totals = [_mm512_setzero_ps(); ROWS];
    for scales in panel.scales {
        let mut group = [[_mm512_setzero_si512(); 2]; ROWS];
        for _ in 0..panel.group / 2 / STEP_PAIRS {
            cursor.prefetch::<BITS>();
            for pair in 0..STEP_PAIRS {
                // SAFETY: these loops visit each of the panel's pairs once, and no more.
                unsafe {
                    let weights = widen_whole::<BITS>(cursor.weights);
                    for (row, group) in group.iter_mut().enumerate() {
                        let inputs = _mm512_set1_epi32(cursor.inputs(row));
                        multiply_add(&mut group[pair % 2], weights, inputs);
                    }
                    cursor.advance::<BITS>();
                }
            }
        }
        // SAFETY: `scales` holds 16 floats.
        let scales = unsafe { _mm512_loadu_ps(scales.as_ptr()) };
        for (total, [even, odd]) in totals.iter_mut().zip(group) {
            *total = _mm512_add_ps(
                *total,
                _mm512_mul_ps(_mm512_cvtepi32_ps(_mm512_add_epi32(even, odd)), scales),
            );
        }
    }
    for (sums, total) in sums.iter_mut().zip(totals) {
        // SAFETY: `sums` holds 16 floats.
        unsafe { _mm512_storeu_ps(sums.as_mut_ptr(), total) };
    }
}

/// In assembly, since the compiler splits half of these into a multiply and an add. On Zen 5 that
/// costs a few per cent at int8 and a tenth at int4, and gains nothing even for a single row.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn multiply_add(sum: &mut __m512i, weights: __m512i, inputs: __m512i) {
    // SAFETY: this is a VNNI instruction, and it touches only the registers that are declared.
    unsafe {
        asm!(
            "vpdpwssd {sum}, {weights}, {inputs}",
            sum = inout(zmm_reg) *sum,
            weights = in(zmm_reg) weights,
            inputs = in(zmm_reg) inputs,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
}

/// # Safety
/// `line` must point to `4 * BITS` readable bytes.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
unsafe fn widen_whole<const BITS: usize>(line: *const u8) -> __m512i {
    if BITS == 8 {
        // SAFETY: the caller vouches for 32 bytes.
        _mm512_cvtepi8_epi16(unsafe { _mm256_loadu_si256(line.cast()) })
    } else {
        // SAFETY: `widen` asks what the caller vouches for.
        let [low, high] = unsafe { widen::<BITS>(line) };
        _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
    }
}
