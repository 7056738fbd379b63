//! The settings of one model answer a chat together.

use std::fs;

use serde_json::json;

use super::column;
use crate::harness::{Platform, fixture, http};

const CHATS: usize = 8;
const SETTINGS: usize = 4;
/// The first setting answers each of the timed chats twice.
const REPEATS: usize = 3;

#[tokio::test]
async fn each_prompt_is_read_once_for_all_settings() {
    let (platform, model, judge) =
        (Platform::start(&[]).await, fixture("tiny-llama"), fixture("tiny-reward"));
    let file = platform.scratch.path("chats.json");
    // All are as long, and they differ from their starts.
    let rows = (0..CHATS).map(|number| json!({"prompt": format!("{number} {}", "xq".repeat(60))}));
    fs::write(&file, json!(Vec::from_iter(rows)).to_string()).unwrap();
    let mut ids = Vec::new();
    for top_k in 1..=SETTINGS {
        let setting = format!("top_k={top_k}");
        ids.push(
            platform.submit(&[&model, "--set", &setting, "--set", "max_output_tokens=4"]).await,
        );
        platform.at_rest(&ids[top_k - 1]).await;
    }
    let before = prompt_tokens(&platform).await;

    let options = ["compare", "--chats", &file, "--judge", &judge].into_iter();
    let found = platform.json(&Vec::from_iter(options.chain(ids.iter().map(String::as_str)))).await;
    assert_eq!(found["replies"], CHATS * SETTINGS);
    assert!(column(&found, "median_seconds").as_array().unwrap().iter().all(|it| it.is_number()));

    let after = prompt_tokens(&platform).await;
    let [read, reused] = [0, 1].map(|source| after[source] - before[source]);
    let prompts_read = read as f64 / (read + reused) as f64 * (CHATS * SETTINGS + REPEATS) as f64;
    assert!(prompts_read < (CHATS + 1) as f64, "{prompts_read} prompts were read");
    assert!(prompts_read > (CHATS / 2) as f64, "{prompts_read} prompts were read");
}

/// How many its predictor has read, and how many it has reused.
async fn prompt_tokens(platform: &Platform) -> [usize; 2] {
    let url = format!("{}/metrics", platform.predictor_file("url"));
    let metrics = http().get(url).send().await.unwrap().text().await.unwrap();
    ["read", "reused"].map(|source| {
        let start = format!("tiltyard_prompt_tokens_total{{source=\"{source}\"}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    })
}
