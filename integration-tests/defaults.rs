//! What a bare spec comes to, and what its replies say of themselves.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tiltyard_engine::Tokenizer;

use crate::{
    harness::{Platform, Predictor, Scratch, assert_in_order, fixture},
    prompts::{CHATML, serve},
};

const PREDICT: &str = "/v1/models/m:predict";

fn with_template(scratch: &Scratch, name: &str, template: &str) -> String {
    let model = scratch.copy_of(name, name);
    fs::write(format!("{model}/chat_template.jinja"), template).unwrap();
    model
}

fn said(text: &str) -> Value {
    json!([{"sender": "User", "message": text}])
}

#[tokio::test]
async fn a_bare_spec_settles_by_its_models_and_stays_open_for_a_resubmission() {
    let (platform, scratch) = (Platform::start(&[]).await, Scratch::new());
    let model = with_template(&scratch, "odd-llama", CHATML);
    let settings = |record: &Value| {
        let params = &record["generation_params"];
        let sizes = ["max_input_tokens", "max_output_tokens", "best_of"].map(|name| &params[name]);
        json!([record["formatter"]["preset"], params["stopping_words"], sizes])
    };
    let expected = json!(["chat_template", [], [128, 128, 1]]);
    assert_eq!(settings(&platform.json(&["submit", &model, "--dry-run"]).await), expected);
    let id = platform.submit(&[&model]).await;
    let record = platform.at_rest(&id).await;
    assert_eq!(settings(&record), expected);

    let history = platform.json(&["history", &id]).await;
    let newer = history.as_array().unwrap().iter().filter(|fact| fact["schema_version"] != 1);
    assert_eq!(
        Vec::from_iter(newer.map(|fact| &fact["type"])),
        ["accepted", "quantized", "scored"]
    );

    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let changes = ["--set", &reward, "--set", "formatter=pygmalion", "--wait"];
    let second = platform.json(&[&["resubmit", &id][..], &changes].concat()).await;
    assert_eq!(settings(&second), json!([null, ["\n"], [128, 128, 4]]));
    assert_eq!(second["reward_formatter"], second["formatter"]);
}

#[tokio::test]
async fn the_record_and_the_command_line_say_what_was_cut() {
    let platform = Platform::start(&[]).await;
    let limits =
        ["--set", "max_output_tokens=1", "--set", "max_input_tokens=100", "--set", "temperature=0"];
    let cut = platform.submit(&[&[&*fixture("tiny-llama")][..], &limits].concat()).await;
    let record = platform.at_rest(&cut).await;
    assert_eq!(record["truncated_reply_ratio"], 1.0);
    assert!(record["truncated_prompt_ratio"].as_f64().unwrap() > 0.0, "{record}");
    let output = platform.output(&["chat", &cut, "-m", &"~".repeat(200)]).await;
    assert_in_order(
        &String::from_utf8_lossy(&output.stderr),
        &["did not read", "characters of the oldest turn", "cut off at max_output_tokens"],
    );

    let whole = platform.json(&["resubmit", &cut, "--set", "max_input_tokens=null"]).await;
    let record = platform.at_rest(whole["submission_id"].as_str().unwrap()).await;
    assert_eq!(record["truncated_prompt_ratio"], 0.0);

    let battle = platform.json(&["arena", "battle", &"~".repeat(200)]).await;
    let flags = ["conversation_cut", "hit_limit_a", "hit_limit_b"].map(|flag| &battle[flag]);
    assert_eq!(flags, [true; 3]);
    let vote = platform.json(&["arena", "vote", battle["battle_id"].as_str().unwrap(), "a"]).await;
    for side in ["a", "b"] {
        let is_cut = vote[format!("dropped_{side}")]["cut_turn_chars"].is_u64();
        assert_eq!(is_cut, vote[format!("model_{side}")] == cut, "{vote}");
    }
}

#[tokio::test]
async fn a_long_card_is_read_whole_and_a_request_may_lower_the_limits() {
    let scratch = Scratch::new();
    let predictor =
        serve(&scratch, &with_template(&scratch, "tiny-llama", CHATML), json!({})).await;
    let (card, seed) = ("~".repeat(940), 1);
    let chat = json!({"memory": card, "chat_history": said("Hi"), "seed": seed});
    let reply = predictor.post(PREDICT, &chat).await;
    let expected = format!(
        "<|im_start|>system\n{card}<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant"
    );
    assert_eq!(
        (&reply["model_input"], &reply["dropped"]["memory_chars"]),
        (&json!(expected), &json!(0))
    );

    let limits = json!({"max_input_tokens": 512, "max_output_tokens": 1});
    let lowered =
        predictor.post(PREDICT, &json!({"instances": [chat], "parameters": limits})).await;
    let reply = &lowered["predictions"][0];
    assert_eq!(
        (&reply["dropped"]["memory_chars"], &reply["hit_limit"]),
        (&json!(940 - 256), &json!(true))
    );
}

#[tokio::test]
async fn a_reward_model_with_a_chat_template_reads_the_whole_chat_and_a_closed_reply() {
    let scratch = Scratch::new();
    let template =
        CHATML.replace("<|im_start|>assistant\n", "{{ 'open' if add_generation_prompt }}");
    let reward = scratch.quantize(&with_template(&scratch, "llama-reward", &template), &[]).await;
    let model = scratch.quantize(&fixture("tiny-llama"), &[]).await;
    let predictor = Predictor::start(&model, &["--reward", &reward]).await;
    let question = "~".repeat(300);
    let chat = json!({"memory": "M", "prompt": "P", "chat_history": said(&question), "seed": 1});

    let reply = predictor.post(PREDICT, &chat).await;
    let best = reply["model_output"].as_str().unwrap();
    let turns = [("system", "M\nP"), ("user", &question), ("assistant", best)];
    let expected =
        turns.map(|(role, text)| format!("<|im_start|>{role}\n{text}<|im_end|>\n")).concat();
    assert_eq!(reply["reward_input"], expected);
    assert_eq!(reply["candidates"].as_array().unwrap().len(), 4);
    // Alone, a reply shares nothing, and gets the same score.
    let alone =
        predictor.post("/v1/models/m:rank", &json!({"chat": chat, "replies": [best]})).await;
    assert_eq!(alone["scores"][0], reply["candidates"][0]["score"]);
}

#[tokio::test]
async fn a_replys_likelihood_is_that_of_its_tokens_within_the_whole_text() {
    const REPLY: &str = "the sea is calm";
    let scratch = Scratch::new();
    let model = fixture("tiny-mistral");
    let predictor = serve(&scratch, &model, json!({"formatter": "empty"})).await;
    let tokenizer = Tokenizer::load(Path::new(&model)).unwrap();
    let [prompt, whole, alone] =
        ["Hi\n", &format!("Hi\n{REPLY}"), REPLY].map(|text| tokenizer.encode(text).unwrap());
    assert_ne!(whole[prompt.len()..], alone[1..], "alone, it would gain a space");

    let echo = predictor
        .complete(&json!({"prompt": whole, "max_tokens": 0, "echo": true, "logprobs": 0}))
        .await;
    let own = &echo["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap()[prompt.len()..];
    let mean = own.iter().map(|logprob| logprob.as_f64().unwrap()).sum::<f64>() / own.len() as f64;
    let request = json!({"chat": {"chat_history": said("Hi")}, "replies": [REPLY]});
    let score = predictor.post("/v1/models/m:rank", &request).await["scores"][0].as_f64().unwrap();
    assert!((score - mean).abs() < 1e-4, "{score} {mean}");
}
