//! What a stored model consists of.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::spec::Scheme;

/// Written last, so its presence means that the artifact is whole.
pub const MANIFEST_FILE: &str = "manifest.json";
pub const INDEX_FILE: &str = "model.safetensors.index.json";
pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Generator,
    Reward,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub role: Role,
    /// The Hub repository and commit; neither for a folder, whose path would say nothing lasting.
    pub source: Option<String>,
    pub commit: Option<String>,
    /// `None` when the weights are stored as floats.
    pub scheme: Option<Scheme>,
    pub architecture: String,
    pub parameters: u64,
    /// Root mean square of the rounding error over that of the weights that were rounded.
    pub quantization_error: Option<f64>,
    pub files: Vec<ManifestFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestFile {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
}

impl Manifest {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// The same for the same files, wherever they came from.
    pub fn digest(&self) -> String {
        let lines = self.files.iter().map(|file| format!("{} {}\n", file.sha256, file.name));
        hex::encode(Sha256::digest(String::from_iter(lines)))
    }

    pub fn has_fingerprint(&self, fingerprint: &str) -> bool {
        fingerprint == self.digest()
            || fingerprint == measurements(self.bytes(), self.quantization_error)
    }
}

/// The fingerprint of an artifact whose digest the log lacks. The error of rounding, in all its
/// digits, differs for any other weights.
pub(crate) fn measurements(bytes: u64, quantization_error: Option<f64>) -> String {
    format!("{bytes}-{}", quantization_error.unwrap_or_default())
}

/// What running a model takes besides its weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Footprint {
    /// One token's keys and values.
    pub token_bytes: u64,
    /// The recurrent state of a prompt or a candidate, however long that is.
    pub state_bytes: u64,
    /// The activations and logits of its largest pass.
    pub pass_bytes: u64,
    /// The most tokens that it can read.
    pub context: u32,
}

impl Footprint {
    /// A recurrent state is budgeted as so many tokens.
    pub fn state_tokens(self) -> u64 {
        self.state_bytes.div_ceil(self.token_bytes.max(1))
    }
}

/// A bucket and a prefix in it, which is named after the submission that stored the artifact.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    bucket: String,
    folder: String,
}

impl Location {
    /// `None` unless both are plain names: an empty prefix would match a whole bucket.
    pub fn new(bucket: &str, folder: &str) -> Option<Self> {
        (is_plain_name(bucket) && is_plain_name(folder))
            .then(|| Self { bucket: bucket.to_owned(), folder: folder.to_owned() })
    }

    pub fn bucket(&self) -> &str {
        &self.bucket
    }

    /// Ends in a slash, so that `m-v1/` matches neither `m-v10/` nor `m-v1_reward/`.
    pub fn prefix(&self) -> String {
        format!("{}/", self.folder)
    }

    pub fn key(&self, file: &str) -> String {
        format!("{}/{file}", self.folder)
    }
}

/// Whether a name from outside stays inside the folder that it is joined to.
pub fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0'])
}
