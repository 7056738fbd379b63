//! A model's files, both as they are submitted and as they are stored.

mod packing;
mod tensors;
mod weights;

use std::{fs, path::Path};

use serde_json::{Map, Value};

pub(crate) use self::weights::{Table, Weights};
pub use self::{
    packing::Packing,
    tensors::{Tensor, Tensors, weight_files},
};
use crate::ModelError;

pub const CONFIG_FILE: &str = "config.json";
pub const GENERATION_CONFIG_FILE: &str = "generation_config.json";
pub const TOKENIZER_FILE: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG_FILE: &str = "tokenizer_config.json";

pub type Json = Map<String, Value>;

/// Every file but the weights is read whole. The largest tokenizers have a third of this.
pub const SMALL_FILE_MAX_BYTES: u64 = 100 << 20;

pub fn read_small(folder: &Path, file: &str) -> Result<Vec<u8>, ModelError> {
    let metadata = fs::metadata(folder.join(file)).map_err(ModelError::opening(folder, file))?;
    if !metadata.is_file() {
        return Err(ModelError::MissingFile(file.to_owned()));
    }
    if metadata.len() > SMALL_FILE_MAX_BYTES {
        return Err(ModelError::Oversized(file.to_owned()));
    }
    fs::read(folder.join(file)).map_err(ModelError::opening(folder, file))
}

pub fn read_json(folder: &Path, file: &str) -> Result<Json, ModelError> {
    let bytes = read_small(folder, file)?;
    serde_json::from_slice(&bytes).map_err(|error| ModelError::malformed(file, error))
}

/// A file that is absent reads as one that says nothing.
pub(crate) fn read_optional_json(folder: &Path, file: &str) -> Result<Json, ModelError> {
    match read_json(folder, file) {
        Err(ModelError::MissingFile(_)) => Ok(Json::new()),
        result => result,
    }
}
