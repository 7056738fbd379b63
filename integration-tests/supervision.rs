//! `tiltyard up` itself.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use crate::harness::{
    Platform, Scratch, assert_in_order, descendants, eventually, fixture, http, is_alive, send,
};

#[tokio::test]
async fn up_runs_every_service_and_keeps_its_connection_file_private_and_current() {
    let mut platform = Platform::start(&[]).await;
    for service in [
        "deployment-manager",
        "mkmlizer",
        "deployer",
        "stress-checker",
        "scorer",
        "deleter",
        "gateway",
    ] {
        assert_eq!(platform.pids(&format!("tiltyard-{service}")).len(), 1, "{service}");
    }
    assert_eq!(
        fs::metadata(platform.data("connection.json")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(
        http()
            .get(format!("{}/healthz", platform.connection("http")))
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
    assert!(platform.error(&["up", "--port", "0"]).await.contains("already running"));
    platform.json(&["list"]).await;

    platform.stop(Signal::INT).await;
    assert_in_order(&platform.error(&["list"]).await, &["no platform is running", "tiltyard up"]);
}

#[tokio::test]
async fn no_process_outlives_a_killed_up() {
    let mut platform = Platform::start(&[("TILTYARD_LEASE", "3s")]).await;
    let id = platform.submit(&[&fixture("tiny-llama")]).await;
    platform.at_rest(&id).await;
    let processes = descendants(platform.up.pid());
    assert_eq!(processes.len(), 9, "{processes:?}");
    send(Signal::KILL, platform.up.pid());
    eventually("every process to end", async || {
        processes.iter().all(|(pid, _)| !is_alive(*pid)).then_some(())
    })
    .await;
    assert_in_order(
        &platform.error(&["list"]).await,
        &["cannot reach the platform", "tiltyard up"],
    );

    platform.start_again(&[]).await;
    platform.json(&["chat", &id, "--message", "Hello"]).await;
}

#[tokio::test]
async fn a_start_that_fails_says_why() {
    let scratch = Scratch::new();
    let cli = Platform::cli(&scratch).await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_in_order(
        &cli.error(&["up", "--port", &port]).await,
        &["gateway stopped", &port, "choose another port"],
    );
    for (variable, value, cause) in [
        ("TILTYARD_LATENCY_LIMIT", "soon", "such as 500ms, 30s or 2h"),
        ("TILTYARD_S3_ENDPOINT", "http://127.0.0.1:1", "AWS_ACCESS_KEY_ID"),
        ("TILTYARD_NATS_SERVER", "/bin/true", "is not nats-server 2.9.10 or later"),
    ] {
        assert_in_order(
            &cli.clone().with(&[(variable, value)]).error(&["up", "--port", "0"]).await,
            &[cause],
        );
    }
}
