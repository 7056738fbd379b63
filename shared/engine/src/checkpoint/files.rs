//! Opens files that someone else made, and reads the small ones whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use rustix::fs::{Mode, OFlags};
use serde_json::Value;
use tiltyard_domain::artifact::INDEX_FILE;

use super::{
    ADDED_TOKENS_FILE, CONFIG_FILE, GENERATION_CONFIG_FILE, Json, MERGES_FILE,
    PROCESSOR_TEMPLATE_FILE, SENTENCEPIECE_FILE, SPECIAL_TOKENS_FILE, TEMPLATE_FILE,
    TOKENIZER_CONFIG_FILE, TOKENIZER_FILE, TRAINED_ON_FILE, VOCABULARY_FILE, WORDPIECE_FILE,
};
use crate::ModelError;

/// The most that a file other than weights may hold: several times the largest that models have.
pub fn size_limit(file: &str) -> u64 {
    match file {
        TOKENIZER_FILE | INDEX_FILE => 100 << 20,
        SENTENCEPIECE_FILE | VOCABULARY_FILE | MERGES_FILE | WORDPIECE_FILE => 16 << 20,
        _ => 8 << 20,
    }
}

/// The regular files at the top of a folder. Links count, since the Hub's own cache is made of them.
pub fn file_names(folder: &Path) -> Result<BTreeSet<String>, ModelError> {
    let entries = fs::read_dir(folder)
        .map_err(|cause| ModelError::Disk { path: folder.to_owned(), cause })?;
    let files = entries.flatten().filter(|entry| entry.path().is_file());
    Ok(files.filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

/// A regular file and its length. A pipe, a device or a loop of links counts as missing.
pub fn open_file(folder: &Path, file: &str) -> Result<(File, u64), ModelError> {
    let path = folder.join(file);
    if !path.is_file() {
        return Err(ModelError::MissingFile(file.to_owned()));
    }
    let open = || {
        // Had a pipe just taken the file's place, a plain `open` would wait for its writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
        let metadata = opened.metadata()?;
        if metadata.is_file() {
            Ok((opened, metadata.len()))
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    };
    open().map_err(ModelError::opening(folder, file))
}

pub fn read_small(folder: &Path, file: &str) -> Result<Vec<u8>, ModelError> {
    let ((opened, length), limit) = (open_file(folder, file)?, size_limit(file));
    if length > limit {
        return Err(ModelError::Oversized { file: file.to_owned(), limit });
    }
    // No further than the stated length: files of the kernel state none, and may never end.
    let mut bytes = Vec::with_capacity(length as usize);
    opened.take(length).read_to_end(&mut bytes).map_err(ModelError::opening(folder, file))?;
    Ok(bytes)
}

pub fn read_json(folder: &Path, file: &str) -> Result<Json, ModelError> {
    parse_json(file, &read_small(folder, file)?)
}

/// A file that is absent reads as one that says nothing.
pub(crate) fn read_optional_json(folder: &Path, file: &str) -> Result<Json, ModelError> {
    match read_json(folder, file) {
        Err(ModelError::MissingFile(_)) => Ok(Json::new()),
        result => result,
    }
}

pub(super) fn parse_json(file: &str, bytes: &[u8]) -> Result<Json, ModelError> {
    let parsed = serde_json::from_slice(bytes);
    let parsed = parsed.or_else(|_| serde_json::from_slice(&without_infinities(bytes)));
    parsed.map_err(|error| ModelError::malformed(file, error))
}

/// A setting that is one token, or a list of them.
pub(crate) fn tokens_at<'a>(file: &'a Json, key: &str) -> impl Iterator<Item = u32> + use<'a> {
    let values = match file.get(key) {
        Some(Value::Array(list)) => &list[..],
        Some(one) => std::slice::from_ref(one),
        None => &[],
    };
    values.iter().filter_map(|value| value.as_u64()?.try_into().ok())
}

/// Python writes `NaN` and `Infinity` into JSON, which has no such numbers. They become null.
fn without_infinities(mut rest: &[u8]) -> Vec<u8> {
    let (mut json, mut is_in_string) = (Vec::with_capacity(rest.len()), false);
    while let Some(&byte) = rest.first() {
        let after = |word: &str| rest.strip_prefix(word.as_bytes());
        if !is_in_string
            && let Some(after) = ["NaN", "Infinity", "-Infinity"].into_iter().find_map(after)
        {
            json.extend(b"null");
            rest = after;
            continue;
        }
        is_in_string ^= byte == b'"';
        let length = if byte == b'\\' { rest.len().min(2) } else { 1 };
        json.extend(&rest[..length]);
        rest = &rest[length..];
    }
    json
}

/// All of a checkpoint but its weights, read once, so that what was checked is what is used.
#[derive(Clone, Default)]
pub struct SmallFiles(BTreeMap<&'static str, Vec<u8>>);

impl SmallFiles {
    pub const NAMES: [&str; 13] = [
        CONFIG_FILE,
        GENERATION_CONFIG_FILE,
        TOKENIZER_FILE,
        TOKENIZER_CONFIG_FILE,
        SPECIAL_TOKENS_FILE,
        ADDED_TOKENS_FILE,
        SENTENCEPIECE_FILE,
        VOCABULARY_FILE,
        MERGES_FILE,
        WORDPIECE_FILE,
        TEMPLATE_FILE,
        PROCESSOR_TEMPLATE_FILE,
        TRAINED_ON_FILE,
    ];

    /// What vLLM also reads of a model that can see or hear.
    pub const PROCESSOR_NAMES: [&str; 3] =
        ["preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"];

    /// Those of [`Self::NAMES`] that the folder has.
    pub fn read(folder: &Path) -> Result<Self, ModelError> {
        let mut files = Self::default();
        files.add(folder, &Self::NAMES)?;
        // The predictor reads these, which would be a late time to find one broken.
        for name in [GENERATION_CONFIG_FILE, TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE] {
            files.optional_json(name)?;
        }
        Ok(files)
    }

    /// Adds those of `names` that the folder has.
    pub fn add(&mut self, folder: &Path, names: &[&'static str]) -> Result<(), ModelError> {
        for name in names {
            match read_small(folder, name) {
                Err(ModelError::MissingFile(_)) => {}
                bytes => self.insert(name, bytes?),
            }
        }
        Ok(())
    }

    /// Lays an adapter's files over its base's. A vocabulary there brings a whole tokenizer with it.
    /// A `config.json` there describes the trainer's copy of the base, which may be quantized.
    pub fn overlay(&mut self, mut adapters: Self) -> Result<(), ModelError> {
        let vocabularies = [TOKENIZER_FILE, SENTENCEPIECE_FILE, VOCABULARY_FILE, WORDPIECE_FILE];
        if vocabularies.iter().any(|name| adapters.has(name)) {
            let kept =
                [CONFIG_FILE, GENERATION_CONFIG_FILE, PROCESSOR_TEMPLATE_FILE, TRAINED_ON_FILE];
            self.0.retain(|name, _| kept.contains(name));
        } else if adapters.optional_json(TOKENIZER_CONFIG_FILE)?.contains_key("chat_template") {
            self.0.remove(TEMPLATE_FILE);
        }
        adapters.0.remove(CONFIG_FILE);
        self.0.extend(adapters.0);
        Ok(())
    }

    pub fn insert(&mut self, name: &'static str, bytes: Vec<u8>) {
        self.0.insert(name, bytes);
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.0.iter().map(|(&name, bytes)| (name, &bytes[..]))
    }

    pub fn get(&self, name: &str) -> Result<&[u8], ModelError> {
        self.0.get(name).map(Vec::as_slice).ok_or_else(|| ModelError::MissingFile(name.to_owned()))
    }

    pub fn json(&self, name: &str) -> Result<Json, ModelError> {
        parse_json(name, self.get(name)?)
    }

    /// A file that is absent reads as one that says nothing.
    pub fn optional_json(&self, name: &str) -> Result<Json, ModelError> {
        if self.has(name) { self.json(name) } else { Ok(Json::new()) }
    }
}
