//! Votes from an app that has only HTTP and OpenAI's client.

use reqwest::Method;
use serde_json::{Value, json};
use tiltyard_host::net::json::merged;

use super::{Api, deploy, hello, read_until};
use crate::harness::{Platform, assert_in_order, files_with};

/// On replies that the app made itself.
fn vote(number: u32, changes: Value) -> Value {
    let vote = json!({
        "battle_id": format!("chat {number}.*"), "voter": format!("user-{number}"), "winner": "b",
        "model_a": "x_v1", "model_b": "x_v2", "played_at": "2026-01-02T03:04:05+01:00",
        "chat": {"messages": [{"role": "user", "content": format!("Quince {number}?")}]},
        "reply_a": "", "reply_b": format!("Medlar {number}"),
    });
    merged(vote, changes)
}

/// Of each pair in the export.
async fn chosen(platform: &Platform) -> Vec<Value> {
    let lines = platform.text(&["arena", "export", "--format", "pairs"]).await;
    lines
        .lines()
        .map(|line| line.parse::<Value>().unwrap()["chosen"][0]["content"].take())
        .collect()
}

/// A vote needs only that its models were submitted.
async fn with_two_submissions() -> Platform {
    let platform = Platform::start(&[]).await;
    for id in ["x_v1", "x_v2"] {
        assert_eq!(platform.submit(&["/x"]).await, id);
    }
    platform
}

#[tokio::test]
async fn an_apps_own_replies_become_pairs_once_and_stay_erased() {
    let mut platform = with_two_submissions().await;
    let votes = [
        vote(0, json!({})),
        vote(0, json!({"winner": "a", "reply_b": "Another"})),
        vote(1, json!({"model_b": "x_v1"})),
        vote(2, json!({"chat": null, "reply_a": null, "reply_b": null})),
        vote(3, json!({"winner": "tie"})),
    ];
    let cast = async |platform: &Platform| {
        let receipt = Api::admin(platform).post("/votes", json!({"votes": votes})).await.ok();
        json!([receipt["counted"], receipt["repeated"], receipt["refused"]])
    };
    assert_eq!(cast(&platform).await, json!([4, 1, []]));
    platform.rebuild_from_a_backup().await;
    assert_eq!(chosen(&platform).await, ["Medlar 0", "Medlar 1"]);
    // A model against itself is no row of the ratings.
    assert_eq!(platform.json(&["leaderboard"]).await["votes"], 3);
    assert_eq!(platform.text(&["arena", "export", "--format", "jsonl"]).await.lines().count(), 3);

    assert_eq!(platform.json(&["arena", "erase", "--voter", "app/user-0"]).await["battles"], 1);
    assert_eq!(cast(&platform).await, json!([0, 5, []]));
    assert_eq!(chosen(&platform).await, ["Medlar 1"]);
    assert_eq!(files_with(&platform.data(""), "Quince 0"), [""; 0]);
    platform.json(&["arena", "void", "--voter", "app/user-1"]).await;
    assert_eq!(chosen(&platform).await, [""; 0]);
    assert_eq!(platform.json(&["doctor"]).await["findings"], json!([]));
}

#[tokio::test]
async fn each_faulty_vote_is_named_with_its_cause_and_leaves_no_text() {
    let platform = with_two_submissions().await;
    let (admin, ada) = (Api::admin(&platform), Api::developer(&platform, "ada").await);
    let faults = [
        (json!({"winner": "left"}), "winner: unknown variant"),
        (json!({"replyA": "Hi"}), "unknown field `replyA`"),
        (json!({"played_at": "2026-01-02T03:04:05"}), "played_at"),
        (json!({"played_at": "2999-01-02T03:04:05Z"}), "in the future"),
        (json!({"chat": {}}), "the chat has no turns"),
        (json!({"reply_a": null}), "send the chat and both replies"),
        (json!({"reply_a": "o".repeat(70_000)}), "a reply has more than"),
        (json!({"chat": {"prompt": "o".repeat(70_000)}}), "the conversation is too long"),
        (json!({"model_a": "y_v1"}), "there is no submission"),
        (json!({"model_a": "x_v2", "chat": null, "reply_a": null, "reply_b": null}), "the same"),
    ];
    let mut votes = Vec::from_iter(faults.iter().map(|(fault, _)| vote(0, fault.clone())));
    votes.push(vote(1, json!({})));
    let batch = json!({"votes": votes, "batch_id": "seventh"});

    ada.post("/votes", batch.clone()).await.refused(403, "admin");
    admin.post("/votes", json!({"votes": []})).await.refused(400, "send 1 to 1000");
    admin.post("/votes", merged(&batch, json!({"feed": "a/b"}))).await.refused(400, "no slash");
    let receipt = admin.post("/votes", batch).await.ok();
    assert_eq!(json!([receipt["batch_id"], receipt["counted"]]), json!(["seventh", 1]));
    for (index, (_, words)) in faults.iter().enumerate() {
        assert_eq!(receipt["refused"][index]["index"], index);
        assert_in_order(receipt["refused"][index]["message"].as_str().unwrap(), &[words]);
    }
    assert_eq!(files_with(&platform.data(""), "Medlar 0"), [""; 0]);
}

#[tokio::test]
async fn only_an_admin_names_the_models_and_the_voter_of_a_battle() {
    let platform = Platform::start(&[]).await;
    let (admin, bob) = (Api::admin(&platform), Api::developer(&platform, "bob").await);
    let ids = [deploy(&platform, "a").await, deploy(&platform, "b").await];
    deploy(&platform, "left out").await;
    let with = |more| merged(hello(), more);

    bob.post("/battles", with(json!({"models": ids}))).await.refused(403, "only admins");
    bob.post("/battles", with(json!({"voter": "u1"}))).await.refused(403, "only admins");
    for models in [json!([ids[0]]), json!([ids[0], ids[0]])] {
        admin.post("/battles", with(json!({"models": models}))).await.refused(400, "two different");
    }
    bob.post("/battles", json!([{"role": "user", "content": "Only the list"}])).await.ok();
    admin.post("/battles", with(json!({"models": ids[0]}))).await.refused(400, "models: invalid");
    for _ in 0..6 {
        let battle = admin.post("/battles", with(json!({"models": ids, "voter": "u1"}))).await.ok();
        let path = format!("/battles/{}/vote", battle["battle_id"].as_str().unwrap());
        let result = admin.post(&path, json!({"winner": "a"})).await.ok();
        let mut met = ["model_a", "model_b"].map(|side| result[side].as_str().unwrap());
        met.sort_unstable();
        assert_eq!(met, ids);
    }
    assert_eq!(platform.json(&["arena", "erase", "--voter", "u1"]).await["battles"], 6);
}

#[tokio::test]
async fn the_model_arena_gives_two_blind_choices_in_the_order_of_the_vote() {
    let platform = Platform::start(&[]).await;
    let (admin, bob) = (Api::admin(&platform), Api::developer(&platform, "bob").await);
    for name in ["a", "b"] {
        deploy(&platform, name).await;
    }
    let path = "/v1/chat/completions";
    let with = |more| {
        merged(json!({"model": "arena", "messages": [{"role": "user", "content": "Hi"}]}), more)
    };
    bob.post(path, with(json!({"temperature": 0}))).await.refused(400, "leave temperature out");
    bob.post(path, with(json!({"n": 1}))).await.refused(400, "two choices");

    let answer = bob.post(path, with(json!({"user": "u1", "stop": null, "seed": -1}))).await.ok();
    assert!(!answer.to_string().contains("tiny-llama") && answer["usage"].is_null(), "{answer}");
    let vote = format!("/battles/{}/vote", answer["battle_id"].as_str().unwrap());
    bob.post(&vote, json!({"winner": "b"})).await.ok();
    let [first, second] = [0, 1].map(|index| &answer["choices"][index]["message"]["content"]);
    assert!(first != second && chosen(&platform).await == [second.clone()], "{answer}");

    let request =
        admin.request(Method::POST, path).json(&with(json!({"stream": true, "user": "u1"})));
    let events = read_until(&mut request.send().await.unwrap(), "[DONE]").await;
    assert_in_order(&events, &["chat.completion.chunk", "\"index\":0", "\"index\":1", "battle_id"]);
    assert_eq!(platform.json(&["arena", "erase", "--voter", "u1"]).await["battles"], 1);
}
