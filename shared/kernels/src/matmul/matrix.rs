//! Weights in the order in which the kernels read them.

use rayon::prelude::*;

use crate::quantize::{Bits, Layout};

/// The outputs that are computed together: two AVX2 registers of sums, or one AVX-512 register.
pub(super) const PANEL: usize = 16;

/// The longest run of inputs whose products surely fit a 32-bit sum is 511.
const GROUP_MAX: usize = 128;
/// A scale that covers a whole row is repeated for groups of this size.
const GROUP_FALLBACK: usize = 32;

/// A linear layer's quantized weights.
///
/// A panel holds 16 outputs. Within it, for each pair of inputs, come the two signed weights of
/// every output in turn. At four bits, output `n + 8` is in the high nibbles of output `n`'s bytes.
pub struct Matrix {
    bits: Bits,
    outputs: usize,
    inputs: usize,
    group: usize,
    weights: Vec<u8>,
    /// By panel, then group.
    scales: Vec<[f32; PANEL]>,
}

impl Matrix {
    /// Rearranges rows of `inputs` weights from the artifact format. `scales` has one for each group.
    pub fn from_packed(layout: Layout, inputs: usize, packed: &[u8], scales: &[f32]) -> Self {
        let stored_groups = inputs / layout.group;
        let row_bytes = stored_groups * layout.packed_bytes();
        let outputs = packed.len() / row_bytes;
        assert!(inputs.is_multiple_of(layout.group) && packed.len() == outputs * row_bytes);
        assert_eq!(scales.len(), outputs * stored_groups);
        let fits = layout.group <= GROUP_MAX && layout.group.is_multiple_of(GROUP_FALLBACK);
        assert!(fits || stored_groups == 1, "groups of {} are not supported", layout.group);

        let group = if fits { layout.group } else { GROUP_FALLBACK };
        let (panels, groups) = (outputs.div_ceil(PANEL), inputs.div_ceil(group));
        let panel_bytes = groups * group * PANEL * layout.bits as usize / 8;
        let mut weights = vec![0; panels * panel_bytes];
        weights.par_chunks_mut(panel_bytes).zip(packed.par_chunks(PANEL * row_bytes)).for_each(
            |(panel, rows)| {
                for (output, row) in rows.chunks(row_bytes).enumerate() {
                    interleave(layout.bits, row, output, panel);
                }
            },
        );
        let scale_of = |output: usize, group: usize| {
            scales
                .get(output * stored_groups + group.min(stored_groups - 1))
                .copied()
                .unwrap_or(0.0)
        };
        let scales = (0..panels * groups)
            .map(|at| {
                std::array::from_fn(|output| scale_of(at / groups * PANEL + output, at % groups))
            })
            .collect();
        Self { bits: layout.bits, outputs, inputs, group, weights, scales }
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// Whatever weights lie in the padding meet activations of zero.
    pub(super) fn padded_inputs(&self) -> usize {
        self.inputs.next_multiple_of(self.group)
    }

    pub(super) fn panel(&self, index: usize) -> Panel<'_> {
        let groups = self.padded_inputs() / self.group;
        let bytes = self.padded_inputs() * PANEL * self.bits as usize / 8;
        Panel {
            bits: self.bits,
            group: self.group,
            weights: &self.weights[index * bytes..][..bytes],
            scales: &self.scales[index * groups..][..groups],
            ahead: 0..0,
        }
    }
}

/// Stored weights are offset by half their range; flipping the top bit makes them signed.
fn interleave(bits: Bits, row: &[u8], output: usize, panel: &mut [u8]) {
    match bits {
        Bits::Eight => {
            for (line, pair) in
                panel.as_chunks_mut::<{ 2 * PANEL }>().0.iter_mut().zip(row.as_chunks().0)
            {
                line.as_chunks_mut().0[output] = (u16::from_ne_bytes(*pair) ^ 0x8080).to_ne_bytes();
            }
        }
        Bits::Four => {
            let (at, shift) = (output % 8 * 2, output / 8 * 4);
            for (line, pair) in panel.as_chunks_mut::<PANEL>().0.iter_mut().zip(row) {
                line[at] |= ((pair ^ 0x88) & 0xf) << shift;
                line[at + 1] |= ((pair ^ 0x88) >> 4) << shift;
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct Panel<'a> {
    pub(super) bits: Bits,
    /// Inputs for each scale: a multiple of 32.
    pub(super) group: usize,
    pub(super) weights: &'a [u8],
    pub(super) scales: &'a [[f32; PANEL]],
    /// The bytes to prefetch while working, counted from the start of `weights`.
    pub(super) ahead: std::ops::Range<usize>,
}

impl Panel<'_> {
    pub(super) fn inputs(&self) -> usize {
        self.group * self.scales.len()
    }

    /// Gives each tile its share of the next panel to prefetch.
    pub(super) fn fetching_ahead(&self, tile: usize, tiles: usize) -> Self {
        let bytes = self.weights.len();
        Self {
            ahead: bytes + bytes * tile / tiles..bytes + bytes * (tile + 1) / tiles,
            ..self.clone()
        }
    }
}
