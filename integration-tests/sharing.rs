//! Submissions of the same weights, which share one artifact and one inference service.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    MockHub, Platform, Scratch, Weights, assert_in_order, edit, files_under, fixture, http, send,
};

const PREDICTOR: &str = "tiltyard-predictor";

async fn quantizations(platform: &Platform, arguments: &[&str]) -> usize {
    let id = platform.json(&[arguments, &["--wait"]].concat()).await["submission_id"].take();
    platform.text(&["logs", id.as_str().unwrap()]).await.matches("Processed model").count()
}

fn artifacts(platform: &Platform) -> Vec<String> {
    let files = files_under(platform.data("store"));
    let folders = files.iter().filter_map(|file| file.strip_suffix("/manifest.json"));
    folders.map(|folder| folder.split_once('/').unwrap().1.to_owned()).collect()
}

async fn reply(platform: &Platform, id: &str) -> Value {
    platform.json(&["chat", id, "-m", "Hello", "--seed", "1"]).await
}

#[tokio::test]
async fn the_same_weights_are_downloaded_quantized_and_stored_once() {
    let (llama, mistral, judge) =
        (fixture("tiny-llama"), fixture("tiny-mistral"), fixture("tiny-reward"));
    let repositories =
        [("chat", &*llama), ("twin", &llama), ("other", &mistral), ("judge", &judge)];
    let hub = MockHub::start(&repositories, Weights::Served).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let with_judge = |model| ["submit", model, "--set", "reward_repo=acme/judge"];
    assert_eq!(quantizations(&platform, &with_judge("acme/chat")).await, 2);
    let requests = hub.requests_for_files();
    assert_eq!(
        platform.json(&["submit", "acme/chat", "--dry-run"]).await["dry_run"]["model"]["cached"],
        true
    );
    assert_eq!(
        quantizations(&platform, &["resubmit", "acme-chat_v1", "--set", "temperature=0.5"]).await,
        0
    );
    assert_eq!(quantizations(&platform, &["submit", "acme/twin"]).await, 0);
    assert_eq!(hub.requests_for_files(), requests);

    assert_eq!(quantizations(&platform, &with_judge("acme/other")).await, 1);
    assert_eq!(
        quantizations(&platform, &["submit", "acme/chat", "--set", "quantization=int4"]).await,
        1
    );
    assert_eq!(
        artifacts(&platform),
        ["acme-chat-v1", "acme-chat-v3", "acme-other-v1", "acme-chat-v1_reward"]
    );
    // The twin has no reward model, and so a service of its own.
    assert_eq!(platform.pids(PREDICTOR).len(), 4);

    platform.json(&["teardown", "acme-chat_v1", "--wait"]).await;
    platform.json(&["doctor", "--deep", "--repair"]).await;
    assert_eq!(artifacts(&platform).len(), 4);
}

#[tokio::test]
async fn settings_travel_with_the_request_and_only_the_last_teardown_cleans_up() {
    let platform = Platform::start(&[]).await;
    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let first = platform.submit(&[&fixture("tiny-llama"), "--set", &reward, "--wait"]).await;
    let predictors = platform.pids(PREDICTOR);
    let changes = [
        "temperature=0",
        "formatter.response_template=Ahoy:",
        "reward_formatter.response_template=Rate:",
    ];
    let changes = changes.map(|change| ["--set", change]).concat();
    let second = platform.json(&[&["resubmit", &first, "--wait"], &changes[..]].concat()).await;
    assert_eq!(second["stress_check"]["measured_with"], first);
    let second = second["submission_id"].as_str().unwrap();
    assert_in_order(
        &platform.log_up_to(second, "status is now deployed").await,
        &[
            "sharing the artifact at",
            "tiny-llama-v1/",
            "Sharing inference service tiny-llama-v1",
            "Received healthy",
            "Sharing the latencies of tiny-llama_v1",
        ],
    );
    assert!(!platform.text(&["logs", &first]).await.to_lowercase().contains("sharing"));

    let (own, changed) = tokio::join!(reply(&platform, &first), reply(&platform, second));
    let has = |reply: &Value, field: &str, text| reply[field].as_str().unwrap().contains(text);
    assert!(has(&changed, "model_input", "Ahoy:") && has(&changed, "reward_input", "Rate:"));
    assert!(!has(&own, "model_input", "Ahoy:") && !has(&own, "reward_input", "Rate:"));
    let is_greedy =
        |reply: &Value| reply["candidates"][0]["text"] == reply["candidates"][3]["text"];
    assert!(is_greedy(&changed) && !is_greedy(&own));

    platform.json(&["teardown", &first, "--wait"]).await;
    assert_in_order(
        &platform.log_up_to(&first, "status is now torndown").await,
        &[
            "Keeping inference service tiny-llama-v1",
            "Keeping tiny-llama-v1/",
            "Keeping tiny-llama-v1_reward/",
        ],
    );
    platform.json(&["doctor", "--deep", "--repair"]).await;
    assert_eq!(
        (reply(&platform, second).await, platform.pids(PREDICTOR)),
        (changed.clone(), predictors)
    );

    platform.json(&["deactivate", second, "--wait"]).await;
    assert_eq!((platform.pids(PREDICTOR), artifacts(&platform).len()), (vec![], 2));
    platform.json(&["redeploy", second, "--wait"]).await;
    assert_eq!(reply(&platform, second).await, changed);
    platform.json(&["teardown", second, "--wait"]).await;
    assert_eq!((platform.pids(PREDICTOR), platform.leftovers()), (vec![], vec![]));
}

#[tokio::test]
async fn a_service_grows_for_larger_requests_and_its_crash_is_a_loss_for_all_who_share_it() {
    let platform = Platform::start(&[("TILTYARD_HEALTH_INTERVAL", "100ms")]).await;
    let small = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    let (before, predictors) = (reply(&platform, &small).await, platform.pids(PREDICTOR));
    let sizes = ["--set", "best_of=64", "--set", "max_output_tokens=256", "--set", "top_k=1"];
    let large = platform.submit(&[&[&*fixture("tiny-llama"), "--wait"], &sizes[..]].concat()).await;
    assert_eq!(platform.at_rest(&large).await["stress_check"]["measured_with"], Value::Null);
    assert_eq!(reply(&platform, &small).await, before);
    let [grown] = platform.pids(PREDICTOR)[..] else { panic!("there is not just one predictor") };
    assert_ne!([grown], predictors[..]);
    assert!(!platform.story(&small).await.contains("service_lost"));

    send(Signal::KILL, grown);
    for id in [&small, &large] {
        platform.until_fact(id, "service_lost").await;
        assert_eq!(platform.at_rest(id).await["status"], "deployed");
    }
    assert_eq!(platform.pids(PREDICTOR).len(), 1);
}

#[tokio::test]
async fn developers_share_a_service_and_not_its_prefix_cache() {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Served).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let mut cached = Vec::new();
    for name in ["ada", "bob"] {
        let (developer, _, key) = platform.developer(name).await;
        let model = developer.submit(&["acme/chat", "--wait"]).await;
        let request =
            json!({"model": model, "prompt": "A secret that is long enough", "max_tokens": 1});
        for _ in 0..2 {
            let post = http().post(format!("{}/v1/completions", platform.connection("http")));
            let answer = post.bearer_auth(&key).json(&request).send().await.unwrap();
            let answer: Value = answer.error_for_status().unwrap().json().await.unwrap();
            cached.push(answer["usage"]["prompt_tokens_details"]["cached_tokens"] != 0);
        }
    }
    assert_eq!((cached, platform.pids(PREDICTOR).len()), (vec![false, true, false, true], 1));
}

#[tokio::test]
async fn a_changed_folder_or_a_damaged_artifact_is_built_afresh() {
    let (platform, scratch) = (Platform::start(&[]).await, Scratch::new());
    let model = scratch.copy_of("tiny-llama", "model");
    for expected in [1, 0] {
        assert_eq!(quantizations(&platform, &["submit", &model]).await, expected);
    }
    let stored = "store/guanaco-mkml-models/model-v1/flywheel_model.0.safetensors";
    edit(platform.data(stored), |bytes| bytes[9_000] ^= 1);
    for expected in [1, 0] {
        assert_eq!(quantizations(&platform, &["submit", &model]).await, expected);
    }

    // One bit, with the size and the time of the file as they were.
    let weights = format!("{model}/model.safetensors");
    let time = fs::metadata(&weights).unwrap().modified().unwrap();
    edit(&weights, |bytes| bytes[10_000] ^= 1);
    fs::File::open(&weights).unwrap().set_modified(time).unwrap();
    assert_eq!(quantizations(&platform, &["submit", &model]).await, 1);
}

#[tokio::test]
async fn the_copies_that_version_0_1_0_cached_are_deleted() {
    let mut platform = Platform::start(&[]).await;
    platform.stop(Signal::TERM).await;
    fs::create_dir_all(platform.data("artifact-cache/entry")).unwrap();
    fs::write(platform.data("artifact-cache/entry/weights"), "private").unwrap();
    platform.start_again(&[]).await;
    assert_eq!(files_under(platform.data("artifact-cache")), [""; 0]);
}
