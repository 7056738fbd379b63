//! Votes that arrive over NATS.

use std::fs;

use prost::Message;
use rustix::process::Signal;
use serde_json::{Value, json};
use tiltyard_wire::{
    admin::{ChatMessage, ChatRequest},
    arena::{FeedVote, VoteBatch, VoteReceipt},
};

use super::{Feed, column, votes};
use crate::{
    harness::{Platform, assert_in_order, eventually, files_with, send},
    intake::next,
};

/// A vote needs only that its models were submitted.
const MODELS: [&str; 2] = ["x_v1", "x_v2"];

async fn start(variables: &[(&str, &str)]) -> (Platform, Feed) {
    let platform = Platform::start(variables).await;
    for id in MODELS {
        assert_eq!(platform.submit(&["/x"]).await, id);
    }
    let feed = Feed::open(platform.nats().await).await;
    (platform, feed)
}

async fn ratings(platform: &Platform) -> Value {
    column(&platform.json(&["leaderboard"]).await, "/rating")
}

#[tokio::test]
async fn each_faulty_vote_is_refused_with_its_reason_and_the_rest_count() {
    let (platform, mut feed) = start(&[("TILTYARD_VOTES_PER_MINUTE", "1")]).await;
    let mut batch = votes(0..10, MODELS, 100);
    batch[1] = batch[0].clone();
    batch[2].model_b = "nobody_v1".to_owned();
    batch[3].model_b = MODELS[0].to_owned();
    batch[4].winner = 0;
    batch[5].played_at = None;
    batch[6].played_at.as_mut().unwrap().seconds *= 10;
    batch[7].voter = batch[0].voter.clone();
    batch[8] = FeedVote { model_a: String::new(), model_b: String::new(), ..batch[8].clone() };

    let receipt = feed.cast(batch).await;
    let refused = Vec::from_iter(receipt.refused.iter().map(|one| (one.index(), &*one.code)));
    assert_eq!(
        json!([receipt.counted, receipt.repeated, refused]),
        json!([
            2,
            1,
            [
                [2, "invalid"],
                [3, "invalid"],
                [4, "invalid"],
                [5, "invalid"],
                [6, "too_early"],
                [7, "too_fast"],
                [8, "invalid"]
            ]
        ])
    );
    assert!(receipt.refused[0].message.contains("no submission \"nobody_v1\""));
    assert!(feed.cast(votes(100..1101, MODELS, 0)).await.refused[0].message.contains("1 to 1000"));
    feed.publish(b"{\"winner\": \"a\"}".to_vec()).await;
    assert!(next::<VoteReceipt>(&mut feed.receipts).await.refused[0].message.contains("protobuf"));
    assert_eq!(platform.json(&["leaderboard"]).await["votes"], 2);
}

#[tokio::test]
async fn a_votes_text_becomes_a_pair_and_an_erasure_leaves_no_copy_of_it() {
    let (platform, mut feed) = start(&[]).await;
    let chat_history = vec![ChatMessage { sender: "user".into(), message: "Quince?".into() }];
    let vote = FeedVote {
        conversation: Some(ChatRequest { chat_history, ..ChatRequest::default() }),
        reply_a: Some("Medlar".to_owned()),
        reply_b: Some("Sloe".to_owned()),
        ..votes(0..1, MODELS, 100).remove(0)
    };
    assert_eq!(feed.cast(vec![vote]).await.counted, 1);
    let pairs = platform.text(&["arena", "export", "--format", "pairs"]).await;
    assert_in_order(&pairs, &["Quince?", "chosen", "Medlar", "rejected", "Sloe"]);

    platform.json(&["arena", "erase", "--voter", "app/0"]).await;
    let is_gone = async || files_with(&platform.data(""), "Quince").is_empty().then_some(());
    eventually("the intake to let go of the batch", is_gone).await;
}

#[tokio::test]
async fn an_admins_key_can_feed_votes_and_a_developers_cannot() {
    let (platform, _) = start(&[]).await;
    let mut connections = Vec::new();

    for name in [&["ada"][..], &["app", "--admin"]] {
        let made = platform.json(&[&["keys", "create"], name].concat()).await;
        let [id, key] = ["id", "key"].map(|field| made[field].as_str().unwrap());
        connections
            .push(eventually("the account", async || platform.nats_as(id, key).await.ok()).await);
    }
    let [developer, admin] = connections.try_into().unwrap();
    let forged = VoteBatch { votes: votes(0..5, MODELS, 100), ..Default::default() };
    developer.publish("tiltyard.vote.app", forged.encode_to_vec().into()).await.unwrap();
    developer.flush().await.unwrap();
    assert_eq!(Feed::open(admin).await.cast(votes(5..8, MODELS, 0)).await.counted, 3);
    assert_eq!(platform.json(&["leaderboard"]).await["votes"], 3);
}

#[tokio::test]
async fn votes_count_once_through_repeats_two_managers_a_crash_and_a_restore() {
    const BATCHES: u32 = 60;
    let (mut platform, mut feed) = start(&[("TILTYARD_LEASE", "2s")]).await;
    let (second, _) = platform.second("tiltyard-deployment-manager", &[]).await;
    let batch = |number: u32| votes(number * 1000..(number + 1) * 1000, MODELS, 64);
    let managers = [platform.pids("tiltyard-deployment-manager")[0], second.pid()];
    managers.into_iter().for_each(|pid| send(Signal::STOP, pid));
    for number in (0..BATCHES).flat_map(|number| [number, number]) {
        feed.send("", batch(number)).await;
    }
    // Both managers are at work on copies of the same votes when one of them dies.
    managers.into_iter().for_each(|pid| send(Signal::CONT, pid));
    next::<VoteReceipt>(&mut feed.receipts).await;
    send(Signal::KILL, managers[0]);
    let last = feed.cast(batch(BATCHES - 1)).await;
    assert_eq!(last.counted + last.repeated, 1000);
    drop(second);

    let expected = eventually("every vote", async || {
        let output = platform.output(&["leaderboard", "--json"]).await;
        let board: Value = serde_json::from_slice(&output.stdout).ok()?;
        (board["votes"].as_u64()? >= u64::from(BATCHES) * 1000).then(|| column(&board, "/rating"))
    });
    let expected = expected.await;
    assert_eq!(json!([expected[0]["battles"], expected[0]["wins"]]), json!([60_000, 38_400]));
    let gap = expected[0]["rating"].as_f64().unwrap() - expected[1]["rating"].as_f64().unwrap();
    assert!((gap - 400.0 * (64.0_f64 / 36.0).log10()).abs() < 0.02, "{gap}");

    for format in ["csv", "jsonl"] {
        let file = platform.scratch.path("votes");
        fs::write(&file, platform.text(&["arena", "export", "--format", format]).await).unwrap();
        let rated = platform.json(&["rate", &file]).await;
        assert_eq!(
            [&rated[0]["high"], &rated[0]["battles"]],
            [&expected[0]["high"], &expected[0]["battles"]]
        );
    }

    let (checkpoint, backup) =
        (platform.data("checkpoints/votes"), platform.scratch.path("backup"));
    platform.json(&["backup", &backup]).await;
    for source in ["the checkpoint", "the log", "the backup"] {
        platform.stop(Signal::TERM).await;
        match source {
            "the checkpoint" => assert!(fs::exists(&checkpoint).unwrap()),
            "the log" => fs::write(&checkpoint, "damaged").unwrap(),
            _ => {
                fs::remove_dir_all(platform.data("")).unwrap();
                platform.json(&["restore", &backup]).await;
            }
        }
        platform.start_again(&[]).await;
        let receipt = Feed::open(platform.nats().await).await.cast(batch(3)).await;
        assert_eq!(
            (receipt.repeated, &ratings(&platform).await),
            (1000, &expected),
            "from {source}"
        );
    }
}

#[tokio::test]
async fn a_batch_gets_its_receipt_however_much_is_wrong_with_it() {
    let (_platform, mut feed) = start(&[]).await;
    let unknown = format!("{}_v1", "x".repeat(400));
    let absurd = |vote| FeedVote { battle_id: "y".repeat(400), model_b: unknown.clone(), ..vote };
    let receipt = feed.cast(votes(0..1000, MODELS, 50).into_iter().map(absurd).collect()).await;
    assert_eq!((receipt.counted, receipt.refused.len()), (0, 1000));

    feed.send(&"z".repeat(1_048_000), votes(0..1, MODELS, 50)).await;
    let receipt: VoteReceipt = next(&mut feed.receipts).await;
    assert!(receipt.refused[0].message.contains("the batch_id is too long"));
}
