//! `pytorch_model.bin`, read as data.
//!
//! `anamnesis` interprets the pickle without calling anything, and refuses every name in it but those
//! that describe tensors. It also resolves shared storages, views and strides.

use std::{
    io::{self, Read, Seek, Write},
    path::Path,
    sync::Arc,
};

use anamnesis::{AnamnesisError, ParseLimits};
use tempfile::NamedTempFile;
use tiltyard_domain::text::excerpt;

use super::{
    Tensor, open_file,
    tensor::{Place, TENSORS_MAX},
};
use crate::ModelError;

const PICKLE_MAX_BYTES: u64 = 8 << 20;
/// What the values of a pickle may take up while it is interpreted.
const VALUES_MAX_BYTES: u64 = 256 << 20;
/// Tensors that are not stored row by row are rearranged in memory, all of a file's at once.
const REARRANGED_MAX_BYTES: u64 = 2 << 30;

fn limits(one: u64, all: u64) -> ParseLimits {
    let limits = ParseLimits::unbounded().with_max_item_count(TENSORS_MAX as u64);
    limits.with_max_single_alloc(one).with_max_total_bytes(all)
}

pub(super) fn describe(name: &str, file: impl Read + Seek) -> Result<Vec<Tensor<()>>, ModelError> {
    let limits = limits(PICKLE_MAX_BYTES, VALUES_MAX_BYTES);
    let contents = anamnesis::parse_pth_front_matter_from_reader_with_limits(file, &limits);
    let tensors = contents.map_err(refusal(name))?.tensors.into_iter().map(|tensor| {
        let dtype = tensor.dtype.to_safetensors_dtype().map_err(refusal(name))?;
        Ok(Tensor {
            name: tensor.name,
            dtype,
            shape: tensor.shape,
            bytes: tensor.byte_len,
            place: (),
        })
    });
    tensors.collect()
}

/// Writes the wanted tensors, row by row, to a nameless file in `scratch`.
pub(super) fn unpack(
    folder: &Path,
    name: &str,
    scratch: &Path,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<Tensor>, ModelError> {
    let disk = |cause| ModelError::Disk { path: scratch.to_owned(), cause };
    // `anamnesis` maps the file, and a mapped file that its owner shortens is a bus error.
    let (original, size) = open_file(folder, name)?;
    let mut copy = NamedTempFile::new_in(scratch).map_err(disk)?;
    io::copy(&mut original.take(size), copy.as_file_mut()).map_err(disk)?;
    let limits = limits(REARRANGED_MAX_BYTES, REARRANGED_MAX_BYTES);
    let archive = anamnesis::parse_pth_with_limits(copy.path(), &limits).map_err(refusal(name))?;
    // The mapping keeps it for as long as it is needed, and a crash now leaves nothing behind.
    drop(copy);

    let file = Arc::new((tempfile::tempfile_in(scratch).map_err(disk)?, scratch.to_owned()));
    let (mut unpacked, mut offset) = (Vec::new(), 0);
    for tensor in archive.tensors().map_err(refusal(name))? {
        if is_wanted(&tensor.name) {
            (&file.0).write_all(&tensor.data).map_err(disk)?;
            unpacked.push(Tensor {
                dtype: tensor.dtype.to_safetensors_dtype().map_err(refusal(name))?,
                bytes: tensor.data.len(),
                place: Place::File { file: Arc::clone(&file), offset },
                name: tensor.name,
                shape: tensor.shape,
            });
            offset += tensor.data.len() as u64;
        }
    }
    Ok(unpacked)
}

fn refusal(name: &str) -> impl FnOnce(AnamnesisError) -> ModelError {
    move |error| match error {
        AnamnesisError::Io(cause) if cause.raw_os_error().is_some() => {
            ModelError::Disk { path: name.into(), cause }
        }
        error => ModelError::Pickle { file: name.to_owned(), detail: excerpt(&error.to_string()) },
    }
}
