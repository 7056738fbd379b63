//! The kernel for AVX-512 with VNNI, where one instruction multiplies and adds a whole panel.

use std::arch::{asm, x86_64::*};

use super::{
    Inputs, PANEL, Panel,
    avx2::{Weights, word},
};

/// With two sums a row, enough are in flight to cover the latency of two multipliers.
pub(super) const TILE_ROWS: usize = 8;

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub(super) fn tile<const ROWS: usize>(
    panel: &Panel<'_>,
    inputs: &Inputs,
    sums: &mut [[f32; PANEL]],
) {
    let (mut chunks, mut ahead) = (inputs.chunks.as_chunks::<ROWS>().0.iter(), panel.ahead.clone());
    let mut totals = [_mm512_setzero_ps(); ROWS];
    for (scales, weights) in panel.groups() {
        let mut group = [[_mm512_setzero_si512(); 2]; ROWS];
        ahead.step();
        for (weights, rows) in bytemuck::cast_slice::<_, Weights>(weights).iter().zip(&mut chunks) {
            for (line, pairs) in weights.iter().enumerate() {
                ahead.step();
                for (pair, weights) in pairs.iter().enumerate() {
                    let weights = _mm512_cvtepi8_epi16(bytemuck::cast(*weights));
                    for (group, row) in group.iter_mut().zip(rows) {
                        multiply_add(
                            &mut group[pair],
                            weights,
                            _mm512_set1_epi32(word(row, 2 * line + pair)),
                        );
                    }
                }
            }
        }
        // SAFETY: `scales` holds 16 floats.
        let scales = unsafe { _mm512_loadu_ps(scales.as_ptr()) };
        for (total, [even, odd]) in totals.iter_mut().zip(group) {
            *total =
                _mm512_fmadd_ps(_mm512_cvtepi32_ps(_mm512_add_epi32(even, odd)), scales, *total);
        }
    }
    for (sums, total) in sums.iter_mut().zip(totals) {
        // SAFETY: `sums` holds 16 floats.
        unsafe { _mm512_storeu_ps(sums.as_mut_ptr(), total) };
    }
    inputs.scale(sums);
}

/// In assembly, since the compiler splits half of these into a multiply and an add. On Zen 5 that
/// costs a few per cent, and gains nothing even for a single row.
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
