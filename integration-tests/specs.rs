//! Specs as `tiltyard submit` is given them.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{MockEndpoint, Platform, Scratch, assert_in_order, fixture};

const TOKEN: &str = "hf_abcdefghijklmnopqrstuvwxyzABCDEFGH";

fn settings(record: &Value) -> [&Value; 5] {
    ["model_repo", "model_name", "formatter", "reward_formatter", "generation_params"]
        .map(|field| &record[field])
}

#[tokio::test]
async fn the_status_of_a_submission_is_a_spec_for_the_next() {
    let (platform, scratch) = (Platform::start(&[]).await, Scratch::new());
    let model = scratch.copy_of("tiny-llama", "model");
    let changes = [
        "--set",
        "formatter=chat_template",
        "--set",
        "reward_formatter=Llama 3",
        "--set",
        "repetition_penalty=1.1",
    ];
    // It fails for want of a template, so its record has a failure too.
    let id = platform.submit(&[&[model.as_str()][..], &changes].concat()).await;
    let record = platform.at_rest(&id).await;
    assert_eq!(
        json!([
            record["status"],
            record["formatter"]["preset"],
            record["generation_params"]["repetition_penalty"]
        ]),
        json!(["failed", "chat_template", 1.1])
    );
    let file = scratch.path("status");
    fs::write(
        format!("{model}/chat_template.jinja"),
        "{{ messages | map(attribute='content') | join }}",
    )
    .unwrap();
    for status in [platform.text(&["status", &id]).await, record.to_string()] {
        fs::write(&file, status).unwrap();
        for target in [file.as_str(), "-"] {
            let mut command = platform.command(&["submit", target, "--json"]);
            let output = command.stdin(fs::File::open(&file).unwrap()).output().await.unwrap();
            assert!(output.status.success(), "{output:?}");
            assert_eq!(
                settings(&serde_json::from_slice(&output.stdout).unwrap()),
                settings(&record)
            );
        }
    }
}

#[tokio::test]
async fn every_problem_of_a_file_is_printed_at_once_without_its_token() {
    let (platform, scratch) = (Platform::start(&[]).await, Scratch::new());
    let (file, model) = (scratch.path("spec.json"), fixture("tiny-llama"));
    let params = "  temprature: 1\n  top_k: many\n  best_of: 0\n  pad_token_id: 0";
    fs::write(
        &file,
        format!("model_repo: {model}\nhf_token: {TOKEN}\ngeneration_params:\n{params}"),
    )
    .unwrap();
    let error = platform.error(&["submit", &file]).await;
    assert_in_order(
        &error,
        &["pad_token_id is ignored", "did you mean temperature?", "is not a number", "use 1 to 64"],
    );
    assert!(!error.contains(TOKEN));
    assert_eq!(platform.json(&["list"]).await, json!([]));
}

#[tokio::test]
async fn the_status_of_an_endpoint_or_a_blend_is_a_spec_too() {
    let (platform, server) = (Platform::start(&[]).await, MockEndpoint::start().await);
    let blend = json!({"blend": ["a_v1", "b_v1"], "override": {"a_v1": {"temperature": 0.5}}});
    let file = platform.scratch.path("status");
    for spec in [server.spec("a"), server.spec("b"), blend] {
        let record = platform.settle(&spec).await;
        let id = record["submission_id"].as_str().unwrap();
        for status in [platform.text(&["status", id]).await, record.to_string()] {
            fs::write(&file, status).unwrap();
            let again = platform.json(&["submit", &file, "--dry-run"]).await;
            for field in ["endpoint", "blend", "override", "generation_params"] {
                assert_eq!(again[field], record[field]);
            }
        }
    }
}
