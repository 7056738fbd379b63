//! Reads a model's tokenizer, or makes one from its older files.

use tiltyard_engine::{
    ModelError, Tokenizer,
    architecture::Architecture,
    checkpoint::{SENTENCEPIECE_FILE, SmallFiles, TOKENIZER_FILE},
    vocabulary,
};

use crate::task::Task;

/// Afterwards `files` has a `tokenizer.json`.
pub(super) fn prepare(
    name: &str,
    files: &mut SmallFiles,
    architecture: &Architecture,
    task: &Task,
) -> Result<Tokenizer, ModelError> {
    let is_made = !files.has(TOKENIZER_FILE);
    if is_made {
        files.insert(TOKENIZER_FILE, vocabulary::convert(files, architecture)?);
        task.log(format!("made {TOKENIZER_FILE} from the tokenizer files of {name}"));
    }
    let mut tokenizer = Tokenizer::from_bytes(files.get(TOKENIZER_FILE)?)?;
    if is_made && files.has(SENTENCEPIECE_FILE) && tokenizer.encode("")?.is_empty() {
        task.warn(format!(
            "the prompts of {name} get no begin token; if it was trained with one, as Llama and \
             Mistral are, set add_bos_token to true in tokenizer_config.json"
        ));
    }
    let (tokens, rows) = (tokenizer.size(), architecture.dimensions().vocabulary);
    if tokens > rows {
        task.warn(format!(
            "{name} has {tokens} tokens and embeddings for only {rows}; the others are read as plain text"
        ));
    }
    tokenizer.limit_to(rows);
    Ok(tokenizer)
}
