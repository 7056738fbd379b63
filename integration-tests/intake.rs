//! Submissions over NATS and gRPC: ids, repeats, and who may do what.

use std::collections::BTreeSet;

use futures_util::{StreamExt, future::join_all};
use prost::Message;
use serde_json::json;
use tiltyard_wire::{
    events::{Fact, Spec, SubmissionRequest},
    status::{Receipt, Status, StatusUpdate},
};

use crate::harness::{Platform, assert_in_order, fixture, patiently};

pub(crate) fn request(request_id: &str, model_repo: &str) -> Vec<u8> {
    let spec = Some(Spec { model_repo: model_repo.to_owned(), ..Spec::default() });
    SubmissionRequest { request_id: request_id.to_owned(), spec, ..Default::default() }
        .encode_to_vec()
}

pub(crate) async fn next<T: Message + Default>(subscriber: &mut async_nats::Subscriber) -> T {
    T::decode(patiently("a message", subscriber.next()).await.unwrap().payload).unwrap()
}

#[tokio::test]
async fn a_published_request_gets_a_receipt_and_status_updates() {
    let platform = Platform::start(&[]).await;
    let nats = platform.nats().await;
    let mut updates = nats.subscribe("tiltyard.status.tiny-llama_v1").await.unwrap();
    let mut receipts = nats.subscribe("tiltyard.receipt.ada").await.unwrap();
    let mut submit = async |payload: Vec<u8>| {
        nats.request("tiltyard.submit.ada", payload.into()).await.unwrap();
        let receipt: Receipt = next(&mut receipts).await;
        receipt.submission_id.ok_or_else(|| receipt.problems[0].field.clone())
    };

    for _ in 0..2 {
        assert_eq!(
            submit(request("one", &fixture("tiny-llama"))).await.as_deref(),
            Ok("tiny-llama_v1")
        );
    }
    assert_eq!(submit(request("one", "/another")).await.unwrap_err(), "request_id");
    assert_eq!(submit(request("two", "")).await.unwrap_err(), "model_repo");
    assert_eq!(submit(b"{\"model_repo\": \"a/b\"}".to_vec()).await.unwrap_err(), "message");
    assert_eq!(platform.json(&["list"]).await.as_array().unwrap().len(), 1);
    // Without a request id, each message is a request of its own.
    assert_eq!(
        [submit(request("", "/x")).await.unwrap(), submit(request("", "/x")).await.unwrap()],
        ["x_v1", "x_v2"]
    );

    let mut last = 0;
    for status in [Status::Pending, Status::Pending, Status::Pending, Status::Deployed] {
        let update: StatusUpdate = next(&mut updates).await;
        assert_eq!((update.status(), update.sequence > last), (status, true));
        assert_eq!(update.record.unwrap().developer_uid, "ada");
        last = update.sequence;
    }
}

#[tokio::test]
async fn two_managers_racing_give_each_request_one_id_and_one_service_name() {
    let platform = Platform::start(&[]).await;
    let (_manager, second) = platform.second("tiltyard-deployment-manager", &[]).await;
    let (servers, token) = ([platform.connection("grpc"), second], platform.connection("token"));

    // These folders all have the slug `a-b`. Each request goes to both managers at once.
    let folders = ["/one/a.b", "/one/a_b", "/two/A-B"].into_iter().cycle();
    let pairs = join_all(folders.take(12).enumerate().map(async |(number, folder)| {
        let request_id = number.to_string();
        let submit = async |server| {
            platform
                .submit(&[
                    folder,
                    "--request-id",
                    &request_id,
                    "--server",
                    server,
                    "--token",
                    &token,
                ])
                .await
        };
        tokio::join!(submit(&servers[0]), submit(&servers[1]))
    }))
    .await;
    assert!(pairs.iter().all(|(first, second)| first == second), "{pairs:?}");
    let ids: BTreeSet<_> = pairs.into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, (1..=12).map(|version| format!("a-b_v{version}")).collect());

    // A long name's id has a hash, and a short name can spell the same service name.
    let long = platform.submit(&["/a-model-with-a-name-that-goes-on-and-on"]).await;
    let twin = long.strip_suffix("_v1").unwrap().replace('_', "-");
    assert_eq!(platform.submit(&[&format!("/{twin}")]).await, format!("{twin}_v2"));
    assert!(
        platform.error(&["status", &format!("{twin}_v1")]).await.contains("there is no submission")
    );
}

#[tokio::test]
async fn grpc_and_nats_demand_credentials() {
    let platform = Platform::start(&[]).await;
    assert!(
        platform
            .error(&["list", "--token", "wrong"])
            .await
            .contains("the token is missing or wrong")
    );
    assert!(
        platform
            .error(&["list", "--server", &platform.connection("grpc")])
            .await
            .contains("needs --token")
    );
    assert!(async_nats::connect(platform.connection("nats")).await.is_err());
    assert!(platform.nats_as("services", &platform.connection("nats_password")).await.is_err());
}

#[tokio::test]
async fn nothing_that_a_user_sends_lands_among_the_facts() {
    let platform = Platform::start(&[]).await;
    let user = platform.nats().await;
    let mut receipts = user.subscribe("tiltyard.receipt.ada").await.unwrap();
    user.publish("facts.forged-v1", "direct".into()).await.unwrap();
    user.publish("$JS.API.STREAM.DELETE.FACTS", "".into()).await.unwrap();
    user.publish_with_reply("tiltyard.submit.ada", "facts.forged-v1", "by reply".into())
        .await
        .unwrap();
    next::<Receipt>(&mut receipts).await;

    let facts = platform.jetstream().await.get_stream("FACTS").await.unwrap();
    assert_eq!(facts.cached_info().state.messages, 0);
}

#[tokio::test]
async fn junk_in_the_log_is_skipped_and_a_newer_fact_parks_only_its_submission() {
    let platform = Platform::start(&[]).await;
    let (junked, parked) =
        (platform.submit(&["/junked"]).await, platform.submit(&["/parked"]).await);
    platform.at_rest(&parked).await;
    let log = platform.jetstream().await;
    let newer = Fact {
        id: "x".to_owned(),
        schema_version: 99,
        time: Some(Default::default()),
        ..Fact::default()
    };
    for (subject, bytes) in [
        ("facts.junked-v1", b"\xffjunk".to_vec()),
        ("facts.junked-v1", vec![]),
        ("facts.parked-v1", newer.encode_to_vec()),
    ] {
        log.publish(subject, bytes.into()).await.unwrap().await.unwrap();
    }

    assert_eq!(platform.json(&["teardown", &junked, "--wait"]).await["status"], "torndown");
    assert_in_order(
        &platform.error(&["teardown", &parked]).await,
        &["schema version 99", "upgrade"],
    );
    assert_eq!(platform.json(&["list"]).await[0]["submission_id"], json!(junked));
}
