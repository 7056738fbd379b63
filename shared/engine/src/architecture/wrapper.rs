//! Takes the text model out of one that can also see or hear.

use serde_json::Value;

use super::config::invalid;
use crate::{
    ModelError,
    checkpoint::{Json, tokens_at},
};

/// The `model_type` of each, and that of its text model. Mistral's may state another.
const WRAPPERS: [(&str, &str); 6] = [
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("gemma4_unified", "gemma4_unified_text"),
    ("mistral3", "mistral"),
    ("qwen3_5", "qwen3_5_text"),
    ("qwen3_5_moe", "qwen3_5_moe_text"),
];
/// transformers reads these of the wrapper alone.
const OUTER_ONLY: [&str; 5] =
    ["architectures", "id2label", "label2id", "num_labels", "problem_type"];
/// The wrapper's count where it states them.
const OUTER_FIRST: [&str; 8] = [
    "tie_word_embeddings",
    "dtype",
    "torch_dtype",
    "quantization",
    "quantization_config",
    "auto_map",
    "transformers_version",
    "tokenizer_class",
];
/// Modules beside the text model. The last predicts several tokens at once, for speed alone.
const OTHER_MODULES: [&str; 8] = [
    "vision_tower",
    "visual",
    "vision_embedder",
    "embed_vision",
    "multi_modal_projector",
    "audio_tower",
    "embed_audio",
    "mtp",
];

/// The config that the text model would have by itself, and the wrapper's `model_type` if it has one.
pub(super) fn text_model(outer: &Json) -> Result<(Json, Option<&'static str>), ModelError> {
    let is_it = |(name, _): &(&str, _)| outer.get("model_type").is_some_and(|it| it == name);
    let Some((wrapper, text_type)) = WRAPPERS.into_iter().find(is_it) else {
        return Ok((outer.clone(), None));
    };
    let own = outer.get("text_config").and_then(Value::as_object);
    let mut own = own.cloned().ok_or_else(|| invalid("it has no text_config"))?;
    if wrapper != "mistral3" || !own.contains_key("model_type") {
        own.insert("model_type".to_owned(), text_type.into());
    }
    if wrapper == "gemma3" {
        // Its wrapper has a head of its own, which leaves this out.
        own.shift_remove("final_logit_softcapping");
    }
    own.retain(|key, _| !OUTER_ONLY.contains(&key.as_str()));
    let stated =
        |key: &str| Some((key.to_owned(), outer.get(key).filter(|it| !it.is_null())?.clone()));
    own.extend(OUTER_ONLY.into_iter().chain(OUTER_FIRST).filter_map(stated));

    // Gemma names the end of a turn only outside.
    let mut ends =
        Vec::from_iter([&own, outer].into_iter().flat_map(|it| tokens_at(it, "eos_token_id")));
    ends.sort_unstable();
    ends.dedup();
    if !ends.is_empty() {
        own.insert("eos_token_id".to_owned(), ends.into());
    }
    Ok((own, Some(wrapper)))
}

/// Whether a tensor belongs to a module other than the text model.
pub(super) fn is_beside_text(name: &str) -> bool {
    name.split('.').any(|module| OTHER_MODULES.contains(&module))
}
