//! BERT's `vocab.txt`: one token a line.

use serde_json::{Value, json};

use super::{Draft, Frame, Settings, refusal, text_of};
use crate::{
    ModelError,
    checkpoint::{SmallFiles, WORDPIECE_FILE},
};

const DEFAULTS: &[(&str, &str)] = &[
    ("unk_token", "[UNK]"),
    ("sep_token", "[SEP]"),
    ("pad_token", "[PAD]"),
    ("cls_token", "[CLS]"),
    ("mask_token", "[MASK]"),
];

pub(super) fn bert(files: &SmallFiles, settings: &Settings) -> Result<Draft, ModelError> {
    let tokens = text_of(files, WORDPIECE_FILE)?.lines().map(str::trim_end);
    let vocabulary: Value = tokens.zip(0u32..).collect();
    let unknown = settings.special("unk_token", DEFAULTS).map(|token| token.content);
    let unknown = unknown
        .filter(|token| vocabulary.get(token).is_some())
        .ok_or_else(|| refusal(WORDPIECE_FILE, "it lacks the token for unknown words"))?;
    let json = json!({
        "model": {
            "type": "WordPiece",
            "vocab": vocabulary,
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": settings.flag("tokenize_chinese_chars", true),
            "strip_accents": settings.stated("strip_accents"),
            "lowercase": settings.flag("do_lower_case", true),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    Ok(Draft { defaults: DEFAULTS, frame: Frame::Bert, ..Draft::new(WORDPIECE_FILE, json) })
}
