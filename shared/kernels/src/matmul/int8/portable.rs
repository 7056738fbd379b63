//! The kernel in plain Rust: the oracle, and the path for Arm.

use super::{CHUNK, Chunk, Inputs, PANEL, Panel};

/// Rows that share one unpacking of a group.
pub(super) const TILE_ROWS: usize = 64;

pub(super) fn tile(panel: &Panel<'_>, inputs: &Inputs, sums: &mut [[f32; PANEL]]) {
    sums.fill([0.0; PANEL]);
    let (rows, mut weights) = (sums.len(), vec![0; PANEL * panel.group]);
    for ((scales, packed), chunks) in
        panel.groups().zip(inputs.chunks.chunks_exact(panel.group / CHUNK * rows))
    {
        unpack(packed, panel.group, &mut weights);
        for (row, sums) in sums.iter_mut().enumerate() {
            let outputs = sums.iter_mut().zip(scales).zip(weights.chunks_exact(panel.group));
            for ((sum, scale), weights) in outputs {
                let pairs = chunks[row..].iter().step_by(rows).zip(weights.as_chunks().0);
                *sum = (pairs.map(dot).sum::<i32>() as f32).mul_add(*scale, *sum);
            }
        }
    }
    inputs.scale(sums);
}

/// Gives each output its weights in a row, because a plain dot product is what compilers vectorize.
fn unpack(packed: &[u8], group: usize, weights: &mut [i16]) {
    for (output, weights) in weights.chunks_exact_mut(group).enumerate() {
        for (pair, line) in weights.as_chunks_mut().0.iter_mut().zip(packed.chunks_exact(2 * PANEL))
        {
            *pair = [0, 1].map(|input| i16::from(line[2 * output + input] as i8));
        }
    }
}

fn dot((a, b): (&Chunk, &Chunk)) -> i32 {
    a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum()
}
