use std::fs;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

const CHARACTERS: &str = "▁<>/|sabe ";

fn added(content: &str, special: bool, normalized: bool, strips: bool) -> Value {
    json!({"id": 0, "content": content, "special": special, "normalized": normalized,
        "single_word": false, "lstrip": strips, "rstrip": strips})
}

fn bpe() -> Value {
    let words = CHARACTERS.chars().map(String::from).chain(["ab", "▁a", "><"].map(String::from));
    let vocab: Value = words.zip(0..).collect();
    json!({"type": "BPE", "vocab": vocab, "merges": [["a", "b"], ["▁", "a"], [">", "<"]]})
}

/// One of each design, less its added tokens.
fn designs() -> [Value; 4] {
    let metaspace =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    let prepending = json!({"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]});
    let words = CHARACTERS.chars().map(|c| json!([c, -5.0])).chain([json!(["<s>", 0.0])]);
    [
        json!({"model": bpe()}),
        json!({"model": bpe(), "pre_tokenizer": metaspace}),
        json!({"model": bpe(), "normalizer": prepending}),
        json!({"model": {"type": "Unigram", "vocab": words.collect::<Value>()}, "pre_tokenizer": metaspace}),
    ]
}

fn load(mut design: Value, added_tokens: Value) -> Tokenizer {
    let folder = tempfile::tempdir().unwrap();
    design["added_tokens"] = added_tokens;
    fs::write(folder.path().join("tokenizer.json"), design.to_string()).unwrap();
    Tokenizer::load(folder.path()).unwrap()
}

/// As the library encodes it.
fn whole(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    tokenizer.inner.encode(text, false).unwrap().get_ids().to_vec()
}

/// Markup and typed text by turns.
fn text(parts: &[impl AsRef<str>]) -> Text {
    let mut text = Text::default();
    for (index, part) in parts.iter().map(AsRef::as_ref).enumerate() {
        if index % 2 == 0 { text.push_markup(part) } else { text.push_typed(part) }
    }
    text
}

#[test]
fn a_typed_control_token_reads_as_if_the_tokenizer_had_none_such() {
    for design in &designs()[..3] {
        for (special, normalized) in [(true, false), (false, false), (true, true), (false, true)] {
            let end = added("<e>", true, normalized, false);
            let full = load(design.clone(), json!([end, added("<s>", special, normalized, false)]));
            let without = load(design.clone(), json!([end]));
            for parts in [["<e>a", "b <s> a", "b <e>a"], ["a <", "s", "> <e>"], ["<e> ", "<s", ">"]]
            {
                let text = text(&parts);
                assert_ne!(whole(&full, &text), whole(&without, &text));
                assert_eq!(full.encode_text(&text).unwrap(), whole(&without, &text), "{text:?}");
            }
        }
    }
}

#[test]
fn a_token_without_a_row_reads_as_the_text_that_spells_it() {
    let [design, ..] = designs();
    let mut tokenizer = load(
        design.clone(),
        json!([added("<e>", true, false, false), added("abba", false, true, false)]),
    );
    let without = load(design, json!([added("<e>", true, false, false)]));
    assert_eq!(tokenizer.encode("abba<e>").unwrap().len(), 2);
    tokenizer.limit_to(without.size());
    assert_eq!(tokenizer.encode("abba<e>").unwrap(), whole(&without, "abba<e>"));
    tokenizer.limit_to(CHARACTERS.chars().count());
    assert_eq!(tokenizer.encode("abba<e>").unwrap().len(), 7);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn only_markup_gives_control_tokens_and_all_else_is_encoded_as_a_whole(
        design in prop::sample::select(designs().to_vec()),
        parts in prop::collection::vec("(<s>|<s|s>|<|>|a|b|be| ){0,3}", 0..7),
        special: bool,
        strips: bool,
    ) {
        let tokenizer = load(design, json!([added("<s>", special, false, strips), added("be", false, true, false)]));
        let (text, control) = (text(&parts), tokenizer.token("<s>").unwrap());
        let in_markup = text.match_indices("<s>").filter(|(at, _)| !text.has_typed(*at..at + 3)).count();
        let tokens = tokenizer.encode_text(&text).unwrap();

        prop_assert_eq!(tokens.iter().filter(|&&token| token == control).count(), in_markup);
        let spelt: String = tokens.iter().filter_map(|&token| tokenizer.inner.id_to_token(token)).collect();
        prop_assert_eq!(spelt.replace(['▁', ' '], ""), text.replace(' ', ""));
        if in_markup == text.matches("<s>").count() {
            prop_assert_eq!(tokens, whole(&tokenizer, &text));
        }
    }
}

#[test]
fn a_template_that_names_an_undefined_token_is_an_error() {
    let single = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let template = json!({"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": {}});
    let file = json!({"model": bpe(), "post_processor": template}).to_string();
    assert!(
        Tokenizer::from_bytes(file.as_bytes())
            .is_err_and(|error| error.to_string().contains("contradict"))
    );
}
