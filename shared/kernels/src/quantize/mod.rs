//! Rounds weights to the `pack-quantized` format of compressed-tensors.
//!
//! Groups are independent, so a tensor can be streamed in pieces of any number of groups. Every
//! device performs the same IEEE operations in the same order, and gives the same bytes.

mod cpu;
#[allow(unsafe_code)]
mod cuda;
#[cfg(test)]
mod tests;

pub use self::cuda::{Cuda, CudaError};
use crate::Float;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bits {
    Eight = 8,
    Four = 4,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub bits: Bits,
    /// Consecutive weights that share a scale: 32, 64, 128, or a whole row.
    pub group: usize,
}

impl Layout {
    /// Of one group, which is padded to whole 32-bit words.
    pub fn packed_bytes(self) -> usize {
        (self.group * self.bits as usize).div_ceil(32) * 4
    }
}

/// Some groups after rounding. It can be used again, to spare the allocations.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Quantized {
    /// Each weight plus half its range, the first in the lowest bits.
    pub packed: Vec<u8>,
    /// One for each group, in the number format of the source.
    pub scales: Vec<u8>,
    /// For each group, the sum of its squared errors and the sum of its squared weights.
    /// They are not finite if one of its weights was not.
    pub squares: Vec<[f32; 2]>,
}

impl Quantized {
    fn resize_for(&mut self, layout: Layout, float: Float, source: &[u8]) {
        let group_bytes = layout.group * float.bytes();
        assert!(source.len().is_multiple_of(group_bytes));
        let groups = source.len() / group_bytes;
        self.packed.resize(groups * layout.packed_bytes(), 0);
        self.scales.resize(groups * float.bytes(), 0);
        self.squares.resize(groups, [0.0; 2]);
    }
}
