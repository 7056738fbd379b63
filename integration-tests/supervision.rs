//! `tiltyard up` itself.

use std::{fs, io::Write, net::TcpListener, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use crate::harness::{
    Platform, SERVICES, Scratch, assert_in_order, descendants, eventually, files_under, fixture,
    http, is_alive, read_json, send,
};

#[tokio::test]
async fn up_runs_every_service_and_keeps_its_connection_file_private_and_current() {
    let mut platform = Platform::start(&[]).await;
    for service in SERVICES {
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
    let has_index = |file: &String| file.ends_with("FACTS/msgs/index.db");
    assert!(files_under(platform.data("nats")).iter().any(has_index), "NATS has closed its files");
    assert_in_order(
        &platform.error(&["list"]).await,
        &["cannot reach the platform", "tiltyard up"],
    );

    platform.start_again(&[]).await;
    platform.json(&["chat", &id, "--message", "Hello"]).await;
}

#[tokio::test]
async fn an_up_that_is_killed_again_and_again_under_work_costs_no_model_its_life() {
    let settings = [("TILTYARD_LEASE", "3s"), ("TILTYARD_HEALTH_INTERVAL", "200ms")];
    let mut platform = Platform::start(&settings).await;
    let mut ids = vec![platform.submit(&[&fixture("tiny-llama"), "--wait"]).await];
    for _ in 0..4 {
        ids.push(platform.submit(&[&fixture("tiny-llama")]).await);
        platform.kill().await;
        platform.start_again(&[]).await;
        platform.json_at_last(&["chat", &ids[0], "-m", "Hello"]).await;
    }
    for id in &ids {
        let record = platform.at_rest(id).await;
        assert!(record["status"] == "deployed" && record["failure"].is_null(), "{record}");
    }
}

#[tokio::test]
async fn a_command_says_what_it_is_waiting_for_and_does_not_wait_for_ever() {
    let platform = Platform::start(&[]).await;
    let manager = platform.pids("tiltyard-deployment-manager")[0];
    send(Signal::STOP, manager);
    let said = platform.error(&["list"]).await;
    send(Signal::CONT, manager);
    assert_in_order(&said, &["Waiting for the deployment manager", "error: "]);
    platform.json(&["list"]).await;
}

#[tokio::test]
async fn a_large_log_is_moved_aside() {
    let platform = Platform::start(&[]).await;
    let log = platform.data("logs/gateway.log");
    let mut file = fs::File::options().append(true).open(&log).unwrap();
    file.write_all(&b"an old line\n".repeat(1_000_000)).unwrap();
    let size = |path: &str| fs::metadata(path).unwrap().len();
    eventually("the rotation", async || (size(&log) < 1_000_000).then_some(())).await;
    assert!(size(&format!("{log}.1")) >= 12_000_000);
}

#[tokio::test]
async fn a_start_that_fails_says_why() {
    let scratch = Scratch::new();
    let cli = Platform::cli(&scratch).await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_in_order(
        &cli.error(&["up", "--port", &port]).await,
        &["cannot listen", &port, "--port"],
    );
    for (variable, value, cause) in [
        ("TILTYARD_LATENCY_LIMIT", "soon", "such as 500ms, 30s or 2h"),
        ("TILTYARD_S3_ENDPOINT", "http://127.0.0.1:1", "AWS_ACCESS_KEY_ID"),
        ("TILTYARD_NATS_SERVER", "/bin/true", "is not nats-server 2.10 or later"),
    ] {
        assert_in_order(
            &cli.clone().with(&[(variable, value)]).error(&["up", "--port", "0"]).await,
            &[cause],
        );
    }
}

#[tokio::test]
async fn whatever_dies_is_started_again_where_it_was() {
    let platform = Platform::start(&[("TILTYARD_LEASE", "3s")]).await;
    let id = platform.submit(&[&fixture("tiny-llama")]).await;
    platform.at_rest(&id).await;
    let (_, key_id, key) = platform.developer("ada").await;
    for (pid, name) in descendants(platform.up.pid()) {
        if name != "tiltyard-predictor" {
            send(Signal::KILL, pid);
            eventually(&name, async || platform.pids(&name).into_iter().find(|&new| new != pid))
                .await;
        }
    }
    let monitors = read_json(platform.data("connection.json"))["monitors"].take();
    for url in monitors.as_object().unwrap().values() {
        let ready = format!("{}/readyz", url.as_str().unwrap());
        eventually(&ready, async || http().get(&ready).send().await.ok()?.error_for_status().ok())
            .await;
    }
    eventually("a chat", async || {
        platform.output(&["chat", &id, "-m", "Hi"]).await.status.success().then_some(())
    })
    .await;
    platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    eventually("NATS to know the key", async || platform.nats_as(&key_id, &key).await.ok()).await;
    assert_in_order(&platform.said(), &["the nats-server stopped", "Starting it again"]);
}

#[tokio::test]
async fn a_predictor_that_dies_or_hangs_is_replaced_until_it_has_done_so_too_often() {
    let platform = Platform::start(&[("TILTYARD_HEALTH_INTERVAL", "200ms")]).await;
    let id = platform.submit(&[&fixture("tiny-llama")]).await;
    for (losses, signal) in (1..).zip([Signal::KILL, Signal::STOP, Signal::KILL]) {
        assert_eq!(platform.at_rest(&id).await["status"], "deployed");
        platform.json(&["chat", &id, "--message", "Hello"]).await;
        let [predictor] = platform.pids("tiltyard-predictor")[..] else {
            panic!("there is not just one")
        };
        send(signal, predictor);
        eventually("the loss", async || {
            (platform.story(&id).await.matches("service_lost").count() == losses).then_some(())
        })
        .await;
    }
    let failure = platform.at_rest(&id).await["failure"].take();
    assert_eq!(failure["code"], "crash_loop");
    assert_in_order(
        failure["message"].as_str().unwrap(),
        &["lost 3 times", "the predictor ended", "redeploy"],
    );
    assert_in_order(
        &platform.text(&["history", &id]).await,
        &["predictor ended", "stopped answering"],
    );
    platform.json(&["redeploy", &id, "--wait"]).await;
}
