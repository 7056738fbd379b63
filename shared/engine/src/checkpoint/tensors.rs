//! Reads safetensors files a piece at a time.
//!
//! Files are read rather than mapped: a submitter's folder can change under us, and that must give
//! an error, not a bus error.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use safetensors::{Dtype, tensor::Metadata};
use tiltyard_domain::artifact::{INDEX_FILE, is_plain_name};
use tiltyard_kernels::Float;

use super::read_json;
use crate::ModelError;

const SINGLE_FILE: &str = "model.safetensors";
const HEADER_MAX_BYTES: u64 = 100 << 20;
const LENGTH_BYTES: u64 = 8;

/// The files that hold the weights, chosen as transformers chooses them. `exists` tells what the
/// repository has; only the index need be in `folder` yet.
pub fn weight_files(
    folder: &Path,
    exists: impl Fn(&str) -> bool,
) -> Result<Vec<String>, ModelError> {
    if exists(SINGLE_FILE) {
        return Ok(vec![SINGLE_FILE.to_owned()]);
    }
    if !exists(INDEX_FILE) {
        return Err(ModelError::MissingFile(format!(
            "{SINGLE_FILE} or {INDEX_FILE}; only safetensors weights are read"
        )));
    }
    let index = read_json(folder, INDEX_FILE)?;
    let names = index
        .get("weight_map")
        .and_then(|map| map.as_object())
        .into_iter()
        .flat_map(|map| map.values());
    let files: Option<BTreeSet<_>> =
        names.map(|name| name.as_str().filter(|name| is_plain_name(name))).collect();
    let files = files.filter(|files| !files.is_empty()).ok_or_else(|| {
        ModelError::malformed(INDEX_FILE, "its weight_map does not name files beside it")
    })?;
    match files.iter().find(|file| !exists(file)) {
        Some(absent) => Err(ModelError::MissingFile(format!("{absent}, which {INDEX_FILE} names"))),
        None => Ok(files.into_iter().map(str::to_owned).collect()),
    }
}

pub struct Tensors(BTreeMap<String, Tensor>);

pub struct Tensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: usize,
    file: Arc<(File, PathBuf)>,
    offset: u64,
}

impl Tensors {
    /// Reads only the headers, and checks that each file is as long as its header says.
    pub fn open(folder: &Path) -> Result<Self, ModelError> {
        let mut tensors = BTreeMap::new();
        for name in weight_files(folder, |name| folder.join(name).is_file())? {
            let file =
                File::open(folder.join(&name)).map_err(ModelError::opening(folder, &name))?;
            let (header, data_start) = read_header(&file, folder, &name)?;
            let file = Arc::new((file, folder.join(&name)));
            for (name, info) in header.tensors() {
                let (start, end) = info.data_offsets;
                let tensor = Tensor {
                    name: name.clone(),
                    dtype: info.dtype,
                    shape: info.shape.clone(),
                    bytes: end - start,
                    file: Arc::clone(&file),
                    offset: data_start + start as u64,
                };
                if let Some(twin) = tensors.insert(name, tensor) {
                    return Err(ModelError::tensor(&twin.name, "is in more than one file"));
                }
            }
        }
        Ok(Self(tensors))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn find(&self, name: &str) -> Option<&Tensor> {
        self.0.get(name)
    }

    pub fn get(&self, name: &str, shape: &[usize]) -> Result<&Tensor, ModelError> {
        let tensor = self.0.get(name).ok_or_else(|| ModelError::tensor(name, "is missing"))?;
        if tensor.shape != shape {
            let problem =
                format!("has the shape {:?}, but config.json implies {shape:?}", tensor.shape);
            return Err(ModelError::tensor(name, problem));
        }
        Ok(tensor)
    }
}

impl Tensor {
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

    /// Fills `buffer` from the tensor's byte `start` on.
    pub fn read_at(&self, start: usize, buffer: &mut [u8]) -> Result<(), ModelError> {
        assert!(start + buffer.len() <= self.bytes);
        let (file, path) = &*self.file;
        file.read_exact_at(buffer, self.offset + start as u64)
            .map_err(|cause| ModelError::Disk { path: path.clone(), cause })
    }

    pub fn read(&self) -> Result<Vec<u8>, ModelError> {
        let mut bytes = vec![0; self.bytes];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }
}

/// Returns the header, and where the data starts.
fn read_header(file: &File, folder: &Path, name: &str) -> Result<(Metadata, u64), ModelError> {
    let found = file.metadata().map_err(ModelError::opening(folder, name))?.len();
    let require = |needed| {
        if found < needed {
            Err(ModelError::Truncated { file: name.to_owned(), found, needed })
        } else {
            Ok(())
        }
    };
    require(LENGTH_BYTES)?;
    let mut length = [0; LENGTH_BYTES as usize];
    file.read_exact_at(&mut length, 0).map_err(ModelError::opening(folder, name))?;
    if &length == b"version " {
        return Err(ModelError::malformed(
            name,
            "it is a Git LFS pointer; `git lfs pull` fetches the weights",
        ));
    }
    let length = u64::from_le_bytes(length);
    if length > HEADER_MAX_BYTES {
        return Err(ModelError::malformed(name, "it is not in the safetensors format"));
    }
    let data_start = LENGTH_BYTES + length;
    require(data_start)?;
    let mut header = vec![0; length as usize];
    file.read_exact_at(&mut header, LENGTH_BYTES).map_err(ModelError::opening(folder, name))?;
    let header: Metadata =
        serde_json::from_slice(&header).map_err(|error| ModelError::malformed(name, error))?;
    require(data_start.saturating_add(header.data_len() as u64))?;
    Ok((header, data_start))
}
