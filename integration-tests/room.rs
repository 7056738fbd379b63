//! Submissions that have to wait for storage or for memory. `interop::quota` has real full stores.

use crate::harness::{MockHub, Platform, Weights, assert_in_order, fixture};

#[tokio::test]
async fn over_the_storage_budget_nothing_is_downloaded_until_there_is_room() {
    let models = [("first", &*fixture("tiny-llama")), ("second", &fixture("tiny-mistral"))];
    let hub = MockHub::start(&models, Weights::Served).await;
    let variables = [
        ("HF_ENDPOINT", &*hub.url),
        ("TILTYARD_STORAGE_BUDGET", "250kB"),
        ("TILTYARD_ATTEMPTS", "1"),
    ];
    let platform = Platform::start(&variables).await;
    let first = platform.submit(&["acme/first", "--wait"]).await;
    let downloads = hub.requests_for_weights().len();
    assert_eq!(
        platform.json(&["submit", "acme/second", "--dry-run"]).await["dry_run"]["fits_now"],
        false
    );

    let second = platform.submit(&["acme/second"]).await;
    assert_in_order(
        platform.waiting(&second).await["message"].as_str().unwrap(),
        &["of the budget of 250.0 kB", "Tear down"],
    );
    assert_in_order(
        &platform.text(&["list"]).await,
        &[&second, "quantize, waiting: storage_budget_full"],
    );
    assert_eq!(hub.requests_for_weights().len(), downloads);
    platform.json(&["teardown", &first]).await;
    assert_eq!(platform.at_rest(&second).await["status"], "deployed");

    // What no wait could make room for fails at once.
    let both =
        ["submit", "acme/first", "--set", &format!("reward_repo={}", fixture("tiny-reward"))];
    for flag in ["--dry-run", "--wait"] {
        assert_in_order(
            &platform.error(&[&both[..], &[flag]].concat()).await,
            &["the whole budget is", "TILTYARD_STORAGE_BUDGET"],
        );
    }
}

#[tokio::test]
async fn deployments_take_turns_at_the_memory_budget() {
    let platform = Platform::start(&[("TILTYARD_MEMORY_BUDGET", "200MB")]).await;
    let first = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    let (second, third) = (
        platform.submit(&[&fixture("tiny-llama")]).await,
        platform.submit(&[&fixture("tiny-llama")]).await,
    );
    for id in [&second, &third] {
        assert_eq!(platform.waiting(id).await["code"], "memory_budget_full");
    }
    platform.log_up_to(&second, "WARNING waiting (memory_budget_full)").await;
    assert_eq!(platform.pids("tiltyard-predictor").len(), 1);

    platform.json(&["deactivate", &first]).await;
    assert_eq!(platform.at_rest(&second).await["status"], "deployed");
    assert_eq!(platform.waiting(&third).await["code"], "memory_budget_full");
    assert_eq!(platform.pids("tiltyard-predictor").len(), 1);
}

#[tokio::test]
async fn a_wait_ends_in_failure_at_its_limit() {
    let platform =
        Platform::start(&[("TILTYARD_MEMORY_BUDGET", "200MB"), ("TILTYARD_WAIT_LIMIT", "1s")])
            .await;
    let huge = [
        "submit",
        &fixture("tiny-llama"),
        "--set",
        "best_of=64",
        "--set",
        "max_output_tokens=4096",
        "--set",
        "max_input_tokens=4096",
        "--wait",
    ];
    assert_in_order(&platform.error(&huge).await, &["over_memory_budget", "failed in MKMLizer"]);
    platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    let error = platform.error(&["submit", &fixture("tiny-llama"), "--wait"]).await;
    assert_in_order(
        &error,
        &["waiting (memory_budget_full)", "failed in ISVCDeployer", "even after a wait of 1s"],
    );
}
