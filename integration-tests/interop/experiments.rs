//! Verdicts on real models, the default judge's architecture, and exports in transformers.

use std::fs;

use serde_json::{Value, json};

use super::{succeed, tool};
use crate::{
    gateway::Api,
    harness::{Cli, Platform, Predictor, Scratch, fixture, repository},
};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

async fn python(script: &str, arguments: &[&str]) -> String {
    let script = repository(&format!("integration-tests/interop/{script}"));
    let printed = succeed(tool("python").arg(script).args(arguments)).await;
    printed.lines().last().unwrap_or_default().to_owned()
}

/// The outcome, and the leader's label.
async fn compare(cli: &Cli, arguments: &[&str]) -> [String; 2] {
    let common = ["compare", SMOLLM2, "--judge", "persona", "--set", "max_output_tokens=32"];
    let mut found = cli.json(&[&common, arguments].concat()).await;
    println!("{}", found["summary"]);
    [found["outcome"].take(), found["contenders"][0]["label"].take()]
        .map(|it| it.as_str().unwrap().into())
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_intact_model_and_the_sane_temperature_win_and_no_copy_beats_its_own_model() {
    let platform = Platform::start(&[
        ("TILTYARD_CHARACTER_JUDGE", "cross-encoder/nli-MiniLM2-L6-H768"),
        ("TILTYARD_CONVERSATION_LIMIT", "40"),
    ])
    .await;
    let damaged = platform.scratch.path("scrambled");
    python("scrambled.py", &[SMOLLM2, &damaged]).await;
    assert_eq!(compare(&platform, &[&damaged]).await, ["winner", SMOLLM2]);
    let temperatures =
        compare(&platform, &["--vary", "temperature=5,0.7", "--set", "top_k=0"]).await;
    assert_eq!(temperatures, ["winner", &format!("{SMOLLM2} temperature=0.7")]);

    assert_ne!(compare(&platform, &["--vary", "seed=1,2"]).await[0], "winner");
    let copies = platform.json(&["experiments"]).await[2]["contenders"].take();
    assert_ne!(copies[0]["mean_characters"], copies[1]["mean_characters"], "the seeds must matter");

    let out = platform.scratch.path("shipped");
    assert_exported(&platform, copies[0]["submission_id"].as_str().unwrap(), &out).await;
}

/// transformers loads the export, builds the prompt that the platform does, and generates from it.
async fn assert_exported(platform: &Platform, id: &str, out: &str) {
    let messages = json!([
        {"role": "system", "content": "Ada mends {{ clocks }}."},
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "Tick.\nTock."},
        {"role": "user", "content": "Is mine \"slow\"?"},
    ]);
    let file = format!("{out}.json");
    fs::write(&file, json!({"messages": messages}).to_string()).unwrap();
    let ours = platform.json(&["chat", id, "--chats", &file]).await["model_input"].take();
    let request = json!({"model": id, "messages": messages, "max_tokens": 1});
    let usage = Api::admin(platform).post("/v1/chat/completions", request).await.ok();
    platform.json(&["export", id, "--out", out]).await;

    let theirs: Value = python("exported.py", &[out, &messages.to_string()]).await.parse().unwrap();
    let (prompt, params) = (
        theirs["prompt"].as_str().unwrap(),
        &platform.json(&["status", id]).await["generation_params"],
    );
    let begin = prompt.strip_suffix(ours.as_str().unwrap());
    assert!(
        begin.is_some_and(|it| it.is_empty() || it.trim_end() == theirs["bos_token"]),
        "{theirs}\n{ours}"
    );
    assert_eq!(theirs["prompt_tokens"], usage["usage"]["prompt_tokens"], "{theirs}");
    assert_eq!(
        [&theirs["temperature"], &theirs["top_k"]],
        [&params["temperature"], &params["top_k"]]
    );
    assert!(
        (1..=params["max_output_tokens"].as_u64().unwrap())
            .contains(&theirs["written"].as_u64().unwrap())
    );
}

#[tokio::test]
#[ignore = "make interop"]
async fn transformers_builds_the_same_prompt_from_an_export_of_each_kind_of_formatter() {
    let platform = Platform::start(&[]).await;
    let thinker = platform.scratch.copy_of("tiny-llama", "thinker");
    fs::copy(fixture("chat-templates/reasoning.jinja"), format!("{thinker}/chat_template.jinja"))
        .unwrap();
    let always = platform.scratch.copy_of("tiny-llama", "always");
    let template = "{% for m in messages %}{{ m.content }}\n{% endfor %}{{ '<think>\\n' }}\n";
    fs::write(format!("{always}/chat_template.jinja"), template).unwrap();
    for (number, (model, formatter, thinks)) in [
        (&fixture("tiny-mistral"), "pygmalion", false),
        (&thinker, "chatml", false),
        (&thinker, "chat_template", false),
        (&thinker, "chat_template", true),
        (&always, "chat_template", false),
    ]
    .into_iter()
    .enumerate()
    {
        let settings = json!({"temperature": 0.6, "top_k": 7, "max_output_tokens": 6, "enable_thinking": thinks});
        let spec =
            json!({"model_repo": model, "formatter": formatter, "generation_params": settings});
        let id = platform.settle(&spec).await["submission_id"].take();
        assert_exported(
            &platform,
            id.as_str().unwrap(),
            &platform.scratch.path(&number.to_string()),
        )
        .await;
    }
}

/// The default judge cannot be fetched everywhere, so this is a seeded model of its kind.
#[tokio::test]
#[ignore = "make interop"]
async fn a_qwen3_reward_model_scores_chats_as_transformers_does() {
    let scratch = Scratch::new();
    let (folder, question) = (scratch.path("judge"), "What is a lighthouse for? ".repeat(12));
    let replies = [
        "It warns ships.",
        "I like turnips.",
        "Light.",
        "It stands on a rock, and shines at night.",
    ];
    let arguments = [&*fixture("tiny-qwen3"), &folder, &question, &json!(replies).to_string()];
    let theirs: [f64; 4] =
        serde_json::from_str(&python("qwen3_reward.py", &arguments).await).unwrap();
    let spread =
        theirs.into_iter().fold(f64::MIN, f64::max) - theirs.into_iter().fold(f64::MAX, f64::min);

    let model = scratch.quantize(&fixture("tiny-llama"), &[]).await;
    for (scheme, tolerance) in [("none", 0.001), ("int8", 0.1)] {
        let reward = scratch.quantize(&folder, &["--scheme", scheme]).await;
        let predictor = Predictor::start(&model, &["--reward", &reward]).await;
        let chat = json!({"chat_history": [{"sender": "user", "message": question}]});
        let mut answer =
            predictor.post("/v1/models/m:rank", &json!({"chat": chat, "replies": replies})).await;
        let ours: [f64; 4] = serde_json::from_value(answer["scores"].take()).unwrap();
        let error =
            ours.iter().zip(theirs).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max) / spread;
        println!(
            "as {scheme}, a Qwen3 reward model is off by {error:.5} of the spread of its scores"
        );
        assert!(error < tolerance, "{ours:?}, and in transformers {theirs:?}");
    }
}
