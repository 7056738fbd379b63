//! What can be wrong with a model's files.

use std::{
    io,
    path::{Path, PathBuf},
};

use tiltyard_domain::{
    failure::{Failure, Fault},
    text::excerpt,
};

use crate::checkpoint::{ADAPTER_CONFIG_FILE, CONFIG_FILE};

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("there is no {0}")]
    MissingFile(String),
    #[error("{file} is far larger than any such file; the limit is {} MiB", limit >> 20)]
    Oversized { file: String, limit: u64 },
    #[error("{what}; the limit is {limit}")]
    PastLimit { what: String, limit: u64 },
    #[error("{file} is malformed: {detail}")]
    Malformed { file: String, detail: String },
    #[error(
        "the architecture {found} is not supported as {role}; the supported ones are {supported}"
    )]
    UnsupportedArchitecture { found: String, role: &'static str, supported: String },
    #[error("{file} sets {setting} to {value}, which is not supported")]
    UnsupportedSetting { file: &'static str, setting: &'static str, value: String },
    #[error("a reward model has one label or two, and this classifier has {0}")]
    TooManyLabels(usize),
    #[error("there is no tokenizer.json, and one cannot be made from {file}: {reason}")]
    UnsupportedTokenizer { file: &'static str, reason: String },
    #[error("{file} cannot be read as plain tensors: {detail}")]
    Pickle { file: String, detail: String },
    #[error(
        "{ADAPTER_CONFIG_FILE} sets {setting} to {value}, and only LoRA for a generator or a classifier is merged here"
    )]
    UnsupportedAdapter { setting: &'static str, value: String },
    #[error("the adapter does not fit its base: {0}")]
    AdapterMismatch(String),
    #[error("the weights are already quantized")]
    AlreadyQuantized,
    #[error("{file} is cut off: it has {found} bytes, and its header needs {needed}")]
    Truncated { file: String, found: u64, needed: u64 },
    #[error("the tensor {name} {problem}")]
    Tensor { name: String, problem: String },
    #[error("cannot read {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
}

impl ModelError {
    pub(crate) fn malformed(file: &str, detail: impl ToString) -> Self {
        Self::Malformed { file: file.to_owned(), detail: excerpt(&detail.to_string()) }
    }

    pub(crate) fn setting(setting: &'static str, value: impl ToString) -> Self {
        Self::setting_in(CONFIG_FILE, setting, value)
    }

    pub(crate) fn setting_in(
        file: &'static str,
        setting: &'static str,
        value: impl ToString,
    ) -> Self {
        Self::UnsupportedSetting { file, setting, value: excerpt(&value.to_string()) }
    }

    pub fn tensor(name: &str, problem: impl Into<String>) -> Self {
        Self::Tensor { name: excerpt(name), problem: problem.into() }
    }

    pub fn opening(folder: &Path, file: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Self::MissingFile(file.to_owned()),
            _ => Self::Disk { path: folder.join(file), cause },
        }
    }
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        const SAVE_AGAIN: &str = "Save the model and its tokenizer again with transformers' save_pretrained, and resubmit";
        let (code, remedy) = match &error {
            ModelError::MissingFile(_) => ("missing_file", SAVE_AGAIN),
            ModelError::Malformed { .. } | ModelError::Oversized { .. } => {
                ("malformed_file", SAVE_AGAIN)
            }
            ModelError::PastLimit { .. } => {
                ("limit_exceeded", "Submit a checkpoint within it, as save_pretrained writes them")
            }
            ModelError::TooManyLabels(_) => (
                "unsupported_config",
                "Submit one that gives a single score, or scores for bad and good",
            ),
            ModelError::UnsupportedTokenizer { .. } => (
                "unsupported_tokenizer",
                "Add a tokenizer.json, which AutoTokenizer's save_pretrained writes, and resubmit",
            ),
            ModelError::Pickle { .. } => (
                "unsupported_pickle",
                "Save the model again with transformers' save_pretrained, which writes safetensors, and resubmit",
            ),
            ModelError::UnsupportedArchitecture { .. } => (
                "unsupported_architecture",
                "Submit one of those, or set platform to vllm for another generator",
            ),
            ModelError::UnsupportedSetting { .. } => {
                ("unsupported_config", "Submit a model that does without it")
            }
            ModelError::UnsupportedAdapter { .. } => (
                "unsupported_adapter",
                "Merge it with peft's merge_and_unload, if its kind allows that, and submit the result",
            ),
            ModelError::AdapterMismatch(_) => (
                "adapter_mismatch",
                "Set base_repo (reward_base_repo, for a reward model) to the model that it was trained on",
            ),
            ModelError::AlreadyQuantized => {
                ("already_quantized", "Submit the original model, in bf16, f16 or f32")
            }
            ModelError::Truncated { .. } => {
                ("truncated_weights", "Upload or copy the whole file again, and resubmit")
            }
            ModelError::Tensor { .. } => (
                "invalid_weights",
                "Check that the weights are whole and belong with config.json, and resubmit",
            ),
            ModelError::Disk { cause, .. } => return Self::of_disk(cause.kind(), &error),
        };
        Self::new(Fault::Submitter, code, error, remedy)
    }
}
