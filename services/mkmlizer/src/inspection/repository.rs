//! Tells a whole model from the other things that people keep in model repositories.

use std::{collections::BTreeSet, path::Path};

use tiltyard_domain::failure::{Failure, Fault};
use tiltyard_engine::{
    ModelError,
    checkpoint::{ADAPTER_CONFIG_FILE, CONFIG_FILE, Format, WeightFiles, read_json},
};

use crate::task::Task;

/// `names` is what the repository has, and its small files are in `folder`.
pub(super) fn weight_files(
    folder: &Path,
    names: &BTreeSet<String>,
    task: &Task,
) -> Result<WeightFiles, Failure> {
    let has_adapter = names.contains(ADAPTER_CONFIG_FILE);
    // What is wrong with the config is said later, once the repository is known to be a model.
    let config = read_json(folder, CONFIG_FILE).unwrap_or_default();
    let files = match WeightFiles::of_checkpoint(&config, folder, names) {
        Ok(Some(files)) => files,
        Ok(None) if has_adapter => {
            let remedy = "Merge that into its own base, and give the result as base_repo";
            return Err(Failure::new(
                Fault::Submitter,
                "unsupported_adapter",
                "it is an adapter too",
                remedy,
            ));
        }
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

/// vLLM is given a model that our engine lacks as it is, and must not be given a pickle to open.
pub(super) fn check_is_for_vllm(
    name: &str,
    files: &WeightFiles,
    task: &Task,
) -> Result<(), Failure> {
    if files.format == Format::Pickle {
        let cause = "only vLLM can run it, and its weights are a pickle";
        let remedy = "Save it again with transformers' save_pretrained, which writes safetensors";
        return Err(Failure::new(Fault::Submitter, "unsupported_pickle", cause, remedy));
    }
    task.warn(format!(
        "{name} is stored as it is, whatever its spec's quantization, and only vLLM can tell whether it loads"
    ));
    Ok(())
}

fn is_gguf(names: &BTreeSet<String>) -> bool {
    let any = |ending| names.iter().any(|name| name.to_ascii_lowercase().contains(ending));
    any(".gguf") && !any(".safetensors")
}

pub(super) fn in_brief(names: &[impl AsRef<str>]) -> String {
    match names {
        [] => "nothing".to_owned(),
        [one] => one.as_ref().to_owned(),
        [first, rest @ ..] => format!("{} and {} more", first.as_ref(), rest.len()),
    }
}
