//! The kernel for AVX2.

use std::{
    arch::{asm, x86_64::*},
    hint::black_box,
};

use super::{CHUNK, Chunk, Inputs, PANEL, Panel};

/// Twelve sums, two vectors of weights, one input and one product fill the 16 registers.
pub(super) const TILE_ROWS: usize = 6;

/// The weights of a chunk of inputs: by cache line, then by pair of inputs.
pub(super) type Weights = [[[u8; 2 * PANEL]; 2]; CHUNK / 4];

#[target_feature(enable = "avx2,fma")]
pub(super) fn tile<const ROWS: usize>(
    panel: &Panel<'_>,
    inputs: &Inputs,
    sums: &mut [[f32; PANEL]],
) {
    let (mut chunks, mut ahead) = (inputs.chunks.as_chunks::<ROWS>().0.iter(), panel.ahead.clone());
    // Opaque, so that these stay in memory and leave the registers to the integer sums.
    let sums = &mut black_box(sums)[..ROWS];
    sums.fill([0.0; PANEL]);
    for (scales, weights) in panel.groups() {
        let mut group = [[_mm256_setzero_si256(); 2]; ROWS];
        ahead.step();
        for (weights, rows) in bytemuck::cast_slice::<_, Weights>(weights).iter().zip(&mut chunks) {
            for (line, pairs) in weights.iter().enumerate() {
                ahead.step();
                for (pair, weights) in pairs.iter().enumerate() {
                    let [low, high] = bytemuck::cast(*weights);
                    let weights = [_mm256_cvtepi8_epi16(low), _mm256_cvtepi8_epi16(high)];
                    for (group, row) in group.iter_mut().zip(rows) {
                        multiply_add(group, weights, _mm256_set1_epi32(word(row, 2 * line + pair)));
                    }
                }
            }
        }
        let scales: [__m256; 2] = bytemuck::cast(*scales);
        for (sums, group) in sums.iter_mut().zip(group) {
            let mut totals: [__m256; 2] = bytemuck::cast(*sums);
            for ((total, group), scales) in totals.iter_mut().zip(group).zip(scales) {
                *total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(group), scales, *total);
            }
            *sums = bytemuck::cast(totals);
        }
    }
    inputs.scale(sums);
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

/// A pair of inputs.
#[inline(always)]
pub(super) fn word(chunk: &Chunk, pair: usize) -> i32 {
    bytemuck::cast(chunk.as_chunks::<2>().0[pair])
}
