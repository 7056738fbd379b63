//! The numbers that one tensor of an artifact is made from.

use safetensors::Dtype;
use tiltyard_kernels::Float;

use super::{Tensor, tensor::Place};
use crate::ModelError;

/// A tensor of a checkpoint, or one layer of a stack. Doubles read as singles.
pub struct Source<'a, P = Place> {
    pub tensor: &'a Tensor<P>,
    pub dtype: Dtype,
    pub float: Float,
    pub shape: Vec<usize>,
    pub bytes: usize,
    /// How many layers of the stack come before it.
    pub place: usize,
}

impl<'a, P> Source<'a, P> {
    pub(super) fn new(
        tensor: &'a Tensor<P>,
        shape: &[usize],
        place: usize,
    ) -> Result<Self, ModelError> {
        let (dtype, float) = match tensor.dtype {
            Dtype::F64 => (Dtype::F32, Float::F32),
            dtype => (dtype, tensor.float()?),
        };
        let bytes = shape.iter().product::<usize>() * float.bytes();
        Ok(Self { tensor, dtype, float, shape: shape.to_vec(), bytes, place })
    }
}

// By hand, since the tensor is only borrowed and need not be `Clone` itself.
impl<P> Clone for Source<'_, P> {
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), ..*self }
    }
}

impl Source<'_> {
    /// Fills `buffer` with whole numbers, from the source's byte `start` on.
    pub fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<(), ModelError> {
        assert!(start + buffer.len() <= self.bytes);
        let start = self.place * self.bytes + start;
        if self.tensor.dtype != Dtype::F64 {
            return self.tensor.read_at(start, buffer);
        }
        let mut doubles = vec![0; 2 * buffer.len()];
        self.tensor.read_at(2 * start, &mut doubles)?;
        for (single, double) in buffer.as_chunks_mut().0.iter_mut().zip(doubles.as_chunks().0) {
            *single = (f64::from_le_bytes(*double) as f32).to_le_bytes();
        }
        Ok(())
    }
}
