//! Blends, for which a random member answers each turn.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    arena::{send_until_stored, votes},
    gateway::{Api, deploy, hello},
    harness::{MockEndpoint, Platform, assert_in_order},
};

const BLEND: &str = "blend_v1";

#[tokio::test]
async fn a_blend_answers_through_each_member_and_only_while_it_has_them_all() {
    let server = MockEndpoint::start().await;
    let platform = Platform::start(&[("TILTYARD_ENDPOINT_URLS", &server.url)]).await;
    let (ada, bob) =
        (Api::developer(&platform, "ada").await, Api::developer(&platform, "bob").await);
    let weights = deploy(&platform, "own").await;
    ada.post("/models/submit", server.spec("prod")).await.ok();
    let spec = json!({
        "submissions": [weights, "prod_v1"],
        "override": {"prod_v1": {"generation_params": {"temperature": 0.25}}},
    });
    bob.post("/models/submit_blend", spec.clone()).await.refused(400, "owner may call");
    assert_eq!(ada.post("/models/submit_blend", spec).await.ok()["submission_id"], BLEND);
    let record = platform.at_rest(BLEND).await;
    assert_eq!(
        json!([record["status"], record["ranking_group"], record["model_eval_status"]]),
        json!(["deployed", "blended", "success"])
    );

    platform.at_rest("prod_v1").await;
    server.take_requests();
    let (path, mut by_the_endpoint) = (format!("/models/{BLEND}/chat"), BTreeSet::new());
    for _ in 0..40 {
        let reply = ada.post(&path, hello()).await.ok();
        by_the_endpoint.insert(reply["model_output"].as_str().unwrap().starts_with("I am prod"));
    }
    assert_eq!(by_the_endpoint.len(), 2);
    assert!(server.take_requests().iter().all(|request| request["temperature"] == 0.25));

    platform.json(&["deactivate", &weights]).await;
    let log = platform.log_up_to(BLEND, "now inactive").await;
    assert_in_order(&log, &[&format!("its member {weights} is inactive")]);
    platform.json(&["redeploy", &weights]).await;
    platform.json(&["redeploy", BLEND]).await;
    assert_eq!(platform.at_rest(BLEND).await["status"], "deployed");

    platform.json(&["teardown", "prod_v1"]).await;
    platform.until_status(BLEND, "inactive").await;
    platform.json(&["redeploy", BLEND]).await;
    let failure = platform.at_rest(BLEND).await["failure"].to_string();
    assert_in_order(&failure, &["member_gone", "prod_v1 is torndown", "a blend without it"]);
    platform.json(&["teardown", BLEND]).await;
    platform.until_status(BLEND, "torndown").await;
    platform.json(&["chat", &weights, "-m", "Hi"]).await;
}

#[tokio::test]
async fn a_member_that_is_surely_worse_is_retired_only_once_its_blend_has_gone() {
    let settings = [("TILTYARD_SWEEP_INTERVAL", "50ms"), ("TILTYARD_LIVE_MODELS_MIN", "1")];
    let platform = Platform::start(&settings).await;
    let mut ids = Vec::new();
    for name in ["best", "member", "loner"] {
        ids.push(deploy(&platform, name).await);
    }
    let [best, member, loner] = &ids[..] else { unreachable!() };
    platform.settle(&json!({"blend": [best, member]})).await;
    let losses =
        [(member, 95), (loner, 90)].map(|(id, percent)| votes(0..300, [best, id], percent));
    send_until_stored(&platform.nats().await, losses.concat()).await;
    platform.log_up_to(loner, "auto deactivation").await;
    assert_eq!(platform.json(&["status", member]).await["status"], "deployed");

    platform.json(&["deactivate", BLEND]).await;
    platform.log_up_to(member, "auto deactivation").await;
}
