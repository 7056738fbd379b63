//! Keys, and what their holders may do.

use std::{fs, os::unix::fs::symlink};

use futures_util::{StreamExt, future::join_all};
use serde_json::json;
use tiltyard_wire::status::{Receipt, StatusUpdate};

use crate::{
    harness::{
        MockHub, Platform, Running, Scratch, Weights, assert_in_order, eventually, files_with,
        fixture, http,
    },
    intake::{next, request},
};

#[tokio::test]
async fn a_developer_reaches_only_their_own_submissions_until_the_key_is_revoked() {
    let hub = MockHub::start(&[], Weights::Served).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let ((ada, ada_id, ada_key), (bob, ..)) =
        (platform.developer("ada").await, platform.developer("bob").await);
    assert_eq!(bob.json(&["submit", "acme/b"]).await["developer_uid"], "bob");
    assert_eq!(ada.json(&["submit", "acme/a"]).await["developer_uid"], "ada");
    for command in [
        "status",
        "history",
        "logs",
        "watch",
        "deactivate",
        "redeploy",
        "evaluate",
        "teardown",
        "resubmit",
    ] {
        assert!(
            ada.error(&[command, "acme-b_v1"]).await.contains("another developer's"),
            "{command}"
        );
    }
    for command in
        [&["chat", "acme-b_v1", "-m", "Hi"][..], &["submit", "acme/a", "--developer", "bob"]]
    {
        assert!(ada.error(command).await.contains("another developer's"));
    }
    for command in
        [&["keys", "list"][..], &["keys", "create", "eve"], &["keys", "revoke", "bob"], &["doctor"]]
    {
        assert!(ada.error(command).await.contains("admins alone"));
    }
    let listed = ada.json(&["list"]).await;
    assert_eq!(json!([listed[0]["submission_id"], listed[1]]), json!(["acme-a_v1", null]));
    assert!(
        Running::start(&mut ada.command(&["watch"])).line().await.unwrap().contains("acme-a_v1")
    );
    platform.at_rest("acme-a_v1").await;
    ada.json(&["teardown", "acme-a_v1", "--wait"]).await;
    platform.log_up_to("acme-a_v1", "ada requested tearing down").await;

    let forged = format!("ty_{ada_id}_{}", "0".repeat(32));
    assert!(platform.error(&["list", "--token", &forged]).await.contains("missing or wrong"));
    assert!(platform.error(&["keys", "create", "admin"]).await.contains("the operator's"));
    let admin = platform.json(&["keys", "create", "eve", "--admin"]).await["key"].take();
    platform.json(&["keys", "revoke", &ada_id, "--token", admin.as_str().unwrap()]).await;
    assert!(ada.error(&["list"]).await.contains("was revoked"));
    bob.json(&["list"]).await;
    let keys = platform.json(&["keys", "list"]).await;
    assert_eq!([0, 1, 2].map(|at| keys[at]["revoked"].is_string()), [true, false, false]);
    assert_eq!(files_with(&platform.data(""), &ada_key), [""; 0]);
}

#[tokio::test]
async fn over_nats_a_key_sends_and_hears_only_its_own_and_writes_no_fact() {
    let hub = MockHub::start(&[], Weights::Served).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let (_, id, key) = platform.developer("ada").await;
    let ada =
        eventually("NATS to know the key", async || platform.nats_as(&id, &key).await.ok()).await;
    let mut receipts = ada.subscribe("tiltyard.receipt.>").await.unwrap();
    let mut updates = ada.subscribe("tiltyard.status.>").await.unwrap();
    // A later key has the server reload its accounts, which must not disturb the first.
    let (_, bob_id, bob_key) = platform.developer("bob").await;
    let bob =
        eventually("NATS to know the key", async || platform.nats_as(&bob_id, &bob_key).await.ok())
            .await;
    let mut bobs_receipts = bob.subscribe("tiltyard.receipt.bob").await.unwrap();
    bob.publish("tiltyard.submit.bob", request("", "acme/b").into()).await.unwrap();
    next::<Receipt>(&mut bobs_receipts).await;
    platform.at_rest("acme-b_v1").await;

    for subject in ["tiltyard.submit.bob", "tiltyard.submit-by-key.bob", "facts.forged-v1"] {
        ada.publish(subject, request("", "acme/forged").into()).await.unwrap();
    }
    let folder = request("", &fixture("tiny-llama"));
    ada.publish_with_reply("tiltyard.submit.ada", "facts.forged-v1", folder.into()).await.unwrap();
    assert!(
        next::<Receipt>(&mut receipts).await.problems[0].message.contains("TILTYARD_FOLDER_ROOTS")
    );
    ada.request("tiltyard.submit.ada", request("", "acme/a").into()).await.unwrap();
    assert_eq!(next::<Receipt>(&mut receipts).await.submission_id.unwrap(), "acme-a_v1");
    assert_eq!(updates.next().await.unwrap().subject.as_str(), "tiltyard.status.acme-a_v1");
    assert_eq!(next::<StatusUpdate>(&mut updates).await.submission_id, "acme-a_v1");
    let mut facts = platform.jetstream().await.get_stream("FACTS").await.unwrap();
    assert_eq!(facts.info().await.unwrap().state.subjects_count, 2);

    platform.json(&["keys", "revoke", "ada"]).await;
    eventually("NATS to refuse the key", async || platform.nats_as(&id, &key).await.err()).await;
    eventually("the connection to be cut", async || {
        (ada.connection_state() != async_nats::connection::State::Connected).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_quota_holds_against_two_managers_at_once_and_against_redeploying() {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Served).await;
    let platform =
        Platform::start(&[("HF_ENDPOINT", &hub.url), ("TILTYARD_MODEL_QUOTA", "2")]).await;
    let (_manager, second) = platform.second("tiltyard-deployment-manager", &[]).await;
    let (servers, (ada, id, key)) =
        ([platform.connection("grpc"), second], platform.developer("ada").await);
    let submit = async |number: usize| {
        ada.output(&[
            "submit",
            "acme/chat",
            "--request-id",
            &number.to_string(),
            "--server",
            &servers[number % 2],
        ])
        .await
    };
    let outputs = join_all((0..10).map(submit)).await;
    let accepted: Vec<_> = (0..10).filter(|&number| outputs[number].status.success()).collect();
    assert_eq!(accepted.len(), 2, "{outputs:?}");
    assert!(submit(accepted[0]).await.status.success(), "a repeated request takes no more of it");

    let nats =
        eventually("NATS to know the key", async || platform.nats_as(&id, &key).await.ok()).await;
    let mut receipts = nats.subscribe("tiltyard.receipt.ada").await.unwrap();
    nats.publish("tiltyard.submit.ada", request("", "acme/chat").into()).await.unwrap();
    assert!(next::<Receipt>(&mut receipts).await.problems[0].message.contains("the quota allows"));

    platform.until_status("acme-chat_v1", "deployed").await;
    ada.json(&["deactivate", "acme-chat_v1"]).await;
    assert!(ada.error(&["submit", "acme/chat"]).await.contains("inactive ones included"));
    platform.json(&["submit", "acme/chat", "--developer", "ada"]).await;
    assert_in_order(
        &ada.error(&["redeploy", "acme-chat_v1"]).await,
        &["the 2 models", "TILTYARD_MODEL_QUOTA"],
    );
    platform.json(&["redeploy", "acme-chat_v1"]).await;
}

#[tokio::test]
async fn a_developer_submits_folders_only_from_the_listed_roots() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("open")).unwrap();
    let [inside, linking, outside] =
        ["open/inside", "open/linking", "opened"].map(|name| scratch.copy_of("tiny-llama", name));
    symlink(&outside, scratch.path("open/link")).unwrap();
    symlink(format!("{outside}/config.json"), format!("{linking}/vocab.txt")).unwrap();
    let platform = Platform::start(&[(
        "TILTYARD_FOLDER_ROOTS",
        &format!("/no/such/root:{}", scratch.path("open")),
    )])
    .await;
    let (ada, ..) = platform.developer("ada").await;
    for folder in
        [&outside, &linking, &scratch.path("open/link"), &scratch.path("open/../opened"), "/absent"]
    {
        assert!(
            ada.error(&["submit", folder]).await.contains("model_repo: is not a folder that"),
            "{folder}"
        );
    }
    let reward = format!("reward_repo={outside}");
    assert!(
        ada.error(&["submit", &inside, "--set", &reward, "--dry-run"])
            .await
            .contains("reward_repo: is not")
    );
    ada.json(&["submit", &inside]).await;
}

#[tokio::test]
async fn a_predictor_answers_only_the_platform() {
    let platform = Platform::start(&[]).await;
    platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    let url = format!("{}/v1/completions", platform.predictor_file("url"));
    for (key, status) in [("", 401), ("wrong", 401), (&platform.predictor_file("key"), 200)] {
        let request = http().post(&url).bearer_auth(key).json(&json!({"prompt": "Hi"}));
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}
