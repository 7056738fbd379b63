//! `vocab.json` with `merges.txt`, as GPT-2, RoBERTa and Qwen have them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Draft, Frame, Settings, text_of};
use crate::{
    ModelError,
    checkpoint::{MERGES_FILE, SmallFiles, VOCABULARY_FILE},
};

const END_OF_TEXT: &str = "<|endoftext|>";
/// How Qwen cuts a text into words before it merges within them.
const QWEN_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub(super) fn gpt2(files: &SmallFiles, settings: &Settings) -> Result<Draft, ModelError> {
    let vocabulary: BTreeMap<String, u32> = serde_json::from_slice(files.get(VOCABULARY_FILE)?)
        .map_err(|error| ModelError::malformed(VOCABULARY_FILE, error))?;
    let json = json!({
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges(text_of(files, MERGES_FILE)?)?},
        "pre_tokenizer": bytes(settings, true),
        "decoder": bytes(settings, true),
    });
    let defaults =
        &[("unk_token", END_OF_TEXT), ("bos_token", END_OF_TEXT), ("eos_token", END_OF_TEXT)];
    Ok(Draft { defaults, ..Draft::new(VOCABULARY_FILE, json) })
}

pub(super) fn roberta(files: &SmallFiles, settings: &Settings) -> Result<Draft, ModelError> {
    let defaults = &[
        ("bos_token", "<s>"),
        ("cls_token", "<s>"),
        ("eos_token", "</s>"),
        ("sep_token", "</s>"),
        ("unk_token", "<unk>"),
        ("pad_token", "<pad>"),
        ("mask_token", "<mask>"),
    ];
    Ok(Draft { defaults, frame: Frame::Roberta, ..gpt2(files, settings)? })
}

pub(super) fn qwen2(files: &SmallFiles, settings: &Settings) -> Result<Draft, ModelError> {
    let defaults =
        &[("unk_token", END_OF_TEXT), ("eos_token", END_OF_TEXT), ("pad_token", END_OF_TEXT)];
    let mut draft = Draft { defaults, resets_special_tokens: true, ..gpt2(files, settings)? };
    let words = json!({"type": "Split", "pattern": {"Regex": QWEN_WORDS}, "behavior": "Isolated", "invert": false});
    draft.json["normalizer"] = json!({"type": "NFC"});
    draft.json["pre_tokenizer"] =
        json!({"type": "Sequence", "pretokenizers": [words, bytes(settings, false)]});
    Ok(draft)
}

fn bytes(settings: &Settings, cuts_words: bool) -> Value {
    let add_prefix_space = settings.flag("add_prefix_space", false);
    json!({"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": true, "use_regex": cuts_words})
}

/// One pair a line. `#` is a token too, so only the line of the version is a comment.
pub(super) fn merges(text: &str) -> Result<Vec<(&str, &str)>, ModelError> {
    let lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.is_empty() && !line.starts_with("#version"));
    lines
        .map(|(number, line): (usize, _)| {
            line.split_once(' ').filter(|(_, right)| !right.contains(' ')).ok_or_else(|| {
                ModelError::malformed(MERGES_FILE, format_args!("line {number} is not two tokens"))
            })
        })
        .collect()
}
