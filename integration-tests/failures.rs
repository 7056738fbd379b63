//! Submissions that do not make it: each says why and what to do, and leaves nothing behind.

use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command};

use crate::harness::{
    MockHub, Platform, Scratch, Weights, assert_in_order, edit, fixture, set_in_config, succeed,
};

/// The record that `submit --wait` prints as it fails.
async fn failed(platform: &Platform, arguments: &[&str]) -> Value {
    let output = platform.output(&[&["submit", "--wait", "--json"], arguments].concat()).await;
    let record: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &record["status"]), (Some(1), &json!("failed")));
    assert_in_order(
        &String::from_utf8_lossy(&output.stderr),
        &["error: ", record["failure"]["message"].as_str().unwrap()],
    );
    record
}

#[tokio::test]
async fn a_faulty_model_fails_at_once_with_the_cause_and_the_remedy() {
    let scratch = Scratch::new();
    let (mamba, cut, cut_reward) = (
        scratch.copy_of("tiny-llama", "mamba"),
        scratch.copy_of("tiny-llama", "cut"),
        scratch.copy_of("tiny-reward", "judge"),
    );
    set_in_config(&mamba, "architectures", json!(["MambaForCausalLM"]));
    set_in_config(&mamba, "model_type", json!("mamba"));
    for model in [&cut, &cut_reward] {
        edit(format!("{model}/model.safetensors"), |bytes| bytes.truncate(50_000));
    }
    let hub =
        MockHub::start(&[("mamba", &mamba), ("chat", &fixture("tiny-llama"))], Weights::Served)
            .await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;

    let (sound, cut_reward) = (fixture("tiny-llama"), format!("reward_repo={cut_reward}"));
    let cases: [(&[&str], &str, &[&str]); 6] = [
        (&["acme/absent"], "repo_not_found", &["does not have acme/absent", "Check the spelling"]),
        (
            &["/no/such/model"],
            "folder_not_found",
            &["no folder /no/such/model", "holds config.json"],
        ),
        (
            &["acme/mamba"],
            "unsupported_architecture",
            &["MambaForCausalLM", "LlamaForCausalLM, MistralForCausalLM", "Submit one"],
        ),
        (
            &["acme/chat", "--set", "reward_repo=acme/chat"],
            "unsupported_architecture",
            &["as a reward model", "GPT2For"],
        ),
        (
            &[&cut],
            "truncated_weights",
            &["model.safetensors is cut off: it has 50000 bytes", "whole file again"],
        ),
        (
            &[&sound, "--set", &cut_reward],
            "truncated_weights",
            &["judge: model.safetensors is cut off"],
        ),
    ];
    for (arguments, code, message) in cases {
        let record = failed(&platform, arguments).await;
        let (id, failure) = (record["submission_id"].as_str().unwrap(), &record["failure"]);
        assert_eq!(
            json!([failure["stage"], failure["code"], failure["fault"]]),
            json!(["MKMLizer", code, "submitter"])
        );
        assert_in_order(failure["message"].as_str().unwrap(), message);
        assert_eq!(platform.story(id).await.replace(" pinned", ""), "accepted claimed failed");
        assert_eq!(platform.leftovers(), Vec::<String>::new());
    }
    assert_eq!(hub.requests_for_weights(), Vec::<String>::new());

    platform.json(&["teardown", "cut_v1", "--wait"]).await;
    let skipped = [
        "status is now failed due to DeploymentManager action\n",
        "Skipping teardown as no inference service was successfully deployed\n",
        "Skipping deletion as no model was successfully uploaded\n",
        "status is now torndown",
    ];
    assert_in_order(&platform.log_up_to("cut_v1", "status is now torndown").await, &skipped);
}

#[tokio::test]
async fn a_faulty_spec_or_a_dry_run_makes_no_submission() {
    let platform = Platform::start(&[]).await;
    let error = platform
        .error(&["submit", "a/b", "--set", "top_p=1.5", "--set", "best_of=0", "--developer", "a.b"])
        .await;
    assert_in_order(
        &error,
        &[
            "top_p: 1.5 is out of range; use more than 0",
            "best_of: 0 is out of range; use 1 to 64",
            "developer_uid",
        ],
    );
    assert_in_order(
        &platform.error(&["submit", "absent.yaml"]).await,
        &["absent.yaml", "No such file"],
    );
    assert_eq!(platform.submit(&[&fixture("tiny-llama"), "--dry-run"]).await, "tiny-llama_v1");
    assert_eq!(platform.json(&["list"]).await, json!([]));
    assert_in_order(
        &platform.error(&["status", "a-b_v1"]).await,
        &["there is no submission a-b_v1", "tiltyard list"],
    );
}

#[tokio::test]
async fn a_hub_outage_is_retried_at_the_pinned_commit_and_then_given_up() {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Unavailable).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let record = failed(&platform, &["acme/chat"]).await;
    assert_eq!(
        (&record["failure"]["code"], &record["model_commit"]),
        (&json!("hub_unavailable"), &json!("c1"))
    );
    assert_eq!(hub.requests_for_weights(), ["c1", "c1", "c1"]);
    let log = platform.log_up_to("acme-chat_v1", "status is now failed").await;
    assert_in_order(
        &log,
        &[
            "503",
            "retrying in 0.05 seconds",
            "503",
            "retrying in 0.1 seconds",
            "ERROR hub_unavailable",
        ],
    );
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}

#[tokio::test]
async fn a_model_that_misses_the_latency_limit_fails_and_its_service_is_released() {
    let platform =
        Platform::start(&[("TILTYARD_LATENCY_LIMIT", "1ms"), ("TILTYARD_ATTEMPTS", "2")]).await;
    let record = failed(
        &platform,
        &[&fixture("tiny-llama"), "--set", "best_of=64", "--set", "max_input_tokens=4096"],
    )
    .await;
    assert_eq!(
        (&record["failure"]["stage"], &record["failure"]["code"]),
        (&json!("StressChecker"), &json!("latency_limit_exceeded"))
    );
    assert!(
        platform
            .story("tiny-llama_v1")
            .await
            .ends_with("service_ready claimed failed claimed failed claimed service_stopped")
    );
    assert_in_order(
        &platform.text(&["logs", "tiny-llama_v1"]).await,
        &["1 failed requests", "missed the latency limit of 0.001s"],
    );
    assert_eq!(platform.pids("tiltyard-predictor"), Vec::<i32>::new());
}

#[tokio::test]
async fn a_predictor_that_answers_nonsense_is_retried_then_fails_and_is_cleaned_away() {
    const NONSENSE: &str = r#"{"predictions": [{"model_input": "Hi", "model_output": null}]}"#;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let scratch = Scratch::new();
    let script =
        format!("#!/bin/sh\necho ready http://{}\nexec cat\n", listener.local_addr().unwrap());
    // Written by another process, since one that this forks meanwhile would keep it open and busy.
    let write = r#"printf %s "$1" > "$0" && chmod +x "$0""#;
    succeed(Command::new("sh").args(["-c", write, &scratch.path("predictor"), &script])).await;
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(NONSENSE)).into_future());
    let platform = Platform::start(&[("TILTYARD_PREDICTOR", &scratch.path("predictor"))]).await;

    let failure = failed(&platform, &[&fixture("tiny-llama")]).await["failure"].take();
    assert_eq!(
        json!([failure["stage"], failure["code"]]),
        json!(["StressChecker", "malformed_reply"])
    );
    assert_in_order(failure["message"].as_str().unwrap(), &["null, expected a string", NONSENSE]);
    platform.json(&["teardown", "tiny-llama_v1", "--wait"]).await;
    assert_in_order(
        &platform.log_up_to("tiny-llama_v1", "status is now torndown").await,
        &[
            "null, expected a string",
            "retrying in 0.05 seconds",
            "null, expected a string",
            "retrying in 0.1 seconds",
            "ERROR malformed_reply",
            "Toredown service",
            "Deleting key",
        ],
    );
    assert_eq!((platform.pids("cat"), platform.leftovers()), (vec![], vec![]));
}

#[tokio::test]
async fn the_hubs_rate_limit_is_waited_out_and_costs_no_attempt() {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::RateLimited).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url), ("TILTYARD_ATTEMPTS", "1")]).await;
    let id = platform.submit(&["acme/chat"]).await;
    hub.until_asked_for_weights(2).await;
    hub.set(Weights::Served);
    assert_eq!(platform.at_rest(&id).await["status"], "deployed");
    platform.log_up_to(&id, "takes no more requests for").await;
}
