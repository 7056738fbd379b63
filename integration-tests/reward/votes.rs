//! With the platform's votes, and what boards and experiments then say of their judge.

use std::fs;

use serde_json::{Value, json};

use super::{pairs, reversed, write};
use crate::{
    experiments::server::Server,
    gateway::{Api, deploy},
    harness::{Platform, eventually, fixture},
};

/// As an app's votes between these two models. The chosen reply is on either side in turn.
async fn cast(
    platform: &Platform,
    ids: &[String; 2],
    who: &str,
    pairs: impl Iterator<Item = Value>,
) {
    let votes = Vec::from_iter(pairs.enumerate().map(|(number, pair)| {
        let [won, lost] = if number % 2 == 0 { ["a", "b"] } else { ["b", "a"] };
        json!({
            "battle_id": format!("{who} {number}"), "voter": format!("{who}-{}", number / 20),
            "played_at": "2026-01-02T03:04:05Z", "model_a": ids[0], "model_b": ids[1], "winner": won,
            "chat": {"prompt": pair["prompt"]},
            format!("reply_{won}"): pair["chosen"], format!("reply_{lost}"): pair["rejected"],
        })
    }));
    let receipt = Api::admin(platform).post("/votes", json!({"votes": votes})).await.ok();
    assert_eq!(receipt["counted"], votes.len(), "{receipt}");
}

async fn with_two_models() -> (Platform, [String; 2]) {
    let platform = Platform::start(&[]).await;
    let ids = [deploy(&platform, "one").await, deploy(&platform, "other").await];
    (platform, ids)
}

/// Once its summary has these words.
async fn judged_board(platform: &Platform, words: &str) -> Value {
    eventually(words, async || {
        let board = platform.json(&["leaderboard", "--judged"]).await;
        board["agreement_summary"].as_str()?.contains(words).then_some(board)
    })
    .await
}

#[tokio::test]
async fn a_judge_is_trained_from_votes_and_then_held_to_those_that_it_never_saw() {
    let (platform, ids) = with_two_models().await;
    let (judge, base) = (platform.scratch.path("judge"), fixture("tiny-llama"));
    let train = ["reward", "train", "--from-votes", "--base", &base, "--out", &judge];
    assert!(platform.error(&train).await.contains("no vote by a person"));
    cast(&platform, &ids, "early", pairs(0..100)).await;
    assert_eq!(platform.json(&train).await["pairs"], 100);

    platform.json(&["arena", "run", "--judge", &judge, "--battles", "1"]).await;
    let board = judged_board(&platform, "trained on the prompts of the latest 100 votes").await;
    assert_eq!(board["agreement"], Value::Null);
    cast(&platform, &ids, "later", pairs(100..140)).await;
    let board = judged_board(&platform, "of 40 pairs on 20 prompts").await;
    assert!(board["agreement"]["low"].as_f64() > Some(0.5), "{board}");
    assert_eq!(
        Api::admin(&platform).get("/ratings?board=judged").await.ok()["agreement"],
        board["agreement"]
    );

    cast(&platform, &ids, "sour", pairs(140..180).map(reversed)).await;
    let page = platform.scratch.path("verdict.html");
    let compare = ["compare", &ids[0], &ids[1], "--judge", &judge, "--max-replies", "16"];
    let id = platform.json(&compare).await["experiment_id"].take();
    eventually("the new votes to be in the report", async || {
        let found = platform.json(&["experiments", id.as_str()?, "--report", &page]).await;
        (found["agreement"]["pairs"] == 80).then_some(())
    })
    .await;
    assert!(fs::read_to_string(&page).unwrap().contains("no better than chance"));
    for voter in ["app/sour-0", "app/sour-1"] {
        platform.json(&["arena", "void", "--voter", voter]).await;
    }
    assert_eq!(judged_board(&platform, "of 40 pairs").await["agreement"], board["agreement"]);

    let ranked = json!({"model_repo": base, "reward_repo": judge, "generation_params": {"best_of": 2, "max_output_tokens": 8}});
    let ranked = platform.settle(&ranked).await["submission_id"].take();
    let checked =
        platform.json(&["reward", "check", ranked.as_str().unwrap(), "--from-votes"]).await;
    assert_eq!((&checked["trained_on"], &checked["unseen"]), (&json!(100), &board["agreement"]));
}

#[tokio::test]
async fn an_endpoint_is_sent_votes_only_when_an_admin_asks() {
    let ((platform, ids), server) = (with_two_models().await, Server::start().await);
    let [critic] = server.files(&platform.scratch, ["critic"]);
    cast(&platform, &ids, "all", pairs(0..15).chain(pairs(15..20).map(reversed))).await;
    let chats =
        write(&platform.scratch, "chats", (0..4).map(|it| json!({"prompt": format!("{it}")})));
    platform.json(&["arena", "run", "--judge", &critic, "--battles", "1"]).await;
    let compare = ["compare", &ids[0], &ids[1], "--judge", &critic, "--chats", &chats];
    assert!(platform.text(&compare).await.contains("has not been compared with people"));
    judged_board(&platform, "has not been compared with people").await;
    let (check, (ada, ..)) =
        (["reward", "check", &critic, "--from-votes"], platform.developer("ada").await);
    assert!(ada.error(&check).await.contains("admin"));
    assert_eq!(server.paid(), [Value::Null; 0]);

    assert_eq!(platform.json(&check).await["agreement"], 0.75);
    assert_eq!(judged_board(&platform, "75%").await["agreement"]["pairs"], 20);
    assert_eq!(platform.json(&compare).await["agreement"]["agreement"], 0.75);
    assert_eq!(server.paid().len(), 2 * 20);
    assert!(
        platform.error(&["reward", "check", "persona", "--from-votes"]).await.contains("truth")
    );
}
