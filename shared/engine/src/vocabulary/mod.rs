//! Gives an artifact the one `tokenizer.json` that does what `AutoTokenizer` does with a whole folder.
//!
//! transformers takes little but the vocabulary from a tokenizer's files. The rest is in the class
//! that reads them and in `tokenizer_config.json`, so each known class is written out here. This runs
//! when an artifact is built and never when one is loaded, so a stored artifact keeps its ids.

mod byte_level;
mod class;
mod draft;
mod frame;
mod saved;
mod sentencepiece;
mod settings;
#[cfg(test)]
mod tests;
mod unigram;
mod wordpiece;

use std::panic::{self, AssertUnwindSafe};

use tiltyard_domain::text::excerpt;

use self::{
    class::Class,
    draft::{Draft, Vocabulary},
    frame::Frame,
    settings::{Added, Settings},
};
use crate::{
    ModelError,
    architecture::Architecture,
    checkpoint::{
        SENTENCEPIECE_FILE, SmallFiles, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE, VOCABULARY_FILE,
        WORDPIECE_FILE,
    },
};

pub struct Reconciled {
    /// The contents of the artifact's `tokenizer.json`.
    pub json: Vec<u8>,
    /// Where the folder's files contradict each other, and which of them was followed.
    pub warnings: Vec<String>,
}

/// The tokenizer gives the ids of transformers' `AutoTokenizer`, unless those would corrupt a text.
pub fn reconcile(
    files: &SmallFiles,
    architecture: &Architecture,
) -> Result<Reconciled, ModelError> {
    let settings = Settings::read(files)?;
    settings.check(architecture)?;
    let model_type = architecture.wrapper.unwrap_or(&architecture.model_type);
    if files.has(TOKENIZER_FILE) {
        saved::reconcile(files, settings, model_type)
    } else {
        convert(files, &settings, model_type)
    }
}

/// The `tokenizer_class` that an artifact must name. transformers passes over the wrong one of
/// Qwen3.5's releases only while the text model is within its wrapper.
pub fn class_to_name(architecture: &Architecture) -> Option<&'static str> {
    (architecture.wrapper == Some("qwen3_5")).then_some("Qwen3_5Tokenizer")
}

/// For a checkpoint that has only the files from before `tokenizer.json`.
fn convert(
    files: &SmallFiles,
    settings: &Settings,
    model_type: &str,
) -> Result<Reconciled, ModelError> {
    if ![SENTENCEPIECE_FILE, VOCABULARY_FILE, WORDPIECE_FILE].iter().any(|file| files.has(file)) {
        return Err(ModelError::MissingFile(format!(
            "{TOKENIZER_FILE}, nor a {SENTENCEPIECE_FILE}, {VOCABULARY_FILE} or {WORDPIECE_FILE} to make one from"
        )));
    }
    let class = match Class::choose(model_type, settings) {
        Class::Generic if !files.has(SENTENCEPIECE_FILE) => Class::named(settings),
        chosen => Some(chosen),
    };
    let draft = match class.unwrap_or(Class::Generic) {
        Class::Generic => sentencepiece::as_trained(files, settings)?,
        Class::Pieces(recipe) => recipe(sentencepiece::read(files)?, settings),
        Class::Bytes(recipe) => recipe(byte_level::read(files)?, settings),
        Class::Words(recipe) => recipe(wordpiece::read(files, settings)?, settings),
        Class::Unigram(_) => return Err(refusal(SENTENCEPIECE_FILE, "it is not of the BPE kind")),
        Class::Unknown(reason) => return Err(refusal(TOKENIZER_CONFIG_FILE, reason)),
    };
    let finished = without_panics(|| {
        let mut tokenizer = draft.finish(settings)?;
        frame::settle_types(&mut tokenizer, &draft, settings, model_type)?;
        let warnings = Vec::from_iter(settings.misnumbered(&tokenizer));
        Ok(Reconciled { json: tokenizer.to_string(false)?.into_bytes(), warnings })
    });
    finished.map_err(|error| refusal(draft.source, error))
}

/// The library panics on some faults of a vocabulary.
fn without_panics<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("its tokens and settings contradict each other".into()))
}

fn refusal(file: &'static str, reason: impl ToString) -> ModelError {
    ModelError::UnsupportedTokenizer { file, reason: excerpt(&reason.to_string()) }
}

fn text_of<'a>(files: &'a SmallFiles, file: &str) -> Result<&'a str, ModelError> {
    str::from_utf8(files.get(file)?).map_err(|error| ModelError::malformed(file, error))
}
