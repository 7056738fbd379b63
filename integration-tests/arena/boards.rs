//! A board for each judge, and what a board shows.

use std::fs;

use prost::Message;
use rustix::process::Signal;
use serde_json::{Value, json};
use tiltyard_wire::arena::{Rating, RatingPoint};

use super::{column, deploy, store_verdicts, votes};
use crate::harness::{Platform, assert_in_order, eventually, http};

const REWARD: &str = "reward model acme/rm-1.5";
const LIKELIHOOD: &str = "likelihood under x_v1";

async fn get(platform: &Platform, path: &str) -> Value {
    let request = http().get(platform.connection("http") + path);
    request.bearer_auth(platform.connection("token")).send().await.unwrap().json().await.unwrap()
}

/// The judge, and the wins of each row.
async fn board(platform: &Platform, choice: &[&str]) -> Value {
    let board = platform.json(&[&["leaderboard"], choice].concat()).await;
    json!([board["judge"], column(&board, "/submission_id"), column(&board, "/rating/wins")])
}

#[tokio::test]
async fn judges_who_disagree_are_never_pooled() {
    let mut platform = Platform::start(&[]).await;
    let models @ [x, y] = ["x_v1", "x_v2"];
    for id in models {
        assert_eq!(platform.submit(&["/x"]).await, id);
    }
    // Enough for a checkpoint.
    for batch in 0..50 {
        let verdicts = votes(batch * 1000..(batch + 1) * 1000, models, 60);
        store_verdicts(&platform, LIKELIHOOD, verdicts).await;
        if batch == 0 {
            let text = platform.text(&["leaderboard", "--judged"]).await;
            assert_in_order(&text, &["No judge has a verdict that counts", LIKELIHOOD]);
            store_verdicts(&platform, "critic", votes(0..10, models, 9)).await;
            store_verdicts(&platform, REWARD, votes(0..12, models, 2)).await;
        }
    }
    let (critic, reward) = (json!(["critic", [x, y], [9, 1]]), json!([REWARD, [y, x], [10, 2]]));
    assert_eq!(board(&platform, &["--judged"]).await, reward);
    assert_eq!(board(&platform, &["--judge", "acme/rm-1.5"]).await, reward);
    assert_eq!(board(&platform, &["--judge", "critic"]).await, critic);
    let text = platform.text(&["leaderboard", "--judge", LIKELIHOOD]).await;
    assert_in_order(&text, &["50000 model-labelled votes", "count for nothing", "critic"]);
    let error = platform.error(&["leaderboard", "--judge", "nobody"]).await;
    assert_in_order(&error, &["no judge named", "critic", REWARD]);

    let matchups = platform.json(&["arena", "compare", x, y, "--judge", "critic"]).await;
    assert_eq!([&matchups[0]["wins_a"], &matchups[0]["wins_b"]], [9, 1]);
    let export = platform.text(&["arena", "export", "--judged", "--format", "jsonl"]).await;
    assert_eq!([export.lines().count(), export.matches(REWARD).count()], [12, 24]);

    let ratings = get(&platform, "/ratings?judge=critic").await;
    assert_eq!(
        json!([ratings["judge"], ratings["counting_judge"], ratings["rows"][0]["num_wins"]]),
        json!(["critic", REWARD, 9])
    );
    let matchups = get(&platform, "/ratings/head-to-head?board=judged&models=x_v1,x_v2").await;
    assert_eq!(json!([matchups["judge"], matchups["matchups"][0]["wins_a"]]), json!([REWARD, 2]));
    let contrary = get(&platform, "/ratings?board=human&judge=critic").await;
    assert_eq!(contrary["code"], "invalid_request");

    platform.stop(Signal::TERM).await;
    assert!(fs::exists(platform.data("checkpoints/votes")).unwrap());
    platform.start_again(&[("TILTYARD_COUNTING_JUDGE", "critic")]).await;
    assert_eq!(board(&platform, &["--judged"]).await, critic);
    assert_eq!(board(&platform, &["--judge", REWARD]).await, reward);
}

#[tokio::test]
async fn only_the_counting_judge_retires_and_each_has_its_own_history() {
    let platform = Platform::start(&[
        ("TILTYARD_SWEEP_INTERVAL", "50ms"),
        ("TILTYARD_LIVE_MODELS_MIN", "1"),
        ("TILTYARD_RETIRE_BY", "judged"),
        ("TILTYARD_COUNTING_JUDGE", "acme/rm-1.5"),
    ])
    .await;
    let [x, y] = deploy(&platform, ["top_k=1"; 2]).await;
    let history = async |judge: &str| {
        let history = get(&platform, &format!("/models/{x}/ratings?judge={judge}")).await;
        let points = history["points"].as_array().unwrap().iter();
        Vec::from_iter(points.map(|point| point["rating"]["battles"].as_u64().unwrap()))
    };
    let reviewed = async |judge: &str, battles: u64| {
        let ending = [battles, battles];
        eventually("a review", async || {
            Some(history(judge).await).filter(|it| it.ends_with(&ending))
        })
        .await
    };

    let alone = store_verdicts(&platform, "critic", votes(0..400, [&x, &y], 95)).await;
    reviewed("critic", 400).await;
    let shared = store_verdicts(&platform, REWARD, votes(0..200, [&x, &y], 5)).await;
    platform.log_up_to(&x, &format!("after 200 judged votes by {REWARD}")).await;
    assert_eq!(platform.json(&["status", &y]).await["status"], "deployed");

    // Version 0.1.0 kept one history for all judges together.
    let jetstream = platform.jetstream().await;
    for (vote_sequence, battles) in [(alone, 399), (shared, 600)] {
        let rating = Some(Rating { battles, ..Rating::default() });
        let point = RatingPoint { rating, vote_sequence, time: None }.encode_to_vec();
        jetstream
            .publish(format!("ratings.judged.{x}"), point.into())
            .await
            .unwrap()
            .await
            .unwrap();
    }
    assert_eq!(history("critic").await, [399, 400, 400]);
    assert_eq!(reviewed("acme/rm-1.5", 200).await, [200, 200]);
}

#[tokio::test]
async fn one_verdict_gives_no_chance_and_the_anchor_is_named_in_place_of_an_interval() {
    let platform = Platform::start(&[("TILTYARD_ANCHOR", "x_v1=1114")]).await;
    let models @ [x, y] = ["x_v1", "x_v2"];
    for id in models {
        assert_eq!(platform.submit(&["/x"]).await, id);
    }
    store_verdicts(&platform, "critic", votes(0..1, models, 100)).await;
    let text = platform.text(&["leaderboard", "--judged"]).await;
    assert_in_order(&text, &[x, "1114", "anchor", y, " to "]);
    assert!(!text.contains("BEATS NEXT"), "{text}");
    assert!(!platform.text(&["arena", "compare", x, y, "--judged"]).await.contains('%'));
}

#[tokio::test]
async fn ineligibility_is_always_in_the_record_and_is_shown_only_in_a_competition() {
    const REASON: &str = "max_output_tokens!=64";
    let mut platform = Platform::start(&[]).await;
    let [id] = deploy(&platform, ["top_k=1"]).await;
    for is_shown in [false, true] {
        if is_shown {
            platform.stop(Signal::TERM).await;
            platform.start_again(&[("TILTYARD_COMPETITION", "true")]).await;
        }
        assert_eq!(platform.json(&["status", &id]).await["ineligible_reason"], REASON);
        for command in [&["leaderboard"][..], &["status", &id]] {
            let text = platform.text(command).await.to_lowercase();
            assert_eq!(["ineligible", REASON].map(|it| text.contains(it)), [is_shown; 2], "{text}");
        }
    }
}
