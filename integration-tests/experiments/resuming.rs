//! Crashes, interruptions and failures, after which nothing is paid for twice.

use std::{fs, process::Stdio};

use rustix::process::Signal;
use serde_json::json;

use super::{
    column,
    server::{KEY, MARK, Server},
    text, write_chats,
};
use crate::harness::{
    Platform, Running, Scratch, assert_in_order, descendants, eventually, files_with, is_alive,
    patiently, send,
};

#[tokio::test]
async fn with_no_platform_up_it_runs_its_own_and_resumes_after_ctrl_c_and_after_a_kill() {
    let (scratch, server) = (Scratch::new(), Server::start().await);
    let cli = Platform::cli(&scratch).await.with(&[("TILTYARD_LEASE", "2s")]);
    let ([low, high, critic], chats) =
        (server.files(&scratch, ["q1", "q9", "critic"]), write_chats(&scratch, 50));
    let compare = ["compare", &low, &high, "--chats", &chats, "--judge", &critic];
    // First among the replies, then among the verdicts. When eight wait, all before them are stored.
    for (signal, paid) in [(Signal::INT, 8), (Signal::KILL, 16 + 5)] {
        server.allow(paid);
        let mut running = Running::start(cli.command(&compare).stderr(Stdio::null()));
        server.until_waiting(8).await;
        let (processes, _tether) = (descendants(running.pid()), running.child.stdin.take());
        send(signal, running.pid());
        assert!(!patiently("compare to stop", running.child.wait()).await.unwrap().success());
        let all_ended = async || processes.iter().all(|(pid, _)| !is_alive(*pid)).then_some(());
        eventually("its platform to stop", all_ended).await;
    }
    server.allow(usize::MAX);
    let found = cli.json(&compare).await;
    assert_eq!(
        (text(&found, "winner"), server.paid().len(), server.paid_twice()),
        ("q9_v1", 32, 0)
    );
    assert_eq!(cli.json(&compare).await, found);
    assert_eq!((cli.json(&["experiments"]).await, server.paid().len()), (json!([found]), 32));

    let removal = cli.json(&["teardown", text(&found, "experiment_id")]).await;
    assert_eq!(removal["removed"], json!(["q1_v1", "q9_v1"]));
    assert_eq!(files_with(&scratch.path("data"), MARK), [""; 0]);
    assert_in_order(&cli.error(&["list"]).await, &["no platform is running"]);
}

#[tokio::test]
async fn a_contender_that_fails_is_reported_and_the_same_command_brings_it_back() {
    let (platform, server) = (Platform::start(&[]).await, Server::start().await);
    let [low, middle, high, critic] = server.files(&platform.scratch, ["q1", "q5", "q9", "critic"]);
    let (chats, missing) =
        (write_chats(&platform.scratch, 50), platform.scratch.path("no-such-checkpoint"));
    let compare =
        ["compare", &low, &middle, &high, &missing, "--chats", &chats, "--judge", &critic];

    fs::write(&critic, server.spec("critic").to_string().replace(KEY, "sk-expired")).unwrap();
    server.break_only("q9");
    assert_in_order(&platform.error(&compare).await, &["failed", "401", "The same command"]);
    server.files(&platform.scratch, ["critic"]);
    let without = platform.json(&compare).await;
    assert_eq!(column(&without, "standing"), json!(["live", "beaten", "failed", "failed"]));
    let summary = without["summary"].to_string();
    assert_in_order(
        &summary,
        &["q5.json is surely", "q9.json took no part", "It choked", "there is no folder"],
    );
    assert!(
        files_with(&platform.data("nats"), MARK).iter().all(|file| file.contains("TRANSCRIPTS"))
    );

    server.break_only("");
    let short = platform.json(&[&compare[..], &["--max-replies", "12"]].concat()).await;
    assert_in_order(
        &short["summary"].to_string(),
        &["not enough evidence", "higher --max-replies"],
    );
    let whole = platform.json(&compare).await;
    assert_eq!(
        [&whole["experiment_id"], &short["replies"]],
        [&without["experiment_id"], &json!(12)]
    );
    assert_eq!((text(&whole, "winner"), server.paid_twice()), ("q9_v1", 0));
    assert_eq!(platform.json(&["list"]).await.as_array().unwrap().len(), 4);
}

#[tokio::test]
async fn it_shows_its_standings_outlives_its_services_and_stops_at_a_teardown() {
    let (platform, server) =
        (Platform::start(&[("TILTYARD_LEASE", "2s")]).await, Server::start().await);
    let [one, other, ruler] = server.files(&platform.scratch, ["q1", "q2", "ruler"]);
    let chats = write_chats(&platform.scratch, 500);
    server.allow(32);
    let interfere = async {
        server.until_waiting(8).await;
        let running = platform.json(&["experiments"]).await[0].take();
        assert_eq!(json!([running["status"], running["chats_played"]]), json!(["running", 8]));
        assert!(running["seconds_left"].is_number() && running["contenders"][0]["low"].is_number());
        for service in ["tiltyard-scorer", "tiltyard-deployment-manager"] {
            send(Signal::KILL, platform.pids(service)[0]);
        }
        server.allow(64);
        server.until_waiting(8).await;
        platform.json_at_last(&["teardown", text(&running, "experiment_id"), "--wait"]).await;
    };
    let compare = ["compare", &one, &other, "--chats", &chats, "--judge", &ruler];
    let (error, ()) = tokio::join!(platform.error(&compare), interfere);
    assert_in_order(&error, &["8 of 500 chats, at most about", "In the race: q", "was torn down"]);
    assert_eq!((server.paid().len(), server.paid_twice()), (64, 0));
    assert_eq!(
        (files_with(&platform.data(""), MARK), platform.secrets_stored().await),
        (vec![], 0)
    );
}
