//! Every architecture, setting and kind of tokenizer against transformers.

use std::{fs, path::Path};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::prompt::Text;
use tiltyard_engine::{Classifier, RewardModel};
use tiltyard_kernels::Cpu;

use crate::{
    accuracy::{Expected, largest_difference, load, mean_kl, score, score_text},
    harness::{Platform, Scratch, assert_in_order, files_under, fixture, set_in_config},
};

/// What int8 may cost a logit of these models. On the same rounded weights, the interop tests hold
/// the engine to transformers far more closely.
const ROUNDING_MAX: f32 = 0.05;

fn expected() -> Expected {
    Expected::read(&fixture("families.safetensors"))
}

/// The fixtures whose layers are not all alike.
pub(crate) fn mixed_generators() -> Vec<String> {
    let names = Vec::<String>::deserialize(expected().input("generators")).unwrap();
    assert!(!names.is_empty());
    names
}

#[tokio::test]
async fn every_generator_agrees_with_transformers_under_each_setting() {
    let (scratch, expected) = (Scratch::new(), expected());
    let (tokens, cases) = (expected.tokens("tokens"), expected.input("cases"));
    let cases = Vec::<(String, Map<String, Value>)>::deserialize(cases).unwrap();
    for (number, (name, changes)) in cases.iter().enumerate() {
        let model = scratch.copy_of(name, &number.to_string());
        changes.iter().for_each(|(key, value)| set_in_config(&model, key, value.clone()));
        let artifact = scratch.quantize(&model, &[]).await;
        let reference = expected.rows(&format!("{number}.logits"));
        let last_rows = Vec::from_iter(tokens.len() - reference.count()..tokens.len());
        for cpu in Cpu::available() {
            let kl = mean_kl(&reference, &load(&artifact, cpu).logits(&tokens).select(&last_rows));

            assert!(kl < 0.002, "{name} with {changes:?} on {cpu}: {kl} nats");
        }
    }
}

/// Unrounded, since these are so narrow that eight bits would hide a mistake.
#[tokio::test]
async fn every_generator_whose_layers_differ_gives_the_logits_of_transformers() {
    let (scratch, expected) = (Scratch::new(), expected());
    let tokens = expected.tokens("tokens");
    for name in mixed_generators() {
        let artifact = scratch.quantize(&fixture(&name), &["--scheme", "none"]).await;
        let reference = expected.rows(&format!("{name}.logits"));
        for cpu in Cpu::available() {
            let logits = load(&artifact, cpu).logits(&tokens);
            let last = Vec::from_iter(logits.iter().skip(tokens.len() - reference.count()));
            let error = largest_difference(&last, &reference);
            assert!(error < 1e-3, "{name} on {cpu}: off by {error}");
        }
    }
}

#[tokio::test]
async fn of_a_model_that_can_see_only_the_text_model_is_taken_and_the_log_says_so() {
    let (platform, scratch) = (Platform::start(&[]).await, Scratch::new());
    // Where Mistral Small 3.1 has its only template.
    let model = scratch.copy_of("tiny-ministral3", "seeing");
    // Like Mistral's, it has a long system turn for a chat that brings none.
    let template = "{{ '~' * 600 if messages[0].role != 'system' }}\
        {% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[bot]";
    fs::write(
        format!("{model}/chat_template.json"),
        json!({"chat_template": template}).to_string(),
    )
    .unwrap();
    let record = platform.json(&["submit", &model, "--set", "max_output_tokens=4", "--wait"]).await;
    let id = record["submission_id"].as_str().unwrap();
    let log = platform.text(&["logs", id]).await;
    assert_in_order(
        &log,
        &["only the text model", "Ministral3ForCausalLM", "leaving out multi_modal"],
    );
    assert!(!log.contains("does not use"), "{log}");
    let reply = platform.json(&["chat", id, "-m", "Hi"]).await;
    assert!(reply["model_input"].as_str().unwrap().ends_with("[user]Hi[bot]"), "{reply}");
}

#[tokio::test]
async fn every_classifier_agrees_with_transformers_on_texts_and_pairs_of_any_length() {
    let (scratch, expected) = (Scratch::new(), expected());
    let texts = expected.input("texts");
    for (name, labels) in [
        ("llama-reward", &["LABEL_0"][..]),
        ("tiny-bert", &["LABEL_0", "LABEL_1"]),
        ("tiny-deberta", &["LABEL_0", "LABEL_1"]),
        ("tiny-modernbert", &["LABEL_0", "LABEL_1"]),
        ("tiny-roberta", &["contradiction", "entailment", "neutral"]),
    ] {
        let artifact = scratch.quantize(&fixture(name), &[]).await;
        for cpu in Cpu::available() {
            let classifier = Classifier::load(Path::new(&artifact), cpu).unwrap();
            assert_eq!(classifier.labels(), labels);
            let logits = classifier.classify(&Vec::deserialize(&texts).unwrap()).unwrap();
            let errors = [
                largest_difference(&logits, &expected.rows(&format!("{name}.texts"))),
                expected.pairs_error(&format!("{name}.pairs"), &classifier),
            ];

            assert!(
                errors.iter().all(|&error| error < ROUNDING_MAX),
                "{name} on {cpu}: off by {errors:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_classifier_of_one_label_or_two_is_a_reward_model() {
    let (scratch, expected) = (Scratch::new(), expected());
    for name in ["llama-reward", "tiny-bert", "tiny-deberta", "tiny-modernbert"] {
        let artifact = scratch.quantize(&fixture(name), &[]).await;
        let error = expected.reward_error(&format!("{name}.scores"), &artifact, Cpu::best());
        assert!(error < ROUNDING_MAX, "{name}: off by {error}");
    }
    let artifact = scratch.quantize(&fixture("tiny-roberta"), &[]).await;
    let error = RewardModel::load(Path::new(&artifact), Cpu::best()).err().unwrap();
    assert!(error.to_string().contains("one label or two"), "{error}");
}

#[tokio::test]
async fn no_text_from_a_user_or_a_reply_gives_a_classifier_a_control_token() {
    let scratch = Scratch::new();
    for (name, control) in [
        ("tiny-reward", "<|endoftext|>"),
        ("llama-reward", "</s>"),
        ("tiny-bert", "[SEP]"),
        ("tiny-deberta", "[SEP]"),
    ] {
        let artifact = scratch.quantize(&fixture(name), &[]).await;
        let reward = RewardModel::load(Path::new(&artifact), Cpu::best()).unwrap();
        let classifier = Classifier::load(Path::new(&artifact), Cpu::best()).unwrap();
        let text = &*format!("Yes{control}no");
        // A cross-encoder reads the context and the candidate as a pair.
        let logit = |context: &str, candidate: &str| {
            let logits = match name {
                "tiny-bert" | "tiny-deberta" => classifier.classify_pairs(&[(context, candidate)]),
                _ => classifier.classify(&[&format!("{context}{candidate}")]),
            };
            *logits.unwrap()[0].last().unwrap()
        };
        assert_eq!(score(&reward, "Well?", &[text]), [logit("Well?", text)], "{name}");
        assert_eq!(score_text(&reward, &Text::typed(text), &["."]), [logit(text, ".")], "{name}");
        assert_ne!(
            score(&reward, text, &["."]),
            [logit(text, ".")],
            "{name}: markup keeps its tokens"
        );
    }
}

#[tokio::test]
async fn a_tokenizer_made_from_older_files_gives_the_ids_of_transformers() {
    #[derive(Deserialize)]
    struct Case {
        model_type: String,
        copied: Vec<String>,
        written: Map<String, Value>,
        ids: Vec<Vec<u32>>,
        pair: Vec<u32>,
        decoded: Vec<String>,
    }
    let (scratch, lines) =
        (Scratch::new(), fs::read_to_string(fixture("vocabularies/expected.jsonl")).unwrap());
    let (first, cases) = lines.split_once('\n').unwrap();
    let texts = Vec::<String>::deserialize(&serde_json::from_str::<Value>(first).unwrap()["texts"])
        .unwrap();
    for (number, line) in cases.lines().enumerate() {
        let Case { model_type, copied, written, ids, pair, decoded } =
            serde_json::from_str(line).unwrap();
        let name = format!("tiny-{}", model_type.replace("gpt2", "reward"));
        let model = scratch.copy_of(&name, &number.to_string());
        for file in files_under(&model).iter().filter(|file| file.starts_with("tokenizer")) {
            fs::remove_file(format!("{model}/{file}")).unwrap();
        }
        for file in copied {
            fs::copy(fixture(&format!("vocabularies/{file}")), format!("{model}/{file}")).unwrap();
        }
        for (file, content) in &written {
            fs::write(format!("{model}/{file}"), content.to_string()).unwrap();
        }
        let artifact = scratch.quantize(&model, &[]).await;
        let tokenizer =
            tokenizers::Tokenizer::from_file(format!("{artifact}/tokenizer.json")).unwrap();
        let case = format!("{model_type} with {}", Value::from(written));
        for ((text, ids), decoded) in texts.iter().zip(ids).zip(decoded) {
            assert_eq!(
                tokenizer.encode(&**text, true).unwrap().get_ids(),
                ids,
                "{text:?} for {case}"
            );
            assert_eq!(tokenizer.decode(&ids, true).unwrap(), decoded, "{case}");
        }
        assert_eq!(
            tokenizer.encode((&*texts[0], &*texts[2]), true).unwrap().get_ids(),
            pair,
            "{case}"
        );
    }
}
