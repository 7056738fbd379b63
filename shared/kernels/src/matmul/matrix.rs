//! Weights in the order in which the kernels read them.

use rayon::prelude::*;

use super::int4;
use crate::{
    lanes::Line,
    prefetch::{CACHE_LINE, Prefetcher},
    quantize::{Bits, Layout},
};

/// The outputs that are computed together: two AVX2 registers of sums, or one AVX-512 register.
pub(super) const PANEL: usize = 16;

/// The longest run of inputs whose products surely fit a 32-bit sum is 511.
const GROUP_MAX: usize = 128;
/// A scale that covers more is repeated for groups of this size.
const GROUP_FALLBACK: usize = 32;

/// A linear layer's quantized weights.
///
/// A panel holds 16 outputs, and for each of its groups their scales and then their weights.
///
/// - At eight bits, each pair of inputs has the two signed weights of every output in turn.
/// - At four bits, every four inputs have a byte each for outputs 0 to 7 in turn, with those of
///   outputs 8 to 15 in the high nibbles. These weights keep the offset that they are stored with.
pub struct Matrix {
    bits: Bits,
    outputs: usize,
    inputs: usize,
    group: usize,
    lines: Vec<Line>,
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

        let bits = layout.bits;
        let group = match bits {
            Bits::Eight if fits => layout.group,
            Bits::Eight => GROUP_FALLBACK,
            Bits::Four => int4::GROUP,
        };
        let group_lines = lines_of_group(bits, group);
        let panel_lines = inputs.div_ceil(group) * group_lines;
        let mut lines = vec![Line::default(); outputs.div_ceil(PANEL) * panel_lines];
        let rows = (packed.par_chunks(PANEL * row_bytes), scales.par_chunks(PANEL * stored_groups));
        lines.par_chunks_mut(panel_lines).zip(rows).for_each(|(panel, (rows, scales))| {
            for (index, lines) in panel.chunks_exact_mut(group_lines).enumerate() {
                let (first, stored_group) =
                    (index * group * bits as usize / 8, index * group / layout.group);
                for (output, row) in rows.chunks_exact(row_bytes).enumerate() {
                    lines[0].0[output] = scales[output * stored_groups + stored_group];
                    interleave(
                        bits,
                        &row[first..],
                        output,
                        bytemuck::cast_slice_mut(&mut lines[1..]),
                    );
                }
            }
        });
        Self { bits, outputs, inputs, group, lines }
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub(super) fn bits(&self) -> Bits {
        self.bits
    }

    /// Whatever weights lie in the padding meet activations of zero.
    pub(super) fn padded_inputs(&self) -> usize {
        self.inputs.next_multiple_of(self.group)
    }

    /// It is to be read by so many tiles, each of which prefetches its share of the next panel.
    pub(super) fn panel(&self, index: usize, tiles: usize) -> Panel<'_> {
        let (group, group_lines) = (self.group, lines_of_group(self.bits, self.group));
        let len = self.inputs.div_ceil(group) * group_lines;
        let lines = &self.lines[index * len..][..len];
        let ahead = Prefetcher::new(lines.as_ptr_range().end.cast(), CACHE_LINE.div_ceil(tiles));
        Panel { group, group_lines, lines, ahead }
    }
}

/// With that of its scales.
fn lines_of_group(bits: Bits, group: usize) -> usize {
    1 + group * PANEL * bits as usize / 8 / CACHE_LINE
}

/// Puts as much of the start of `row` into a group as that has room for.
fn interleave(bits: Bits, row: &[u8], output: usize, group: &mut [[u8; 2 * PANEL]]) {
    let steps = group.iter_mut().zip(row.as_chunks::<2>().0);
    match bits {
        // Stored weights are offset by half their range; flipping the top bit makes them signed.
        Bits::Eight => {
            steps.for_each(|(step, pair)| step.as_chunks_mut().0[output] = pair.map(|it| it ^ 0x80))
        }
        Bits::Four => steps.for_each(|(step, &[first, second])| {
            let nibbles = u32::from_ne_bytes([first & 0xf, first >> 4, second & 0xf, second >> 4]);
            let bytes = &mut step.as_chunks_mut().0[output % 8];
            *bytes = (u32::from_ne_bytes(*bytes) | nibbles << (output / 8 * 4)).to_ne_bytes();
        }),
    }
}

pub(super) struct Panel<'a> {
    /// Inputs for each scale: a multiple of 32.
    pub(super) group: usize,
    group_lines: usize,
    lines: &'a [Line],
    /// A kernel has its copy take a step for each of the panel's lines.
    pub(super) ahead: Prefetcher,
}

impl<'a> Panel<'a> {
    /// The scales and the weights of each.
    #[inline(always)]
    pub(super) fn groups(&self) -> impl Iterator<Item = (&'a [f32; PANEL], &'a [u8])> + use<'a> {
        let groups = self.lines.chunks_exact(self.group_lines);
        groups.map(|lines| (&lines[0].0, bytemuck::cast_slice(&lines[1..])))
    }

    /// Leaves the next tile the share that follows this one's.
    pub(super) fn fetch_further(&mut self) {
        self.ahead.skip(self.lines.len());
    }
}
