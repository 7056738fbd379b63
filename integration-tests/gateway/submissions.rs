//! A submission's life, over HTTP.

use reqwest::Method;
use serde_json::json;

use super::{Answer, Api, hello, read_until};
use crate::harness::{Platform, assert_in_order, fixture};

#[tokio::test]
async fn a_developer_takes_a_model_from_dry_run_to_teardown_and_another_cannot_touch_it() {
    let platform = Platform::start(&[("TILTYARD_FOLDER_ROOTS", &fixture(""))]).await;
    let (ada, bob) =
        (Api::developer(&platform, "ada").await, Api::developer(&platform, "bob").await);
    let faulty =
        json!({"model_repo": "a/b", "formater": "chatml", "generation_params": {"top_p": 7}});
    let Answer(status, refusal) = ada.post("/models/submit", faulty).await;
    assert_eq!(status, 400);
    assert_in_order(
        refusal["detail"].as_str().unwrap(),
        &["did you mean formatter", "\n", "top_p"],
    );
    ada.post("/models/submit_function", json!({})).await.refused(400, "no functions");

    let spec = json!({"model_repo": fixture("tiny-llama"), "cluster_name": "c", "generation_params": {"max_output_tokens": 8}});
    let tried = ada.post("/models/submit?dry_run=true", spec.clone()).await.ok();
    assert!(tried["dry_run"]["model"]["prompt"].as_str().unwrap().contains("Persona"));
    assert!(tried["warnings"].to_string().contains("cluster_name is ignored"));
    for _ in 0..2 {
        let request = ada.request(Method::POST, "/models/submit").header("idempotency-key", "once");
        assert_eq!(Answer::to(request.json(&spec)).await.ok()["submission_id"], "tiny-llama_v1");
    }

    let path = "/models/tiny-llama_v1";
    let events = || ada.request(Method::GET, &format!("{path}/events"));
    let mut live = events().send().await.unwrap();
    let seen = read_until(&mut live, "status is now deployed").await;
    assert!(seen.contains("event: record\n") && seen.contains("Running pipeline stage MKMLizer"));
    let first = seen.lines().find_map(|line| line.strip_prefix("id: ")).unwrap();
    let mut resumed = events().header("last-event-id", first).send().await.unwrap();
    assert!(
        !read_until(&mut resumed, "status is now deployed")
            .await
            .contains(&format!("id: {first}\n"))
    );

    assert_eq!(ada.get("/models/").await.ok(), json!({"tiny-llama_v1": "deployed"}));
    assert_eq!(bob.get("/models/").await.ok(), json!({}));
    for part in ["", "/events", "/history", "/scores", "/teardown"] {
        bob.get(&format!("{path}{part}")).await.refused(403, "another developer's");
    }
    bob.post(&format!("{path}/chat"), hello()).await.refused(403, "another developer's");

    let rude = json!({"chat_history": [{"sender": "user", "message": "\u{1b}[2J"}]});
    let reply = ada.post(&format!("{path}/chat"), rude).await.ok();
    assert!(reply["model_input"].as_str().unwrap().contains("You: \\u{1b}[2J"));
    assert_eq!(reply["candidates"].as_array().unwrap().len(), 1);
    assert!(reply["hit_limit"].is_boolean() && reply["dropped"]["whole_turns"] == 0, "{reply}");

    let early = ada.get(path).await.ok()["logs"].take();
    assert_eq!(ada.get(&format!("{path}/deactivate?reason=%1B")).await.ok()["status"], "inactive");
    ada.post(&format!("{path}/chat"), hello()).await.refused(409, "redeploy it first");
    ada.post(&format!("{path}/teardown"), json!({})).await.ok();
    read_until(&mut live, "status is now torndown").await;
    let late = ada.get(path).await.ok();
    assert_eq!(late["status"], "torndown");
    assert!(late["logs"].as_array().unwrap().starts_with(early.as_array().unwrap()));
    assert!(!late["logs"].to_string().contains("\\u001b"));
}
