//! Makes one tokenizer of all that a model's files say about it.

use serde_json::Value;
use tiltyard_engine::{
    ModelError, Tokenizer,
    architecture::Architecture,
    checkpoint::{SENTENCEPIECE_FILE, SmallFiles, TOKENIZER_CONFIG_FILE, TOKENIZER_FILE},
    vocabulary::{self, Reconciled},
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
    let Reconciled { json, warnings } = vocabulary::reconcile(files, architecture)?;
    files.insert(TOKENIZER_FILE, json);
    if let Some(class) = vocabulary::class_to_name(architecture) {
        let mut settings = files.optional_json(TOKENIZER_CONFIG_FILE)?;
        settings.insert("tokenizer_class".to_owned(), class.into());
        files.insert(TOKENIZER_CONFIG_FILE, format!("{:#}\n", Value::from(settings)).into());
    }
    for warning in warnings {
        task.warn(format!("the tokenizer of {name}: {warning}"));
    }
    if is_made {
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
