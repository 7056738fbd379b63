//! What keeps a platform sound with nobody watching, and the operator's own tools.

use std::{fs, time::Duration};

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Cli, Platform, Scratch, assert_in_order, edit, eventually, files_under, fixture, send,
};

fn plant(platform: &Platform, file: &str) {
    let path = platform.data(file);
    fs::create_dir_all(path.rsplit_once('/').unwrap().0).unwrap();
    fs::write(path, "x").unwrap();
}

/// Whether it succeeded, and each finding's subject, code and whether it was repaired.
async fn doctor(cli: &Cli, flags: &[&str]) -> (bool, Vec<String>) {
    let output = cli.output(&[&["doctor", "--json"], flags].concat()).await;
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let line = |one: &Value| {
        format!("{} {} {}", one["subject"], one["code"], one["repaired"]).replace('"', "")
    };
    let mut lines: Vec<_> = report["findings"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    (output.status.success(), lines)
}

#[tokio::test]
async fn the_doctor_reports_differences_and_repairs_only_what_the_log_shows_dead() {
    let platform = Platform::start(&[("TILTYARD_SWEEP_INTERVAL", "1h")]).await;
    let gone = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    platform.json(&["teardown", &gone, "--wait"]).await;
    platform.at_rest(&platform.submit(&[&fixture("tiny-llama")]).await).await;
    assert_eq!(doctor(&platform, &["--deep"]).await, (true, vec![]));

    for file in [
        "tiny-llama-v1/late",
        "tiny-llama-v2/.upload-x",
        "tiny-llama-v10/file",
        "Other things/file",
    ] {
        plant(&platform, &format!("store/guanaco-mkml-models/{file}"));
    }
    plant(&platform, "model-cache/tiny-llama-v1/late");
    let findings = |repaired: bool| {
        vec![
            "Other things unknown_owner false".to_owned(),
            format!("tiny-llama-v1 orphan_objects {repaired}"),
            format!("tiny-llama-v1 orphan_scratch {repaired}"),
            "tiny-llama-v10 unknown_owner false".to_owned(),
            format!("tiny-llama-v2 orphan_upload {repaired}"),
        ]
    };
    assert_eq!(doctor(&platform, &[]).await, (false, findings(false)));
    assert_eq!(doctor(&platform, &["--repair"]).await, (false, findings(true)));
    for stranger in ["tiny-llama-v10", "Other things"] {
        fs::remove_dir_all(platform.data(&format!("store/guanaco-mkml-models/{stranger}")))
            .unwrap();
    }

    let config = platform.data("store/guanaco-mkml-models/tiny-llama-v2/config.json");
    edit(&config, |bytes| bytes[0] ^= 1);
    assert_eq!(doctor(&platform, &[]).await, (true, vec![]));
    assert_eq!(doctor(&platform, &["--deep"]).await.1, ["tiny-llama-v2 artifact_damaged false"]);
    fs::remove_file(config).unwrap();
    assert_eq!(doctor(&platform, &[]).await.1, ["tiny-llama-v2 artifact_missing false"]);
}

#[tokio::test]
async fn failed_and_inactive_submissions_expire_and_the_sweep_takes_what_comes_late() {
    let variables = [
        ("TILTYARD_SWEEP_INTERVAL", "100ms"),
        ("TILTYARD_KEEP_FAILED", "1s"),
        ("TILTYARD_KEEP_INACTIVE", "2s"),
    ];
    let platform = Platform::start(&variables).await;
    let model = fixture("tiny-llama");
    let (kept, inactive) =
        (platform.submit(&[&model]).await, platform.submit(&[&model, "--wait"]).await);
    let mut spared = Vec::new();
    for order in [&["arena", "pin"][..], &["promote"]] {
        let id = platform.submit(&[&model, "--wait"]).await;
        platform.json(&[order, &[&id]].concat()).await;
        assert!(platform.json(&["deactivate", &id, "--wait"]).await["expires_at"].is_null());
        spared.push(id);
    }
    platform.json(&["deactivate", &inactive]).await;
    let failed = platform.submit(&["/no/such/model"]).await;
    for (id, reason) in [(&failed, "failed for 1s"), (&inactive, "inactive for 2s")] {
        platform.until_status(id, "torndown").await;
        assert_in_order(
            &platform.text(&["history", id]).await,
            &["deployment-manager", "teardown_requested", reason],
        );
    }
    assert_eq!(platform.at_rest(&kept).await["status"], "deployed");
    for id in &spared {
        assert_eq!(platform.at_rest(id).await["status"], "inactive");
    }

    plant(&platform, "store/guanaco-mkml-models/unknown-v1/file");
    let before = files_under(platform.data("store"));
    plant(&platform, "store/guanaco-reward-models/tiny-llama-v2_reward/late");
    eventually("the sweep", async || (files_under(platform.data("store")) == before).then_some(()))
        .await;
}

#[tokio::test]
async fn nothing_expires_unasked_and_only_the_time_that_the_platform_runs_counts() {
    let mut platform = Platform::start(&[("TILTYARD_SWEEP_INTERVAL", "100ms")]).await;
    let id = platform.submit(&["/no/such/model"]).await;
    assert!(platform.at_rest(&id).await["expires_at"].is_null());
    platform.stop(Signal::TERM).await;

    // By the clock, it has been at rest for a second when the count begins.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let restarted = Timestamp::now();
    platform.start_again(&[("TILTYARD_KEEP_FAILED", "1h")]).await;
    let record = platform.json(&["status", &id]).await;
    let expires: Timestamp = record["expires_at"].as_str().unwrap().parse().unwrap();
    assert!(expires.as_second() >= restarted.as_second() + 3600, "{record}");
    assert_in_order(&platform.text(&["status", &id]).await, &["failed", "expires_at"]);
}

#[tokio::test]
async fn work_whose_message_was_lost_is_triggered_again() {
    use async_nats::jetstream::consumer::PullConsumer;
    use futures_util::StreamExt;

    let platform =
        Platform::start(&[("TILTYARD_SWEEP_INTERVAL", "100ms"), ("TILTYARD_LEASE", "2s")]).await;
    let mkmlizer = platform.pids("tiltyard-mkmlizer")[0];
    send(Signal::STOP, mkmlizer);
    let id = platform.submit(&[&fixture("tiny-llama")]).await;
    let queue: PullConsumer =
        platform.jetstream().await.get_consumer_from_stream("mkmlizer", "FACTS").await.unwrap();
    let message = queue
        .batch()
        .max_messages(1)
        .expires(Duration::from_mins(1))
        .messages()
        .await
        .unwrap()
        .next()
        .await;
    message.unwrap().unwrap().double_ack().await.unwrap();
    eventually("a new trigger", async || {
        (platform.story(&id).await == "accepted retriggered").then_some(())
    })
    .await;
    send(Signal::CONT, mkmlizer);
    assert_eq!(platform.at_rest(&id).await["status"], "deployed");
}

#[tokio::test]
async fn a_backup_brings_back_every_record_key_and_request() {
    let mut platform = Platform::start(&[]).await;
    let model = fixture("tiny-llama");
    let id = platform.submit(&[&model, "--request-id", "once"]).await;
    let (ada, key_id, _) = platform.developer("ada").await;
    platform.at_rest(&platform.submit(&["/no/such/model"]).await).await;
    platform.at_rest(&id).await;
    let state = async |platform: &Platform| {
        json!([platform.json(&["list"]).await, platform.json(&["history", &id]).await])
    };
    let (before, [live, cold]) =
        (state(&platform).await, ["live", "cold"].map(|name| platform.scratch.path(name)));

    let count = platform.json(&["backup", &live]).await["messages"].take();
    assert!(platform.error(&["backup", &live]).await.contains("exists already"));
    assert!(platform.error(&["restore", &live]).await.contains("already running"));
    platform.stop(Signal::TERM).await;
    assert_eq!(platform.json(&["backup", &cold]).await["messages"], count);
    assert!(platform.error(&["restore", &live]).await.contains("there is a log already"));

    fs::remove_dir_all(platform.data("nats")).unwrap();
    edit(&cold, |bytes| bytes.truncate(bytes.len() - 40));
    assert!(platform.error(&["restore", &cold]).await.contains("cut off or damaged"));
    let restored = platform.json(&["restore", &live]).await;
    assert_eq!(json!([restored["messages"], restored["keys"][0]["id"]]), json!([count, key_id]));
    platform.start_again(&[]).await;
    assert_eq!(state(&platform).await, before);
    assert_eq!(platform.submit(&[&model, "--request-id", "once"]).await, id);
    assert!(ada.error(&["list"]).await.contains("a restore suspended that key"));
    platform.json(&["keys", "enable", "ada"]).await;
    ada.json(&["list"]).await;
    platform.json(&["chat", &id, "--message", "Hello"]).await;
    platform.json(&["teardown", &id, "--wait"]).await;

    let nowhere = Scratch::new();
    assert!(
        Platform::cli(&nowhere)
            .await
            .error(&["backup", &nowhere.path("b")])
            .await
            .contains("there is no log")
    );
}

#[tokio::test]
async fn a_list_comes_in_pages_from_the_newest_back() {
    let platform = Platform::start(&[]).await;
    for _ in 0..5 {
        platform.submit(&["/m"]).await;
    }
    platform.json(&["teardown", "m_v3", "--wait"]).await;
    let page = async |arguments: &[&str]| {
        let output =
            platform.output(&[&["list", "--json", "--limit", "2"], arguments].concat()).await;
        let records: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let ids = json!(Vec::from_iter(records.iter().map(|record| &record["submission_id"])));
        (ids, String::from_utf8(output.stderr).unwrap())
    };
    let (ids, note) = page(&[]).await;
    assert!(ids == json!(["m_v4", "m_v5"]) && note.contains("--before m_v4"), "{ids} {note}");
    assert_eq!(page(&["--before", "m_v4"]).await.0, json!(["m_v2", "m_v3"]));
    assert_eq!(page(&["--before", "m_v2"]).await, (json!(["m_v1"]), String::new()));
}
