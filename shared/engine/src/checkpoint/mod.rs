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

pub fn read_json(folder: &Path, file: &str) -> Result<Json, ModelError> {
    let bytes = fs::read(folder.join(file)).map_err(ModelError::opening(folder, file))?;
    serde_json::from_slice(&bytes).map_err(|error| ModelError::malformed(file, error))
}

/// A file that is absent reads as one that says nothing.
pub(crate) fn read_optional_json(folder: &Path, file: &str) -> Result<Json, ModelError> {
    match read_json(folder, file) {
        Err(ModelError::MissingFile(_)) => Ok(Json::new()),
        result => result,
    }
}
