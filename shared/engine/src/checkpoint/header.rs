//! What a weight file says that it holds, which can be learnt without reading its weights.

use std::{
    io::{self, Read, Seek},
    path::Path,
};

use safetensors::{Dtype, tensor::Metadata};
use serde_json::json;

use super::{Format, Json, Tensor, pickle, tensor::HEADER_MAX_BYTES};
use crate::ModelError;

const LENGTH_BYTES: u64 = 8;
const LFS_POINTER: [u8; 8] = *b"version ";

/// The start of a safetensors file, after which its tensors follow in this order.
pub fn safetensors_header<'a>(
    tensors: impl IntoIterator<Item = (&'a str, Dtype, &'a [usize])>,
) -> Vec<u8> {
    let mut header = Json::from_iter([("__metadata__".to_owned(), json!({"format": "pt"}))]);
    let mut start = 0;
    for (name, dtype, shape) in tensors {
        let end = start + shape.iter().product::<usize>() * dtype.bitsize() / 8;
        let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]});
        header.insert(name.to_owned(), entry);
        start = end;
    }
    let mut text = json!(header).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    [&(text.len() as u64).to_le_bytes()[..], &text].concat()
}

pub struct Header(pub(super) Vec<Tensor<()>>);

impl Header {
    /// Also checks that the file, which has `size` bytes, is as long as it says.
    pub fn read(
        format: Format,
        name: &str,
        size: u64,
        mut file: impl Read + Seek,
    ) -> Result<Self, ModelError> {
        Ok(Self(match format {
            Format::Safetensors => {
                let tensors = safetensors(name, size, file)?;
                tensors.into_iter().map(|tensor| tensor.placed(drop)).collect()
            }
            Format::Pickle => {
                opening(name, size, &mut file)?;
                pickle::describe(name, file)?
            }
        }))
    }
}

/// Each tensor with its offset in the file.
pub(super) fn safetensors(
    name: &str,
    size: u64,
    mut file: impl Read,
) -> Result<Vec<Tensor<u64>>, ModelError> {
    let length = u64::from_le_bytes(opening(name, size, &mut file)?);
    if length > u32::MAX.into() {
        return Err(ModelError::malformed(name, "it is not in the safetensors format"));
    }
    if length > HEADER_MAX_BYTES {
        let what = format!("{name} has a header of {length} bytes");
        return Err(ModelError::PastLimit { what, limit: HEADER_MAX_BYTES });
    }
    let data_start = LENGTH_BYTES + length;
    require(name, size, data_start)?;
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header).map_err(unreadable(name))?;
    let header: Metadata =
        serde_json::from_slice(&header).map_err(|error| ModelError::malformed(name, error))?;
    require(name, size, data_start.saturating_add(header.data_len() as u64))?;
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let (start, end) = info.data_offsets;
        let (shape, place) = (info.shape.clone(), data_start + start as u64);
        Tensor { name, dtype: info.dtype, shape, bytes: end - start, place }
    });
    Ok(tensors.collect())
}

fn opening(name: &str, size: u64, file: &mut impl Read) -> Result<[u8; 8], ModelError> {
    require(name, size, LENGTH_BYTES)?;
    let mut opening = [0; LENGTH_BYTES as usize];
    file.read_exact(&mut opening).map_err(unreadable(name))?;
    if opening == LFS_POINTER {
        let detail = "it is a Git LFS pointer; `git lfs pull` fetches the weights";
        return Err(ModelError::malformed(name, detail));
    }
    Ok(opening)
}

fn require(name: &str, found: u64, needed: u64) -> Result<(), ModelError> {
    if found < needed {
        Err(ModelError::Truncated { file: name.to_owned(), found, needed })
    } else {
        Ok(())
    }
}

fn unreadable(name: &str) -> impl FnOnce(io::Error) -> ModelError {
    ModelError::opening(Path::new(""), name)
}
