//! `submit --dry-run`.

use serde_json::json;

use crate::harness::{
    MockHub, Platform, Scratch, Weights, assert_in_order, files_under, fixture, set_in_config,
};

#[tokio::test]
async fn a_dry_run_tells_what_a_submission_would_be_from_the_small_files_alone() {
    let scratch = Scratch::new();
    let broken = scratch.copy_of("tiny-llama", "broken");
    set_in_config(&broken, "num_hidden_layers", json!(3));
    let models = [
        ("chat", &*fixture("tiny-llama")),
        ("judge", &fixture("tiny-reward")),
        ("broken", &broken),
    ];
    let hub = MockHub::start(&models, Weights::Served).await;
    let platform =
        Platform::start(&[("HF_ENDPOINT", &hub.url), ("TILTYARD_STORAGE_BUDGET", "1GB")]).await;

    let settings = [
        "reward_repo=acme/judge",
        "formatter=llama3",
        "formatter.user_template={message}",
        "formatter.bot_template={message}",
        "max_input_tokens=512",
    ];
    let submit =
        [&["submit", "acme/chat"], settings.map(|it| ["--set", it]).as_flattened()].concat();
    let dry_run = [&submit[..], &["--dry-run"]].concat();
    let report = platform.json(&dry_run).await["dry_run"].take();
    let model = &report["model"];
    assert_eq!(
        json!([
            model["parameters"],
            model["window_tokens"],
            model["cached"],
            report["budget_left_bytes"],
            report["fits_now"]
        ]),
        json!([98_624, 512, false, 1_000_000_000, true])
    );
    assert!(
        model["dropped"]["whole_turns"].as_u64().unwrap() > 0
            && report["reward"]["prompt"].is_string()
    );
    assert_in_order(&report["warnings"].to_string(), &["user_template", "markup of Llama 3"]);
    assert_in_order(
        &platform.text(&dry_run).await,
        &[
            "acme-chat_v1",
            "fits the 1.0 GB left",
            "LlamaForCausalLM",
            "of the oldest turns",
            model["prompt"].as_str().unwrap(),
            "The reward model loads",
        ],
    );

    for (arguments, cause) in [
        (&["acme/broken"][..], "layers.2.input_layernorm.weight is missing"),
        (&["acme/absent"], "repo_not_found"),
        (&["acme/chat", "--set", "formatter=chat_template"], "has no chat template"),
    ] {
        assert_in_order(
            &platform.error(&[&["submit", "--dry-run"], arguments].concat()).await,
            &[cause],
        );
    }
    assert_eq!(platform.json(&["list"]).await, json!([]));
    assert_eq!(
        (hub.requests_for_weights(), platform.leftovers(), files_under(platform.data("dry-runs"))),
        (vec![], vec![], vec![])
    );

    platform.json(&[&submit[..], &["--wait"]].concat()).await;
    let left = platform.json(&dry_run).await["dry_run"]["budget_left_bytes"].as_f64().unwrap();
    assert!((report["artifact_bytes"].as_f64().unwrap() / (1e9 - left) - 1.0).abs() < 0.05);
}

#[tokio::test]
async fn a_model_that_is_too_slow_for_the_stress_check_is_told_the_ways_out() {
    let platform = Platform::start(&[("TILTYARD_LATENCY_LIMIT", "1us")]).await;
    let dry_run = ["submit", &fixture("tiny-llama"), "--dry-run", "--set", "best_of=16"];
    let report = platform.json(&dry_run).await["dry_run"].take();
    assert!(report["stress_request_seconds"].as_f64() > Some(0.0));
    assert_in_order(&report["warnings"].to_string(), &["too slow", "lower best_of", "vllm"]);
}
