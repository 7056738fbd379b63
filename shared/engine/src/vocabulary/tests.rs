use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use prost::Message;
use tiltyard_domain::artifact::Role;

use super::{
    sentencepiece::{Model, Piece},
    *,
};
use crate::checkpoint::MERGES_FILE;

const PIECES: &[u8] =
    include_bytes!("../../../../integration-tests/fixtures/vocabularies/tokenizer.model");

fn converted(class: &str, given: &[(&'static str, &[u8])]) -> Result<Tokenizer, ModelError> {
    let config = json!({
        "architectures": [format!("{class}ForSequenceClassification")], "vocab_size": 8,
        "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 8,
    });
    let architecture = Architecture::recognize(config.as_object().unwrap(), Role::Reward)?;
    let mut files = SmallFiles::default();
    if class == "Llama" {
        files.insert(TOKENIZER_CONFIG_FILE, br#"{"tokenizer_class": "LlamaTokenizer"}"#.to_vec());
    }
    given.iter().for_each(|&(name, bytes)| files.insert(name, bytes.to_vec()));
    Ok(Tokenizer::from_bytes(convert(&files, &architecture)?).unwrap())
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
        (PIECES, json!({"added_tokens_decoder": {"999": {"content": "<x>"}}}), "stated id, 999"),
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
    fn a_word_has_the_number_of_its_line_and_an_added_token_its_stated_one(
        words in btree_set("(##)?[a-c字]{1,3}", 0..8),
        end in select(&["\n", "\r\n"][..]),
        stated in 0..14u32,
    ) {
        let marks = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].map(String::from);
        let words = Vec::from_iter(marks.into_iter().chain(words));
        let (list, settings) = (words.join(end), json!({"added_tokens_decoder": {stated.to_string(): {"content": "<x>"}}}).to_string());
        let tokenizer = converted("Bert", &[(WORDPIECE_FILE, list.as_bytes()), (TOKENIZER_CONFIG_FILE, settings.as_bytes())]);
        prop_assert_eq!(tokenizer.is_ok(), stated as usize == words.len());
        if let Ok(tokenizer) = tokenizer {
            let all = words.iter().map(String::as_str).chain(["<x>"]);
            prop_assert!(all.zip(0..).all(|(word, id)| tokenizer.token_to_id(word) == Some(id)));
        }
    }
}
