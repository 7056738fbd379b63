//! The kernel in plain Rust: the oracle, and the path for Arm.

use super::{GROUP, Group, OFFSET, PANEL, Panel};

/// Rows that share one unpacking of a group.
pub(super) const TILE_ROWS: usize = 64;

pub(super) fn tile(panel: &Panel<'_>, groups: &[Group], sums: &mut [[f32; PANEL]]) {
    sums.fill([0.0; PANEL]);
    for ((scales, packed), rows) in panel.groups().zip(groups.chunks_exact(sums.len())) {
        let weights = unpack(packed);
        for (row, sums) in rows.iter().zip(sums.iter_mut()) {
            let inputs = row.numbers.map(i16::from);
            for ((sum, scale), weights) in sums.iter_mut().zip(scales).zip(&weights) {
                let products =
                    inputs.iter().zip(weights).map(|(&a, &b)| i32::from(a) * i32::from(b));
                *sum = (products.sum::<i32>() as f32).mul_add(scale * row.scale, *sum);
            }
        }
    }
}

/// Gives each output its weights in a row, because a plain dot product is what compilers vectorize.
fn unpack(packed: &[u8]) -> [[i16; GROUP]; PANEL] {
    let mut weights = [[0; GROUP]; PANEL];
    for (output, weights) in weights.iter_mut().enumerate() {
        for (four, line) in
            weights.as_chunks_mut::<4>().0.iter_mut().zip(packed.chunks_exact(2 * PANEL))
        {
            let bytes = line.as_chunks().0[output % 8];
            *four = bytes.map(|byte: u8| i16::from(byte >> (output / 8 * 4) & 0xf) - OFFSET);
        }
    }
    weights
}
