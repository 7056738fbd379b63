//! BERT's WordPiece, and its file `vocab.txt`, which has one token a line.

use serde_json::{Value, json};

use super::{Draft, Frame, Settings, Vocabulary, refusal, text_of};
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

pub(super) fn read(files: &SmallFiles, settings: &Settings) -> Result<Vocabulary, ModelError> {
    let tokens = text_of(files, WORDPIECE_FILE)?.lines().map(str::trim_end);
    let ids: Value = tokens.zip(0u32..).collect();
    if unknown(settings, &ids).is_none() {
        return Err(refusal(WORDPIECE_FILE, "it lacks the token for unknown words"));
    }
    Ok(Vocabulary { source: WORDPIECE_FILE, ids, ..Vocabulary::default() })
}

fn unknown(settings: &Settings, ids: &Value) -> Option<String> {
    let named = settings.special("unk_token", DEFAULTS)?.content;
    ids.get(&named).is_some().then_some(named)
}

pub(super) fn distilbert(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    Draft { gives_types: false, ..bert(vocabulary, settings) }
}

pub(super) fn bert(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let json = json!({
        "model": {
            "type": "WordPiece",
            "vocab": vocabulary.ids,
            "unk_token": unknown(settings, &vocabulary.ids).or(vocabulary.unknown),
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
    let draft = Draft::new(vocabulary.source, json);
    Draft { defaults: DEFAULTS, frame: Frame::Bert, gives_types: true, ..draft }
}
