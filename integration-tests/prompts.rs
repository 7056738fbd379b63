//! From a spec and a chat to tokens: previews, chat templates, and tokenizers as people ship them.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tiltyard_domain::{chat::ChatRequest, failure::Failure, spec::Settings};
use tiltyard_engine::{
    Tokenizer,
    prompter::{Preview, Prompter, TurnEnd, model_traits, preview, preview_reward},
};
use tiltyard_formats::spec::Written;
use tiltyard_kernels::Cpu;

use crate::{
    accuracy::load,
    harness::{Predictor, Scratch, assert_in_order, fixture, program, read_json},
};

pub(crate) const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
    {% endfor %}<|im_start|>assistant\n";

fn change(model: &str, file: &str, change: impl FnOnce(&mut Value)) {
    let mut json = read_json(format!("{model}/{file}"));
    change(&mut json);
    fs::write(format!("{model}/{file}"), json.to_string()).unwrap();
}

fn tokenizer(model: &str) -> Tokenizer {
    Tokenizer::load(Path::new(model)).unwrap()
}

pub(crate) fn settings(model: &str, context: usize, mut spec: Value) -> Settings {
    spec["model_repo"] = json!(model);
    let traits = model_traits(Path::new(model), context).unwrap();
    Written::from_json(spec).resolve().unwrap().settle(traits, None)
}

fn look(model: &str, context: usize, spec: Value) -> Result<Preview, Failure> {
    preview(Path::new(model), &tokenizer(model), context, &settings(model, context, spec))
}

pub(crate) async fn serve(scratch: &Scratch, model: &str, spec: Value) -> Predictor {
    let artifact = scratch.quantize(model, &[]).await;
    fs::write(scratch.path("spec.json"), spec.to_string()).unwrap();
    Predictor::start(&artifact, &["--spec", &scratch.path("spec.json")]).await
}

async fn say(predictor: &Predictor, name: &str, text: &str) -> Value {
    let messages = json!([{"role": "system", "content": text}, {"role": "user", "name": name, "content": text}]);
    predictor.post("/v1/chat/completions", &json!({"messages": messages, "best_of": 1})).await
}

fn prompt_tokens(answer: &Value) -> usize {
    answer["usage"]["prompt_tokens"].as_u64().unwrap() as usize
}

#[test]
fn a_preview_shows_the_prompt_and_what_truncation_dropped() {
    let model = fixture("tiny-llama");
    let short = look(&model, 8192, json!({"max_input_tokens": 512})).unwrap();
    assert_in_order(
        &short.prompt,
        &["Odile's Persona: Odile runs", "####\n\n<START>\n", "there?\nOdile:"],
    );
    assert_eq!(
        (short.tokens, short.window),
        (tokenizer(&model).encode(&short.prompt).unwrap().len(), 512)
    );
    assert!(short.tokens <= 512 && short.dropped.prompt_chars > 0 && short.dropped.whole_turns > 0);
    assert_eq!((short.dropped.memory_chars, short.warnings), (0, vec![]));

    let whole = look(&model, 8192, json!({})).unwrap();
    assert_eq!(whole.dropped, Default::default());

    let (settings, reward) =
        (settings(&model, 8192, json!({"reward_formatter": "chatml"})), fixture("tiny-reward"));
    let reward = preview_reward(Path::new(&reward), &tokenizer(&reward), 320, &settings).unwrap();
    assert!(reward.window == 192 && reward.tokens <= 192);
    assert_in_order(&reward.warnings.join("\n"), &["reward_formatter has <|im_end|>", "ChatML"]);
}

#[test]
fn a_preview_warns_of_what_does_not_suit_the_model() {
    let scratch = Scratch::new();
    let model = scratch.copy_of("tiny-llama", "model");
    fs::write(format!("{model}/chat_template.jinja"), CHATML).unwrap();
    let params = json!({"stopping_words": ["<|im_end|>", "</s>"], "eos_token_id": [383, 384], "max_input_tokens": 2048, "max_output_tokens": 64});
    let warnings = look(&model, 1024, json!({"formatter": "llama3", "generation_params": params}))
        .unwrap()
        .warnings;
    assert_eq!(warnings.len(), 5, "{warnings:#?}");
    assert_in_order(
        &warnings.join("\n"),
        &[
            "marks turns with <|im_end|> <|im_start|>",
            "<|eot_id|>",
            "markup of Llama 3",
            "stopping_words has </s>,",
            "eos_token_id 384",
            "leaves only 960",
        ],
    );
    for formatter in ["chatml", "chat_template"] {
        assert_eq!(look(&model, 1024, json!({"formatter": formatter})).unwrap().warnings, [""; 0]);
    }
    assert_eq!(
        look(&model, 80, json!({"formatter": "pygmalion", "max_output_tokens": 64}))
            .unwrap_err()
            .code,
        "window_too_small"
    );
}

#[test]
fn a_preview_warns_of_tokens_without_a_row() {
    let model = fixture("tiny-llama");
    let spec = settings(&model, 1024, json!({}));
    let mut tokenizer = tokenizer(&model);
    tokenizer.limit_to(tokenizer.size() - 2);
    let warnings = preview(Path::new(&model), &tokenizer, 1024, &spec).unwrap().warnings;
    assert_in_order(&warnings.join("\n"), &["no embedding row for the last 2 "]);
}

#[tokio::test]
async fn a_chat_template_is_found_in_either_file_or_its_absence_is_explained() {
    let scratch = Scratch::new();
    let model = scratch.copy_of("tiny-mistral", "model");
    let spec = json!({"formatter": "chat_template"});
    let failure = look(&model, 1024, spec.clone()).unwrap_err();
    assert_eq!(failure.code, "unusable_chat_template");
    fs::write(scratch.path("spec.json"), spec.to_string()).unwrap();
    let artifact = scratch.quantize(&model, &[]).await;
    let arguments = ["--model", &artifact, "--port", "0", "--spec", &scratch.path("spec.json")];
    let output = program("tiltyard-predictor").args(arguments).output().await.unwrap();
    assert_in_order(
        &String::from_utf8_lossy(&output.stderr),
        &["has no chat template", "Set formatter"],
    );

    let template = |mark| {
        format!(
            "{{{{ bos_token }}}}{mark}{{% for m in messages %}}{{{{ m.content + eos_token }}}}{{% endfor %}}"
        )
    };
    let starts_with = |mark| {
        let prompt = look(&model, 1024, spec.clone()).unwrap().prompt;
        assert!(prompt.starts_with(&format!("<s>{mark}")) && prompt.ends_with("?</s>"), "{prompt}");
    };
    change(&model, "tokenizer_config.json", |config| {
        config["chat_template"] = json!(template("A"))
    });
    starts_with("A");
    change(&model, "tokenizer_config.json", |config| {
        config["eos_token"] = json!({"content": "</s>"});
        config["chat_template"] = json!([{"name": "tool_use", "template": ""}, {"name": "default", "template": template("B")}]);
    });
    starts_with("B");
    fs::write(format!("{model}/chat_template.jinja"), template("C")).unwrap();
    starts_with("C");
}

#[tokio::test]
async fn a_control_token_is_one_in_markup_and_plain_text_when_a_user_types_it() {
    let scratch = Scratch::new();
    let model = scratch.copy_of("tiny-llama", "model");
    fs::write(format!("{model}/chat_template.jinja"), CHATML).unwrap();
    // This vocabulary spells both alike, but only the first is a control token.
    let (control, twin) = ("<|im_end|>", "<|im_end|<");
    assert!(
        tokenizer(&model).encode(control).unwrap().len() == 1
            && tokenizer(&model).encode(twin).unwrap().len() > 5
    );
    for formatter in ["chatml", "chat_template"] {
        let predictor = serve(&scratch, &model, json!({"formatter": formatter})).await;
        let chat = json!({"user_name": twin, "memory": twin, "chat_history": [{"sender": "user", "message": twin}]});
        let prompt = predictor.post("/v1/models/m:predict", &chat).await["model_input"].take();
        let raw = predictor.complete(&json!({"prompt": prompt})).await;
        assert_eq!(prompt_tokens(&say(&predictor, control, control).await), prompt_tokens(&raw));
        assert_eq!(prompt_tokens(&predictor.complete(&json!({"prompt": control})).await), 1);
    }
}

#[tokio::test]
async fn a_token_without_a_row_and_settings_left_by_training_change_no_prompt() {
    let scratch = Scratch::new();
    let model = scratch.copy_of("tiny-llama", "model");
    change(&model, "tokenizer.json", |file| {
        let mut token = file["added_tokens"][0].clone();
        (token["id"], token["content"], token["special"]) =
            (json!(384), json!("clock"), json!(false));
        file["added_tokens"].as_array_mut().unwrap().push(token.clone());
        token["content"] = json!("<|spare|>");
        file["added_tokens"].as_array_mut().unwrap().push(token);
        file["truncation"] =
            json!({"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0});
        file["padding"] = json!({"strategy": {"Fixed": 128}, "direction": "Right", "pad_to_multiple_of": null,
            "pad_id": 0, "pad_type_id": 0, "pad_token": "<|endoftext|>"});
    });
    let (predictor, text) =
        (serve(&scratch, &model, json!({})).await, "The clock <|spare|> was slow.");
    assert!(tokenizer(&model).encode(text).unwrap().iter().any(|&token| token >= 384));
    let answer = predictor.complete(&json!({"prompt": text})).await;
    assert_eq!(
        prompt_tokens(&answer),
        tokenizer(&fixture("tiny-llama")).encode(text).unwrap().len()
    );
    assert!(prompt_tokens(&say(&predictor, "You", text).await) > prompt_tokens(&answer));
}

#[tokio::test]
async fn spare_rows_are_never_sampled_or_offered() {
    let (scratch, model) = (Scratch::new(), fixture("tiny-mistral"));
    assert!(tokenizer(&model).size() < 390);
    let request = json!({"prompt": "The", "n": 8, "max_tokens": 50, "temperature": 100, "logprobs": 20, "ignore_eos": true, "seed": 1});
    let answer = serve(&scratch, &model, json!({})).await.complete(&request).await;
    // A row that no token names reads as nothing.
    for choice in answer["choices"].as_array().unwrap() {
        assert!(!choice["logprobs"]["tokens"].as_array().unwrap().contains(&json!("")));
        assert!(
            choice["logprobs"]["top_logprobs"]
                .as_array()
                .unwrap()
                .iter()
                .all(|top| top.get("").is_none())
        );
    }
}

#[tokio::test]
async fn a_reply_ends_at_a_token_that_any_file_the_spec_or_the_formatter_names() {
    let scratch = Scratch::new();
    let plain = load(&scratch.quantize(&fixture("tiny-llama"), &[]).await, Cpu::best());
    let prompt = plain.tokenizer.encode("Hi").unwrap();
    let (first, _) = Cpu::best().top_k(plain.logits(&prompt).row(prompt.len() - 1), 1)[0];
    let vocabulary = read_json(fixture("tiny-llama/tokenizer.json"))["model"]["vocab"].take();
    let (name, _) = vocabulary.as_object().unwrap().iter().find(|(_, id)| *id == first).unwrap();
    // The end of the bot's template ends a reply, as a control token or as words.
    let as_control = json!([{"id": first, "content": name, "special": true, "normalized": false,
        "single_word": false, "lstrip": false, "rstrip": false}]);
    for (file, key, value, tokens) in [
        ("tokenizer.json", "added_tokens", as_control, 1),
        ("config.json", "eos_token_id", json!(first), 1),
        ("generation_config.json", "eos_token_id", json!([2, first]), 1),
        ("tokenizer_config.json", "eos_token", json!({"content": name}), 1),
        ("spec", "eos_token_id", json!(first), 1),
        ("formatter", "eos_token_id", json!(null), 1),
        ("nowhere", "eos_token_id", json!(null), 2),
    ] {
        let model = scratch.copy_of("tiny-llama", file);
        let end = if matches!(file, "tokenizer.json" | "formatter") { name } else { "" };
        let formatter = json!({"preset": "empty", "user_template": "{message}", "bot_template": format!("{{message}}{end}")});
        let mut spec = json!({"formatter": formatter, "generation_params": {"temperature": 0, "max_output_tokens": 2, "stopping_words": []}});
        if file.ends_with(".json") {
            change(&model, file, |json| json[key] = value);
        } else {
            spec["generation_params"][key] = value;
        }
        let answer = say(&serve(&scratch, &model, spec).await, "You", "Hi").await;
        assert_eq!(answer["usage"]["completion_tokens"], tokens, "{file}");
    }
}

#[test]
fn a_turn_ends_at_the_control_tokens_or_the_words_that_lead_to_the_next() {
    let scratch = Scratch::new();
    let model = scratch.copy_of("tiny-llama", "model");
    fs::write(format!("{model}/chat_template.jinja"), CHATML).unwrap();
    let (tokenizer, chat) =
        (tokenizer(&model), ChatRequest { bot_name: "Ada".to_owned(), ..Default::default() });
    for (formatter, tokens, words) in [
        (json!(null), &[2, 1][..], &[][..]),
        (json!("chatml"), &[2, 1, 2], &[]),
        (json!({"preset": "chatml", "bot_template": "{message}\n"}), &[1], &["\n"]),
        (json!("pygmalion"), &[], &["\nYou:", "\nAda:"]),
    ] {
        let settings = settings(&model, 1024, json!({"formatter": formatter}));
        let prompter = Prompter::load(Path::new(&model), &tokenizer, 1024, &settings).unwrap();
        let expected = TurnEnd {
            tokens: tokens.to_vec(),
            words: words.iter().map(ToString::to_string).collect(),
        };
        assert_eq!(prompter.turn_end(&tokenizer, &chat), expected, "{formatter}");
    }
}

#[test]
fn a_truncated_prompt_has_one_begin_token_whether_or_not_its_template_spells_it() {
    let model = fixture("tiny-mistral");
    for memory_template in ["{memory}", "<s>{memory}"] {
        let preview =
            look(&model, 1024, json!({"formatter": {"memory_template": memory_template}})).unwrap();
        let tokens = tokenizer(&model).encode(&preview.prompt).unwrap();
        assert!(preview.dropped.whole_turns > 0 && preview.tokens == tokens.len());
        assert_eq!(tokens.iter().rposition(|&token| token == 1), Some(0));
    }
}

#[tokio::test]
async fn a_repetition_penalty_steers_greedy_decoding_away_from_the_prompt_and_the_reply() {
    let scratch = Scratch::new();
    let predictor = serve(&scratch, &fixture("tiny-llama"), json!({})).await;
    let repeats = async |penalty| {
        let request = json!({"prompt": Vec::from_iter(3..60), "max_tokens": 30, "temperature": 0, "echo": true,
            "logprobs": 0, "ignore_eos": true, "repetition_penalty": penalty});
        let tokens = predictor.complete(&request).await["choices"][0]["logprobs"]["tokens"].take();
        let whole = |token: &&Value| token.as_str().unwrap().is_ascii();
        let tokens: Vec<_> = tokens.as_array().unwrap().iter().filter(whole).collect();
        (0..tokens.len()).filter(|&at| tokens[..at].contains(&tokens[at])).count()
    };
    assert!(repeats(1).await > 0);
    assert_eq!(repeats(10).await, 0);
}

#[tokio::test]
async fn a_character_that_the_token_limit_splits_is_left_out() {
    let scratch = Scratch::new();
    let predictor = serve(&scratch, &fixture("tiny-mistral"), json!({})).await;
    let request = json!({"prompt": "The", "n": 64, "max_tokens": 2, "logprobs": 0, "seed": 1});
    let choices = predictor.complete(&request).await["choices"].take();
    let choices = choices.as_array().unwrap();
    let split: Vec<_> =
        choices.iter().filter(|choice| choice["logprobs"]["tokens"][1] == "\u{fffd}").collect();
    assert!(!split.is_empty());
    assert!(split.iter().all(|choice| !choice["text"].as_str().unwrap().ends_with('\u{fffd}')));
}
