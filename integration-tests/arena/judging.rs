//! Battles that a model judges.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Json, Router, routing::post};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{column, deploy};
use crate::harness::{Platform, Predictor, Scratch, assert_in_order, fixture, repository};

/// A stand-in for a judge endpoint, which goes by the character's name. Returns its address.
async fn endpoint(calls: Arc<AtomicUsize>) -> String {
    let judge = async move |Json(request): Json<Value>| {
        let case: Value =
            serde_json::from_str(request["messages"][1]["content"].as_str().unwrap()).unwrap();
        // The scorer asks the same endpoint, about one reply at a time.
        if case["A"].is_null() {
            return Json(json!({"choices": [{"message": {"content": "Score: 5"}}]}));
        }
        calls.fetch_add(1, Ordering::Relaxed);
        let [a, b] = ["A", "B"].map(|side| case[side].as_str().unwrap().len());
        let content = match case["character"]["name"].as_str().unwrap() {
            "Rambler" => "Both have their merits.",
            "Biased" => "VERDICT: A",
            _ if a > b => "A says more.\nVERDICT: A",
            _ => "B says more.\n**VERDICT: B**",
        };
        Json(json!({"choices": [{"message": {"content": content}}]}))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/v1/chat/completions", post(judge)))
            .into_future(),
    );
    url
}

#[tokio::test]
async fn an_endpoint_judges_both_orders_and_retires_nothing_until_the_operator_says_so() {
    let calls = Arc::new(AtomicUsize::new(0));
    let mut platform = Platform::start(&[
        ("TILTYARD_JUDGE_URL", &endpoint(Arc::clone(&calls)).await),
        ("TILTYARD_JUDGE_MODEL", "critic"),
        ("TILTYARD_SWEEP_INTERVAL", "50ms"),
        ("TILTYARD_LIVE_MODELS_MIN", "1"),
    ])
    .await;
    let [wordy, terse] = deploy(&platform, ["top_k=40", "max_output_tokens=1"]).await;
    let file = platform.scratch.path("chats.jsonl");
    let write = |names: &[&str]| {
        let chat =
            |name| json!({"bot_name": name, "chat_history": [{"sender": "user", "message": "Hi"}]});
        fs::write(
            &file,
            Vec::from_iter(names.iter().map(|name| chat(name).to_string())).join("\n"),
        )
        .unwrap();
    };
    let run = ["arena", "run", "--conversations", &file, "--battles"];

    write(&["Biased", "Rambler"]);
    let summary = platform.json(&[&run[..], &["4"]].concat()).await;
    assert_eq!(
        json!([
            summary["counted"],
            summary["unreadable"],
            column(&summary["leaderboard"], "/rating/ties")
        ]),
        json!([2, 2, [2, 2]])
    );
    assert_eq!(calls.load(Ordering::Relaxed), 8);
    write(&["Rambler"]);
    assert_in_order(
        &platform.error(&[&run[..], &["99"]].concat()).await,
        &["their merits", "after 5"],
    );

    write(&["Fair"]);
    let text = platform.text(&[&run[..], &["120"]].concat()).await;
    assert_in_order(&text, &[&wordy, &terse, "122 model-labelled votes, by critic."]);
    let record = platform.json(&["status", &terse]).await;
    assert_eq!(
        json!([record["status"], record["num_battles"], record["celo_rating"]]),
        json!(["deployed", 0, null])
    );
    assert_eq!(platform.text(&["arena", "export"]).await.lines().count(), 1);

    platform.stop(Signal::TERM).await;
    platform.start_again(&[("TILTYARD_RETIRE_BY", "judged")]).await;
    platform.log_up_to(&terse, "after 122 judged votes").await;
}

#[tokio::test]
async fn a_submissions_reward_model_can_judge_any_pair() {
    let platform = Platform::start(&[]).await;
    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let [judge, one, other] = deploy(&platform, [&reward, "top_k=20", "top_k=30"]).await;
    assert!(platform.error(&["arena", "run"]).await.contains("there is no judge"));

    let run =
        platform.json(&["arena", "run", &one, &other, "--judge", &judge, "--battles", "5"]).await;
    let board = &run["leaderboard"];
    assert_eq!(board["judges"], json!({format!("reward model {}", fixture("tiny-reward")): 5}));
    assert_eq!(column(board, "/rating/battles"), json!([5, 5, null]));

    // The same reward model, on its own, prefers each chosen reply.
    let scratch = Scratch::new();
    let reward = scratch.quantize(&fixture("tiny-reward"), &[]).await;
    let (model, spec) =
        (scratch.quantize(&fixture("tiny-llama"), &[]).await, scratch.path("spec.json"));
    fs::write(
        &spec,
        json!({"model_repo": "a/b", "generation_params": {"max_output_tokens": 8}}).to_string(),
    )
    .unwrap();
    let predictor = Predictor::start(&model, &["--reward", &reward, "--spec", &spec]).await;
    let chats = fs::read_to_string(repository("examples/conversations.jsonl")).unwrap();
    let pairs = platform.text(&["arena", "export", "--judged", "--format", "pairs"]).await;
    assert_eq!(pairs.lines().count(), 5);
    for (chat, pair) in chats.lines().zip(pairs.lines()) {
        let [chat, pair] = [chat, pair].map(|line| serde_json::from_str::<Value>(line).unwrap());
        let replies = ["chosen", "rejected"].map(|side| &pair[side][0]["content"]);
        let ranked =
            predictor.post("/v1/models/m:rank", &json!({"chat": chat, "replies": replies})).await;
        assert!(ranked["scores"][0].as_f64() > ranked["scores"][1].as_f64(), "{pair} {ranked}");
    }
}
