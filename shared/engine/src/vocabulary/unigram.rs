//! SentencePiece's Unigram, as DeBERTa has it in a `tokenizer.json`.

use serde_json::json;

use super::{Draft, Frame, Settings, Vocabulary};

const DEFAULTS: &[(&str, &str)] = &[
    ("bos_token", "[CLS]"),
    ("eos_token", "[SEP]"),
    ("unk_token", "[UNK]"),
    ("sep_token", "[SEP]"),
    ("pad_token", "[PAD]"),
    ("cls_token", "[CLS]"),
    ("mask_token", "[MASK]"),
];

pub(super) fn deberta(vocabulary: Vocabulary, settings: &Settings) -> Draft {
    let to_space =
        |pattern| json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": " "});
    let strip = json!({"type": "Strip", "strip_left": false, "strip_right": true});
    let mut normalizers = Vec::new();
    normalizers.extend(settings.flag("do_lower_case", false).then(|| json!({"type": "Lowercase"})));
    normalizers.extend(match vocabulary.character_map {
        Some(map) => [map, strip, to_space(" {2,}")],
        None => [to_space(r"\s{2,}|[\n\r\t]"), json!({"type": "NFC"}), strip],
    });
    let scheme = if settings.flag("add_prefix_space", true) { "always" } else { "first" };
    let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme});
    let marks = json!({"type": "Punctuation", "behavior": "Isolated"});
    let steps =
        settings.flag("split_by_punct", false).then_some(marks).into_iter().chain([spaces.clone()]);

    let unknown = settings.special("unk_token", DEFAULTS).map(|token| json!([token.content, 0.0]));
    let mut pieces = vocabulary.ids.as_array().into_iter().flatten();
    let unk_id = pieces.position(|piece| Some(piece) == unknown.as_ref()).unwrap_or(1);
    let mut json = json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": Vec::from_iter(steps)},
        "decoder": spaces,
        "model": {"type": "Unigram", "unk_id": unk_id, "byte_fallback": false},
    });
    json["model"]["vocab"] = vocabulary.ids;
    let draft = Draft::new(vocabulary.source, json);
    Draft { defaults: DEFAULTS, frame: Frame::Bert, gives_types: true, ..draft }
}
