//! One tensor of a weight file, and the limits on such files.

use std::{fs::File, os::unix::fs::FileExt, path::PathBuf, sync::Arc};

use safetensors::Dtype;
use tiltyard_kernels::Float;

use crate::ModelError;

/// The most experts that a model may have are 589,824 tensors once they are packed.
pub(super) const TENSORS_MAX: usize = 600_000;
/// Qwen3-235B, packed into a single file, would need a quarter of this.
pub(super) const HEADER_MAX_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct Tensor<P = Place> {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: usize,
    pub(super) place: P,
}

/// Where a tensor's numbers are.
#[derive(Clone)]
pub enum Place {
    File { file: Arc<(File, PathBuf)>, offset: u64 },
    Computed(Arc<dyn Computed>),
}

/// Bytes that are worked out as they are read, such as those of a base with an adapter in it.
pub trait Computed: Send + Sync {
    fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<(), ModelError>;
}

impl<P> Tensor<P> {
    pub fn float(&self) -> Result<Float, ModelError> {
        match self.dtype {
            Dtype::BF16 => Ok(Float::Bf16),
            Dtype::F16 => Ok(Float::F16),
            Dtype::F32 => Ok(Float::F32),
            other => Err(ModelError::tensor(
                &self.name,
                format!("is of type {other}, not BF16, F16 or F32"),
            )),
        }
    }

    pub(super) fn placed<Q>(self, place: impl FnOnce(P) -> Q) -> Tensor<Q> {
        let Self { name, dtype, shape, bytes, .. } = self;
        Tensor { name, dtype, shape, bytes, place: place(self.place) }
    }
}

impl Tensor {
    /// Fills `buffer` from the tensor's byte `start` on.
    pub fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<(), ModelError> {
        assert!(start + buffer.len() <= self.bytes);
        match &self.place {
            Place::File { file, offset } => (file.0.read_exact_at(buffer, offset + start as u64))
                .map_err(|cause| ModelError::Disk { path: file.1.clone(), cause }),
            Place::Computed(computed) => computed.read_at(start, buffer),
        }
    }

    pub fn read(&self) -> Result<Vec<u8>, ModelError> {
        let mut bytes = vec![0; self.bytes];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }
}
