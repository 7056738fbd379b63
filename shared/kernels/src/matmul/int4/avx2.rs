//! The kernel for AVX2.

use std::{
    arch::{asm, x86_64::*},
    hint::black_box,
};

use super::{GROUP, Group, PANEL, Panel};

/// Twelve sums, two vectors of weights, one input and one product fill the 16 registers.
pub(super) const TILE_ROWS: usize = 6;

/// The weights of four inputs.
type Step = [u8; 2 * PANEL];

#[target_feature(enable = "avx2,fma")]
pub(super) fn tile<const ROWS: usize>(
    panel: &Panel<'_>,
    groups: &[[Group; ROWS]],
    sums: &mut [[f32; PANEL]],
) {
    let mut ahead = panel.ahead.clone();
    // Opaque, so that these stay in memory and leave the registers to the integer sums.
    let sums = &mut black_box(sums)[..ROWS];
    sums.fill([0.0; PANEL]);
    for ((scales, weights), rows) in panel.groups().zip(groups) {
        let mut group = [[_mm256_setzero_si256(); 2]; ROWS];
        for (group, row) in group.iter_mut().zip(rows) {
            *group = [_mm256_set1_epi32(bytemuck::cast(row.corrections)); 2];
        }
        ahead.step();
        for (line, steps) in
            bytemuck::from_bytes::<[[Step; 2]; GROUP / 8]>(weights).iter().enumerate()
        {
            ahead.step();
            for (step, weights) in steps.iter().enumerate() {
                let weights = unpack(weights);
                for (group, row) in group.iter_mut().zip(rows) {
                    let inputs: [i8; 4] = row.numbers.as_chunks().0[2 * line + step];
                    multiply_add(group, weights, _mm256_set1_epi32(bytemuck::cast(inputs)));
                }
            }
        }
        let scales: [__m256; 2] = bytemuck::cast(*scales);
        for ((sums, group), row) in sums.iter_mut().zip(group).zip(rows) {
            let (mut totals, input_scale): ([__m256; 2], _) =
                (bytemuck::cast(*sums), _mm256_set1_ps(row.scale));
            for ((total, group), scales) in totals.iter_mut().zip(group).zip(scales) {
                let products = _mm256_cvtepi32_ps(_mm256_madd_epi16(group, _mm256_set1_epi16(1)));
                *total = _mm256_fmadd_ps(products, _mm256_mul_ps(scales, input_scale), *total);
            }
            *sums = bytemuck::cast(totals);
        }
    }
}

/// The weights of four inputs as bytes: outputs 0 to 7, then 8 to 15. In assembly, so that the mask
/// stays in memory, since no register is left for it.
#[inline]
#[target_feature(enable = "avx2")]
fn unpack(weights: &Step) -> [__m256i; 2] {
    const MASK: &__m256i = &bytemuck::must_cast([0xf_u8; 32]);
    let mut low: __m256i = bytemuck::cast(*weights);
    let high;
    // SAFETY: these are AVX2 instructions, and they read only the mask and the declared registers.
    unsafe {
        asm!(
            "vpsrlw {high}, {low}, 4",
            "vpand {low}, {low}, [{mask}]",
            "vpand {high}, {high}, [{mask}]",
            low = inout(ymm_reg) low,
            high = out(ymm_reg) high,
            mask = in(reg) MASK,
            options(nostack, preserves_flags),
        );
    }
    [low, high]
}

/// In assembly, so that each product is added at once. With every register taken, any reordering
/// by the compiler would spill sums to the stack.
#[inline]
#[target_feature(enable = "avx2")]
fn multiply_add([low_sum, high_sum]: &mut [__m256i; 2], [low, high]: [__m256i; 2], input: __m256i) {
    // SAFETY: these are AVX2 instructions, and they touch only the registers that are declared.
    unsafe {
        asm!(
            "vpmaddubsw {product}, {low}, {input}",
            "vpmaddubsw {input}, {high}, {input}",
            "vpaddw {low_sum}, {low_sum}, {product}",
            "vpaddw {high_sum}, {high_sum}, {input}",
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
