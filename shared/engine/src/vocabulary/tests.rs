use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use prost::Message;
use serde_json::{Value, json};
use tiltyard_domain::artifact::Role;
use tokenizers::{AddedToken, Tokenizer};

use super::{
    sentencepiece::{Model, Piece},
    *,
};
use crate::checkpoint::MERGES_FILE;

const PIECES: &[u8] =
    include_bytes!("../../../../integration-tests/fixtures/vocabularies/tokenizer.model");

const SAVED: &[u8] =
    include_bytes!("../../../../integration-tests/fixtures/tiny-mistral/tokenizer.json");

fn reconciled(class: &str, given: &[(&'static str, &[u8])]) -> Result<Reconciled, ModelError> {
    let config = json!({"model_type": class.to_lowercase()});
    let architecture = Architecture::recognize(config.as_object().unwrap(), Role::Reward)?;
    let mut files = SmallFiles::default();
    if class == "Llama" {
        files.insert(TOKENIZER_CONFIG_FILE, br#"{"tokenizer_class": "LlamaTokenizer"}"#.to_vec());
    }
    given.iter().for_each(|&(name, bytes)| files.insert(name, bytes.to_vec()));
    reconcile(&files, &architecture)
}

fn converted(class: &str, given: &[(&'static str, &[u8])]) -> Result<Tokenizer, ModelError> {
    Ok(Tokenizer::from_bytes(reconciled(class, given)?.json).unwrap())
}

fn with_settings(saved: &[u8], settings: Value) -> Result<Reconciled, ModelError> {
    let settings = settings.to_string();
    reconciled("Llama", &[(TOKENIZER_FILE, saved), (TOKENIZER_CONFIG_FILE, settings.as_bytes())])
}

#[test]
fn a_file_that_the_settings_add_nothing_to_keeps_its_bytes() {
    let kept = with_settings(SAVED, json!({"eos_token": "</s>"})).unwrap();
    assert!(kept.json == SAVED && kept.warnings.is_empty());

    let kept = with_settings(SAVED, json!({"tokenizer_class": "YiTokenizer"})).unwrap();
    assert!(kept.json == SAVED && kept.warnings[0].contains("\"YiTokenizer\" is not one"));
}

#[test]
fn no_token_takes_the_id_of_another_because_the_settings_list_too_few() {
    let mut saved = Tokenizer::from_bytes(SAVED).unwrap();
    saved.add_tokens(["<start>", "<end>"].map(|text| AddedToken::from(text, true))).unwrap();
    let settings = json!({"tokenizer_class": "LlamaTokenizer", "added_tokens_decoder": {}, "eos_token": "<end>"});
    let made = with_settings(saved.to_string(false).unwrap().as_bytes(), settings).unwrap();
    assert_eq!(Tokenizer::from_bytes(made.json).unwrap().get_vocab(true), saved.get_vocab(true));
    assert!(made.warnings[0].contains("\"<end>\" the id of another"), "{:?}", made.warnings);
}

#[test]
fn a_setting_that_no_tokenizer_file_can_hold_is_refused_by_name() {
    for (key, off, on) in [
        ("split_special_tokens", json!(false), json!(true)),
        ("fast_tokenizer_files", json!([]), json!(["tokenizer.4.0.0.json"])),
    ] {
        assert!(with_settings(SAVED, json!({key: off})).is_ok());
        let error = with_settings(SAVED, json!({key: on})).err().unwrap().to_string();
        assert!(error.starts_with(&format!("tokenizer_config.json sets {key} to")), "{error}");
    }
}

#[test]
fn a_tokenizer_that_would_give_other_ids_than_transformers_is_refused() {
    let mut unigram = Model::decode(PIECES).unwrap();
    unigram.trainer.kind = 1;
    for (pieces, settings, cause) in [
        (&b"IQ== 0\nIg== 1\n"[..], json!({}), "a file of tiktoken"),
        (&unigram.encode_to_vec(), json!({}), "not of the BPE kind"),
        (PIECES, json!({"tokenizer_class": "YiTokenizer"}), "\"YiTokenizer\" is not one"),
        (PIECES, json!({"auto_map": {"AutoTokenizer": ["own.Own", null]}}), "never run"),
    ] {
        let settings = settings.to_string();
        let files = [(SENTENCEPIECE_FILE, pieces), (TOKENIZER_CONFIG_FILE, settings.as_bytes())];
        let error = converted("Llama", &files).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_pieces_keep_their_ids_and_spell_any_text(
        class in select(&["Llama", "Mistral"][..]),
        words in btree_set("[ab▁]{2,4}", 0..12),
        text in "[ab][ab ]{0,12}",
    ) {
        let mut model = Model::decode(PIECES).unwrap();
        // The unknown, begin and end tokens.
        model.pieces.truncate(3);
        let words = ["a", "b", "▁"].map(String::from).into_iter().chain(words);
        model.pieces.extend(words.zip(0u8..).map(|(text, rank)| Piece { text, score: -f32::from(rank), kind: None }));
        let tokenizer = converted(class, &[(SENTENCEPIECE_FILE, &model.encode_to_vec())]).unwrap();
        prop_assert!(model.pieces.iter().zip(0..).all(|(piece, id)| tokenizer.token_to_id(&piece.text) == Some(id)));
        let encoding = tokenizer.encode(&*text, false).unwrap();
        prop_assert_eq!(tokenizer.decode(encoding.get_ids(), true).unwrap(), text);
    }

    #[test]
    fn damaged_pieces_are_refused_or_give_a_tokenizer_that_has_them_all(
        class in select(&["Llama", "Mistral"][..]),
        place: Index,
        byte: u8,
    ) {
        let mut file = PIECES.to_vec();
        *place.get_mut(&mut file) = byte;
        if let Ok(tokenizer) = converted(class, &[(SENTENCEPIECE_FILE, &file)]) {
            prop_assert_eq!(tokenizer.get_vocab_size(false), Model::decode(&file[..]).unwrap().pieces.len());
        }
    }

    #[test]
    fn merges_read_as_they_were_written_whatever_ends_their_lines(
        pairs in vec(("[#a-cĠ]{1,3}", "[#a-cĠ]{1,3}"), 0..6),
        header in select(&["", "#version: 0.2\n"][..]),
        end in select(&["\n", "\r\n", "\n\n"][..]),
    ) {
        let lines = pairs.iter().map(|(left, right)| format!("{left} {right}{end}"));
        let text = header.to_owned() + &String::from_iter(lines);
        let expected = Vec::from_iter(pairs.iter().map(|(left, right)| (&**left, &**right)));
        prop_assert_eq!(byte_level::merges(&text).unwrap(), expected);
    }

    #[test]
    fn any_merges_are_refused_or_make_only_tokens_of_the_vocabulary(merges in "([abé]{0,2} [abé ]{0,2}\n){0,3}") {
        let vocabulary = br#"{"a": 0, "b": 1, "ab": 2, "ba": 3, "aa": 4, "aba": 5}"#;
        if let Ok(tokenizer) = converted("Qwen2", &[(VOCABULARY_FILE, vocabulary), (MERGES_FILE, merges.as_bytes())]) {
            prop_assert!(merges.lines().all(|line| tokenizer.token_to_id(&line.replace(' ', "")).is_some()));
        }
    }

    #[test]
    fn a_word_has_the_number_of_its_line_and_an_added_token_the_next_with_a_warning_if_another_is_stated(
        words in btree_set("(##)?[a-c字]{1,3}", 0..8),
        end in select(&["\n", "\r\n"][..]),
        stated in 0..14u32,
    ) {
        let marks = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].map(String::from);
        let words = Vec::from_iter(marks.into_iter().chain(words));
        let (list, settings) = (words.join(end), json!({"added_tokens_decoder": {stated.to_string(): {"content": "<x>"}}}).to_string());
        let made = reconciled("Bert", &[(WORDPIECE_FILE, list.as_bytes()), (TOKENIZER_CONFIG_FILE, settings.as_bytes())]).unwrap();
        prop_assert_eq!(made.warnings.is_empty(), stated as usize == words.len());
        let (tokenizer, all) = (Tokenizer::from_bytes(made.json).unwrap(), words.iter().map(String::as_str).chain(["<x>"]));
        prop_assert!(all.zip(0..).all(|(word, id)| tokenizer.token_to_id(word) == Some(id)));
    }

    #[test]
    fn any_settings_are_refused_or_leave_a_tokenizer_that_spells_plain_text(
        class in select(&["Llama", "CodeLlama", "GPT2", "Qwen2", "Roberta", "Bert", "Own"][..]),
        changes in vec((select(KEYS), select(values())), 0..4),
    ) {
        let mut settings = Value::from_iter(changes);
        settings["tokenizer_class"] = format!("{class}Tokenizer").into();
        let Ok(made) = with_settings(SAVED, settings) else { return Ok(()) };
        let tokenizer = crate::Tokenizer::from_bytes(&made.json).unwrap();
        let text = tokenizer.continuation(&tokenizer.encode("a slow river").unwrap());
        prop_assert_eq!(text.trim(), "a slow river");
    }
}

const KEYS: &[&str] = &[
    "added_tokens_decoder",
    "eos_token",
    "unk_token",
    "image_token",
    "extra_special_tokens",
    "additional_special_tokens",
    "add_prefix_space",
    "legacy",
    "auto_map",
];

fn values() -> Vec<Value> {
    let token = json!({"content": "<x>", "lstrip": true});
    let values = json!([null, true, false, 7, "", "<x>", [], ["<x>", null], {}, token, {"1": token}, {"999": {}}]);
    serde_json::from_value(values).unwrap()
}
