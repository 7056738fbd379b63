//! Tells a whole model from the other things that people keep in model repositories.

use std::{collections::BTreeSet, path::Path};

use tiltyard_domain::{
    failure::{Failure, Fault},
    text::excerpt,
};
use tiltyard_engine::{
    ModelError,
    checkpoint::{CONFIG_FILE, WeightFiles, read_json},
};

use crate::task::Task;

pub(super) const ADAPTER_FILE: &str = "adapter_config.json";

/// `names` is what the repository has, and its small files are in `folder`.
pub(super) fn weight_files(
    folder: &Path,
    names: &BTreeSet<String>,
    task: &Task,
) -> Result<WeightFiles, Failure> {
    let has_adapter = names.contains(ADAPTER_FILE);
    // What is wrong with the config is said later, once the repository is known to be a model.
    let config = read_json(folder, CONFIG_FILE).unwrap_or_default();
    let files = match WeightFiles::of_checkpoint(&config, folder, names) {
        Ok(Some(files)) => files,
        Ok(None) | Err(ModelError::MissingFile(_)) if has_adapter => return Err(adapter(folder)),
        Ok(None) | Err(ModelError::MissingFile(_)) if is_gguf(names) => {
            let remedy =
                "Submit the repository that they were made from, with weights in bf16, f16 or f32";
            return Err(Failure::new(
                Fault::Submitter,
                "gguf_only",
                "it has only GGUF weights, which are for llama.cpp",
                remedy,
            ));
        }
        Ok(None) => {
            let wanted = "model.safetensors or pytorch_model.bin, whole or in shards, at the top of the repository";
            return Err(ModelError::MissingFile(wanted.to_owned()).into());
        }
        Err(error) => return Err(error.into()),
    };
    if let Some(index) = files.stale_index {
        task.warn(format!(
            "{index} names files that are not there; reading {} instead",
            in_brief(&files.names)
        ));
    }
    if has_adapter {
        task.warn("the adapter beside the weights is not applied; merge it in if they do not include it yet");
    }
    Ok(files)
}

fn is_gguf(names: &BTreeSet<String>) -> bool {
    let any = |ending| names.iter().any(|name| name.to_ascii_lowercase().contains(ending));
    any(".gguf") && !any(".safetensors")
}

fn adapter(folder: &Path) -> Failure {
    let config = read_json(folder, ADAPTER_FILE).unwrap_or_default();
    let base = config.get("base_model_name_or_path").and_then(|base| base.as_str());
    let cause = format!(
        "it is a LoRA adapter for {}, not a whole model",
        excerpt(base.unwrap_or("another model"))
    );
    let remedy =
        "Merge it into that model with PEFT's merge_and_unload, save the result, and submit that";
    Failure::new(Fault::Submitter, "adapter_only", cause, remedy)
}

pub(super) fn in_brief(names: &[impl AsRef<str>]) -> String {
    match names {
        [] => "nothing".to_owned(),
        [one] => one.as_ref().to_owned(),
        [first, rest @ ..] => format!("{} and {} more", first.as_ref(), rest.len()),
    }
}
