//! Developers' experiments, over HTTP.

use reqwest::Method;
use serde_json::{Value, json};

use super::{rows, server::Server, statuses, text};
use crate::{
    gateway::Api,
    harness::{Platform, eventually, fixture},
};

#[tokio::test]
async fn a_developer_keeps_to_their_own_models_and_experiments_and_to_the_quotas() {
    let (server, unlisted) = (Server::start().await, Server::start().await);
    let platform = Platform::start(&[
        ("TILTYARD_ENDPOINT_URLS", &server.url),
        ("TILTYARD_EXPERIMENT_QUOTA", "1"),
        ("TILTYARD_EXPERIMENT_REPLIES", "100"),
    ])
    .await;
    let (ada, bob) =
        (Api::developer(&platform, "ada").await, Api::developer(&platform, "bob").await);
    bob.post("/models/submit", server.spec("q5")).await.ok();
    let with = |field: &str, value: Value| {
        let contenders = [server.spec("q1"), server.spec("q9")];
        let mut request =
            json!({"contenders": contenders, "judge": server.spec("critic"), "chats": rows(20)});
        request[field] = value;
        request
    };
    for (field, value, status, words) in [
        ("baseline", json!("q5_v1"), 403, "another developer's"),
        ("judge", json!("q5_v1"), 403, "another developer's"),
        ("baseline", json!({"model_repo": fixture("tiny-llama")}), 400, "TILTYARD_FOLDER_ROOTS"),
        ("judge", json!(fixture("tiny-reward")), 400, "TILTYARD_FOLDER_ROOTS"),
        ("judge", json!("acme/private-judge"), 400, "is not fetched for developers"),
        ("judge", unlisted.spec("critic"), 400, "TILTYARD_ENDPOINT_URLS"),
        (
            "vary",
            json!({"endpoint.url": [server.url, unlisted.url]}),
            400,
            "TILTYARD_ENDPOINT_URLS",
        ),
        ("vary", json!({"top_p": [0.5, 0.6, 0.7]}), 429, "takes 6 new submissions"),
        ("max_replies", json!(101), 429, "TILTYARD_EXPERIMENT_REPLIES"),
        ("chats", json!([{"prompt": "Hi"}, {}]), 400, "chat 2 has no turns"),
    ] {
        ada.post("/experiments", with(field, value)).await.refused(status, words);
    }
    assert_eq!(
        (statuses(&platform).await.as_array().unwrap().len(), unlisted.paid().len()),
        (1, 0)
    );

    let started = ada.post("/experiments", with("max_replies", json!(0))).await.ok();
    let path = format!("/experiments/{}", text(&started, "experiment_id"));
    let finished = async || Some(ada.get(&path).await.ok()).filter(|it| it["status"] != "running");
    let found = eventually("the experiment to end", finished).await;
    assert_eq!(json!([found["winner"], found["max_replies"]]), json!(["q9_v1", 100]));
    let report = ada.request(Method::GET, &format!("{path}/report")).send().await.unwrap();
    assert!(report.headers()["content-security-policy"].to_str().unwrap().contains("sandbox"));

    assert_eq!(bob.get("/experiments").await.ok(), json!({"experiments": []}));
    bob.get(&path).await.refused(403, "another developer's");
    bob.get(&format!("{path}/report")).await.refused(403, "another developer's");
    bob.post(&format!("{path}/teardown"), json!({})).await.refused(403, "another developer's");
    let another = with("chats", json!(rows(9)));
    ada.post("/experiments", another.clone()).await.refused(429, "TILTYARD_EXPERIMENT_QUOTA");
    ada.post(&format!("{path}/teardown"), json!({})).await.ok();
    ada.post("/experiments", another).await.ok();
}
