//! The matrix kernel in plain Rust: the oracle, and the path for Arm.

use super::matrix::{PANEL, Panel};

/// Rows that share one unpacking of a group.
pub(super) const TILE_ROWS: usize = 64;
const STEP: usize = 32;

pub(super) fn tile<const BITS: usize>(panel: &Panel<'_>, rows: &[i16], sums: &mut [[f32; PANEL]]) {
    sums.fill([0.0; PANEL]);
    let mut weights = vec![0; PANEL * panel.group];
    let groups = panel.weights.chunks_exact(panel.group * PANEL * BITS / 8).zip(panel.scales);
    for (index, (packed, scales)) in groups.enumerate() {
        unpack::<BITS>(packed, panel.group, &mut weights);
        for (row, sums) in rows.chunks_exact(panel.inputs()).zip(sums.iter_mut()) {
            let inputs = &row[index * panel.group..][..panel.group];
            for ((sum, scale), weights) in
                sums.iter_mut().zip(scales).zip(weights.chunks_exact(panel.group))
            {
                *sum += dot(inputs, weights) as f32 * scale;
            }
        }
    }
}

/// Gives each output its weights in a row, because a plain dot product is what compilers vectorize.
fn unpack<const BITS: usize>(packed: &[u8], group: usize, weights: &mut [i16]) {
    for (output, weights) in weights.chunks_exact_mut(group).enumerate() {
        for (pair, line) in
            weights.as_chunks_mut::<2>().0.iter_mut().zip(packed.chunks_exact(PANEL * BITS / 4))
        {
            *pair = [0, 1].map(|input| match (BITS, output) {
                (8, _) => i16::from(line[2 * output + input] as i8),
                (_, 0..8) => i16::from((line[2 * output + input] << 4) as i8 >> 4),
                _ => i16::from(line[2 * (output - 8) + input] as i8 >> 4),
            });
        }
    }
}

fn dot(a: &[i16], b: &[i16]) -> i32 {
    let step = |(a, b): (&[i16; STEP], &[i16; STEP])| {
        a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>()
    };
    a.as_chunks().0.iter().zip(b.as_chunks().0).map(step).sum()
}
