//! What an experiment finds, and how it says so.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use super::{
    column,
    server::{KEY, MARK, Server},
    statuses, text, write_chats,
};
use crate::harness::{MockHub, Platform, Weights, assert_in_order, files_with, fixture};

#[tokio::test]
async fn the_best_wins_the_rest_are_dropped_early_and_a_teardown_erases_every_word() {
    let (mut platform, server) = (Platform::start(&[]).await, Server::start().await);
    let [worst, best, prod, critic] = server.files(&platform.scratch, ["q1", "q9", "q5", "critic"]);
    let mut judge = server.spec("critic");
    judge["rubric"] = json!("Prefer Quince.");
    fs::write(&critic, judge.to_string()).unwrap();
    let (chats, page) =
        (write_chats(&platform.scratch, 200), platform.scratch.path("verdict.html"));
    let contenders = ["compare", &worst, &best, "--baseline", &prod];
    let compare = [&contenders[..], &["--chats", &chats, "--judge", &critic, "--report", &page]];
    let compare = compare.concat();
    let found = platform.json(&compare).await;
    assert_eq!(
        json!([found["outcome"], found["winner"], found["pick"], found["judge"], found["replies"]]),
        json!(["winner", "q9_v1", "q9_v1", "critic", 3 * 8 + 2 * 8])
    );
    assert_eq!(column(&found, "label"), json!(["q9.json", "q5.json", "q1.json"]));
    assert_eq!(column(&found, "win_rate"), json!([1.0, 0.5, 0.0]));
    assert!(found["contenders"][0]["low"].as_f64() > Some(0.5));
    let (cases, replies): (Vec<_>, Vec<_>) =
        server.paid().into_iter().partition(|it| it["model"] == "critic");
    assert!(
        cases.len() == (2 * 8 + 8) * 2
            && cases.iter().all(|it| it.to_string().contains("Prefer Quince."))
    );
    let asked = BTreeSet::from_iter(
        replies.iter().map(|it| json!([it["messages"], it["seed"]]).to_string()),
    );
    assert_eq!(
        (replies.len(), asked.len()),
        (40, 16),
        "all answer the same chats with the same seeds"
    );

    let (id, html) = (text(&found, "experiment_id"), fs::read_to_string(&page).unwrap());
    let (promote, teardown) = ("tiltyard promote q9_v1", format!("tiltyard teardown {id}"));
    assert_in_order(
        &html,
        &[
            "q9.json is surely the best of the 3",
            "<svg",
            "endpoint.model",
            MARK,
            "more",
            promote,
            &teardown,
        ],
    );
    assert!(!html.contains("<script") && !html.contains("<b>more") && !html.contains(KEY));
    assert_eq!(files_with(&platform.data(""), KEY), [""; 0]);
    assert!(files_with(&platform.data(""), MARK).iter().all(|file| file.contains("TRANSCRIPTS")));

    platform.rebuild_from_a_backup().await;
    assert_eq!(platform.json(&["experiments", id, "--report", &page]).await, found);
    assert_eq!(fs::read_to_string(&page).unwrap(), html);
    platform.json(&["teardown", id, "--wait"]).await;
    assert_eq!(statuses(&platform).await, json!(vec!["torndown"; 3]));
    for words in [MARK, "Quince", "alert(1)", "wit."] {
        assert_eq!(files_with(&platform.data(""), words), [""; 0], "{words}");
    }
    let erased = platform.json(&["experiments", id, "--report", &page]).await;
    assert_eq!(json!([erased["status"], erased["winner"]]), json!(["erased", "q9_v1"]));
    assert!(fs::read_to_string(&page).unwrap().contains("were erased"));
    assert_eq!(platform.json(&["doctor"]).await["findings"], json!([]));
    assert_ne!(platform.json(&compare).await["experiment_id"], id);
}

#[tokio::test]
async fn few_chats_a_lead_of_length_and_a_refusal_are_each_named() {
    let (platform, server) = (Platform::start(&[]).await, Server::start().await);
    let [low, high, wordy, small, critic, ruler] =
        server.files(&platform.scratch, ["q1", "q9", "wordy", "small", "critic", "ruler"]);
    let compare = async |rival: &str, judge: &str, chats: &str| {
        platform.json(&["compare", &low, rival, "--judge", judge, "--chats", chats]).await
    };
    let repeated = platform.scratch.path("repeated.jsonl");
    fs::write(
        &repeated,
        String::from_iter(super::rows(5).iter().map(|row| format!("{row}\n").repeat(50))),
    )
    .unwrap();
    let few = compare(&high, &critic, &repeated).await;
    assert_eq!(
        json!([few["outcome"], few["winner"], few["pick"], few["replies"]]),
        json!(["undecided", null, null, 10])
    );
    assert_in_order(&few["summary"].to_string(), &["not enough evidence", "More chats are needed"]);

    let chats = write_chats(&platform.scratch, 300);
    let longer = compare(&wordy, &ruler, &chats).await;
    assert_in_order(&longer["summary"].to_string(), &["wordy.json is surely", "only length"]);
    let [plain, controlled] = ["win_rate", "length_controlled_win_rate"]
        .map(|it| longer["contenders"][0][it].as_f64().unwrap());
    assert!(controlled < plain - 0.1, "{longer}");
    assert!(!compare(&high, &critic, &chats).await["summary"].to_string().contains("length"));

    let refused = compare(&small, &critic, &write_chats(&platform.scratch, 8)).await;
    assert_in_order(&refused["summary"].to_string(), &["small.json would not take 1 of its chats"]);
}

#[tokio::test]
async fn a_judge_that_cannot_be_had_or_names_no_winner_stops_it_and_none_takes_its_place() {
    let (hub, server) = (MockHub::start(&[], Weights::Served).await, Server::start().await);
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let [low, high, mute] = server.files(&platform.scratch, ["q1", "q9", "mute"]);
    let error = platform.error(&["compare", &low, &high]).await;
    assert_in_order(
        &error,
        &["Skywork/Skywork-Reward-V2-Qwen3-0.6B cannot be used", "`persona`", "`endpoint`"],
    );
    assert_eq!(
        [statuses(&platform).await, platform.json(&["experiments"]).await],
        [json!([]), json!([])]
    );

    let chats = write_chats(&platform.scratch, 20);
    let error =
        platform.error(&["compare", &low, &high, "--chats", &chats, "--judge", &mute]).await;
    assert_in_order(&error, &["names no winner", "Both have their merits."]);
    let persona = ["compare", &low, &high, "--chats", &chats, "--judge", "persona"];
    assert_in_order(&platform.error(&persona).await, &["chat 1 of", "has no truth"]);
    let page = platform.scratch.path("index.html");
    fs::write(&page, "<!doctype html>\n<html lang=\"en\">\n<title>Home</title>").unwrap();
    let overwrite = ["compare", &low, &high, "--judge", &fixture("tiny-reward"), "--report", &page];
    assert_in_order(&platform.error(&overwrite).await, &["it holds something else"]);
}
