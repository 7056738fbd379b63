//! The number formats of checkpoints.

use half::{bf16, f16, slice::HalfFloatSliceExt};

/// The discriminants are shared with the CUDA kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Float {
    Bf16 = 0,
    F16 = 1,
    F32 = 2,
}

impl Float {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<f32> {
        let mut values = vec![0.0; bytes.len() / self.bytes()];
        self.decode_into(bytes, &mut values);
        values
    }

    /// Reads little-endian numbers, as many as `values` holds.
    #[inline(always)]
    pub fn decode_into(self, bytes: &[u8], values: &mut [f32]) {
        assert_eq!(bytes.len(), values.len() * self.bytes());
        match self {
            Self::Bf16 => {
                for (value, bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
                    *value = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
                }
            }
            Self::F16 => {
                const BATCH: usize = 128;
                for (values, bytes) in values.chunks_mut(BATCH).zip(bytes.chunks(2 * BATCH)) {
                    let mut halves = [f16::ZERO; BATCH];
                    for (half, bytes) in halves.iter_mut().zip(bytes.as_chunks().0) {
                        *half = f16::from_le_bytes(*bytes);
                    }
                    halves[..values.len()].convert_to_f32_slice(values);
                }
            }
            Self::F32 => {
                for (value, bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
                    *value = f32::from_le_bytes(*bytes);
                }
            }
        }
    }

    /// Writes `value` in this format, and returns what that rounds it to.
    #[inline(always)]
    pub fn encode(self, value: f32, bytes: &mut [u8]) -> f32 {
        match self {
            Self::Bf16 => {
                let rounded = bf16::from_f32(value);
                bytes.copy_from_slice(&rounded.to_le_bytes());
                rounded.to_f32()
            }
            Self::F16 => {
                let rounded = f16::from_f32(value);
                bytes.copy_from_slice(&rounded.to_le_bytes());
                rounded.to_f32()
            }
            Self::F32 => {
                bytes.copy_from_slice(&value.to_le_bytes());
                value
            }
        }
    }

    /// Whether no number is NaN or infinite, which is when its exponent has every bit set.
    pub fn all_finite(self, bytes: &[u8]) -> bool {
        let halves = |exponent: u16| {
            let any = |found, bytes: &[u8; 2]| {
                found | (u16::from_le_bytes(*bytes) & exponent == exponent)
            };
            !bytes.as_chunks().0.iter().fold(false, any)
        };
        match self {
            Self::Bf16 => halves(0x7f80),
            Self::F16 => halves(0x7c00),
            Self::F32 => bytes
                .as_chunks()
                .0
                .iter()
                .fold(true, |all, bytes| all & f32::from_le_bytes(*bytes).is_finite()),
        }
    }
}
