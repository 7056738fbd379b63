//! BPE over bytes, as GPT-2, RoBERTa and Qwen have it, and its files `vocab.json` and `merges.txt`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Draft, Frame, Settings, Vocabulary, text_of};
use crate::{
    ModelError,
    checkpoint::{MERGES_FILE, SmallFiles, VOCABULARY_FILE},
};

const END_OF_TEXT: &str = "<|endoftext|>";
/// How Qwen cuts a text into words before it merges within them.
const QWEN_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// The same for Qwen3.5, whose words keep their combining marks.
const QWEN3_5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub(super) fn read(files: &SmallFiles) -> Result<Vocabulary, ModelError> {
    let ids: BTreeMap<String, u32> = serde_json::from_slice(files.get(VOCABULARY_FILE)?)
        .map_err(|error| ModelError::malformed(VOCABULARY_FILE, error))?;
    Ok(Vocabulary {
        source: VOCABULARY_FILE,
        ids: json!(ids),
        merges: json!(merges(text_of(files, MERGES_FILE)?)?),
        ..Vocabulary::default()
    })
}

pub(super) fn gpt2(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let mut json = json!({
        "model": {"type": "BPE"},
        "pre_tokenizer": bytes(settings, true),
        "decoder": bytes(settings, true),
    });
    (json["model"]["vocab"], json["model"]["merges"]) = (vocabulary.ids, vocabulary.merges);
    let defaults =
        &[("unk_token", END_OF_TEXT), ("bos_token", END_OF_TEXT), ("eos_token", END_OF_TEXT)];
    Draft { defaults, ..Draft::new(vocabulary.source, json) }
}

pub(super) fn gpt_neox(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let defaults = &[
        ("unk_token", END_OF_TEXT),
        ("bos_token", END_OF_TEXT),
        ("eos_token", END_OF_TEXT),
        ("pad_token", "<|padding|>"),
    ];
    let frame = Frame::AsAsked { begins_by_default: false };
    let mut draft = Draft { defaults, frame, ..gpt2(vocabulary, settings) };
    draft.json["normalizer"] = json!({"type": "NFC"});
    draft
}

pub(super) fn roberta(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let defaults = &[
        ("bos_token", "<s>"),
        ("cls_token", "<s>"),
        ("eos_token", "</s>"),
        ("sep_token", "</s>"),
        ("unk_token", "<unk>"),
        ("pad_token", "<pad>"),
        ("mask_token", "<mask>"),
    ];
    Draft { defaults, frame: Frame::Roberta, ..gpt2(vocabulary, settings) }
}

pub(super) fn qwen2(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let defaults =
        &[("unk_token", END_OF_TEXT), ("eos_token", END_OF_TEXT), ("pad_token", END_OF_TEXT)];
    let mut draft = Draft { defaults, resets_special_tokens: true, ..gpt2(vocabulary, settings) };
    let steps = [words(QWEN_WORDS), bytes(settings, false)];
    draft.json["normalizer"] = json!({"type": "NFC"});
    draft.json["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
    draft
}

pub(super) fn qwen3_5(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let mut draft = Draft { resets_special_tokens: false, ..qwen2(vocabulary, settings) };
    draft.json["pre_tokenizer"]["pretokenizers"][0] = words(QWEN3_5_WORDS);
    draft
}

/// A step that cuts a text into the matches of `pattern`, and what lies between them.
pub(super) fn words(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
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
