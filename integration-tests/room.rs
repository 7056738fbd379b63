//! The budgets for storage and for memory. `interop::quota` has real full stores.

use futures_util::future::join_all;

use crate::harness::{MockHub, Platform, Weights, assert_in_order, files_under, fixture};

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

/// Returns the names of the services that are loaded.
fn loaded(platform: &Platform) -> Vec<String> {
    let files = files_under(platform.data("services"));
    let folders = files.iter().filter_map(|file| file.strip_suffix("/url")?.split_once('.'));
    folders.map(|(service, _)| service.to_owned()).collect()
}

async fn deploy_three(platform: &Platform) -> Vec<String> {
    let mut ids = Vec::new();
    for (model, scheme) in
        [("tiny-llama", "int8"), ("tiny-llama", "int4"), ("tiny-mistral", "int8")]
    {
        let id =
            platform.submit(&[&fixture(model), "--set", &format!("quantization={scheme}")]).await;
        assert_eq!(platform.at_rest(&id).await["status"], "deployed");
        ids.push(id);
    }
    ids
}

#[tokio::test]
async fn the_service_that_was_used_longest_ago_gives_way_and_the_next_request_loads_it() {
    let variables = [("TILTYARD_MEMORY_BUDGET", "1GB"), ("TILTYARD_HEALTH_INTERVAL", "50ms")];
    let platform = Platform::start(&variables).await;
    let ids = deploy_three(&platform).await;
    assert_eq!(loaded(&platform), ["tiny-llama-v2", "tiny-mistral-v1"]);
    let story = platform.story(&ids[0]).await;

    for id in [&ids[1], &ids[0]] {
        platform.json(&["chat", id, "-m", "Hello"]).await;
    }
    assert_eq!(loaded(&platform), ["tiny-llama-v1", "tiny-llama-v2"]);
    assert_eq!(
        (platform.pids("tiltyard-predictor").len(), platform.story(&ids[0]).await),
        (2, story)
    );
    platform.json(&["doctor"]).await;
    for id in &ids {
        assert!(!platform.story(id).await.contains("service_lost"));
        platform.json(&["teardown", id, "--wait"]).await;
    }
    assert_eq!(platform.leftovers(), [""; 0]);
}

#[tokio::test]
async fn with_room_for_one_service_every_chat_and_battle_is_answered_in_turn() {
    let variables = [("TILTYARD_MEMORY_BUDGET", "600MB"), ("TILTYARD_HEALTH_INTERVAL", "50ms")];
    let platform = Platform::start(&variables).await;
    let ids = deploy_three(&platform).await;
    let chat = async |id: &String| {
        for _ in 0..4 {
            platform.json(&["chat", id, "-m", "Hello"]).await;
            assert!(loaded(&platform).len() <= 1);
        }
    };
    tokio::join!(
        join_all(ids.iter().chain(&ids).map(chat)),
        platform.json(&["arena", "battle", "Hello"])
    );
    for id in &ids {
        assert!(!platform.story(id).await.contains("service_lost"));
    }
}

#[tokio::test]
async fn a_model_that_the_whole_memory_budget_cannot_hold_fails_at_once() {
    let platform = Platform::start(&[("TILTYARD_MEMORY_BUDGET", "440MB")]).await;
    let (model, sizes) =
        (fixture("tiny-llama"), ["--set", "best_of=64", "--set", "max_output_tokens=4096"]);
    let error = platform.error(&[&["submit", &*model, "--wait"], &sizes[..]].concat()).await;
    assert_in_order(&error, &["over_memory_budget", "failed in MKMLizer"]);
    platform.submit(&[&model, "--wait"]).await;
}

#[tokio::test]
async fn a_wait_ends_in_failure_at_its_limit() {
    let platform =
        Platform::start(&[("TILTYARD_STORAGE_BUDGET", "250kB"), ("TILTYARD_WAIT_LIMIT", "1s")])
            .await;
    let first = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    let error = platform.error(&["submit", &fixture("tiny-mistral"), "--wait"]).await;
    assert_in_order(
        &error,
        &["waiting (storage_budget_full)", "failed in MKMLizer", "even after a wait of 1s"],
    );
    // What is shared needs no room.
    platform.json(&["resubmit", &first, "--set", "temperature=0.5", "--wait"]).await;
}
