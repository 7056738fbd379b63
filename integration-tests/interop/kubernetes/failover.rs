//! Two copies of every service, while NATS loses its leaders.

use std::collections::BTreeMap;

use async_nats::{header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, jetstream};
use futures_util::{TryStreamExt, future::join_all};
use prost::Message;
use serde_json::{Value, json};
use tiltyard_wire::{
    events::{Spec, SubmissionRequest},
    status::Receipt,
};

use super::{
    api_server::SERVICES,
    node::items,
    site::{MODEL_BUCKET, NATS_PODS, SECRET, Site},
};
use crate::{
    arena::{send_until_stored, votes},
    harness::{MockHub, Weights, eventually, files_under, fixture, http},
    intake::next,
};

const IDS: [&str; 4] = ["acme-chat_v1", "acme-chat_v2", "acme-chat_v3", "acme-chat_v4"];
const BATCHES: u32 = 20;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make interop"]
async fn nothing_is_lost_with_the_leader_on_the_oldest_nats_that_will_do() {
    Box::pin(nothing_is_lost("nats-server-oldest")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make interop"]
async fn nothing_is_lost_with_the_leader_on_debians_newest_nats() {
    Box::pin(nothing_is_lost("nats-server-newest")).await;
}

async fn nothing_is_lost(nats_server: &str) {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Stalled).await;
    // A stage whose message is delivered again after an election loses an attempt.
    let settings = [("HF_ENDPOINT", hub.url.as_str()), ("TILTYARD_ATTEMPTS", "6")];
    let mut site = Site::start(nats_server, 2, &settings).await;
    let context = jetstream::new(site.nats(&NATS_PODS, "services", SECRET).await);

    until_every_stream_has_three_current_copies(&context).await;
    a_developer_submits_through_each_server(&site).await;
    hub.until_asked_for_weights(2).await;
    let stories = join_all(IDS[..3].iter().map(|id| site.story(id))).await;
    let claims = stories.iter().filter(|story| story.contains("claimed")).count();
    assert_eq!((claims, hub.requests_for_weights().len()), (2, 2), "each mkmlizer takes one job");

    hub.set(Weights::Served);
    eventually("a stored model", async || {
        join_all(IDS[..3].iter().map(|id| site.story(id)))
            .await
            .concat()
            .contains("quantized")
            .then_some(())
    })
    .await;
    feed_votes(&site).await;
    let before = histories(&site, &IDS[..3]).await;
    let leader = leader_of(&context, "FACTS").await;
    site.kill_nats(&leader).await;

    let submit = ["submit", "acme/chat", "--request-id", "during-the-election"];
    assert_eq!(site.json_at_last(&submit).await["submission_id"], IDS[3]);
    feed_votes(&site).await;
    until_all_are(&site, "deployed").await;
    eventually("the votes", async || {
        let counted = site.json_at_last(&["leaderboard"]).await["votes"].as_u64()?;
        (counted >= u64::from(BATCHES * 5)).then_some(())
    })
    .await;
    no_two_appends_followed_the_same_one(&context).await;
    for (before, after) in before.iter().zip(histories(&site, &IDS).await) {
        assert!(after.starts_with(before), "{before:#?} became {after:#?}");
        assert_eq!(after.iter().filter(|fact| fact["type"] == "quantized").count(), 1);
    }

    site.start_nats(&leader).await;
    site.until_nats_is_whole().await;
    until_every_stream_has_three_current_copies(&context).await;
    until_the_copies_are_equal(&site).await;
    for id in IDS {
        site.json_at_last(&["chat", id, "-m", "Hello"]).await;
        site.json_at_last(&["teardown", id]).await;
    }
    site.kill_nats(&leader_of(&context, "FACTS").await).await;
    until_all_are(&site, "torndown").await;

    assert_eq!(site.json_at_last(&["list"]).await.as_array().unwrap().len(), IDS.len());
    assert_eq!(site.json_at_last(&["leaderboard"]).await["votes"], BATCHES * 5);
    assert_eq!(site.api().get(SERVICES).await["items"], Value::Array(vec![]));
    assert!(site.minio.store().holdings(MODEL_BUCKET).await.unwrap().is_empty());
    for pod in ["mkmlizer-0", "mkmlizer-1"] {
        let scratch = site.node.path(pod, "/var/lib/tiltyard/model-cache");
        eventually("its own sweep", async || files_under(&scratch).is_empty().then_some(())).await;
    }
    site.every_service_is_still_running();
}

async fn a_developer_submits_through_each_server(site: &Site) {
    let created = site.json(&["keys", "create", "ada"]).await;
    let [user, key] = ["id", "key"].map(|field| created[field].as_str().unwrap());
    // Once all three know the key, none is still reloading.
    let clients = join_all(NATS_PODS.map(async |pod| site.nats(&[pod], user, key).await)).await;
    for (client, id) in clients.iter().zip(IDS) {
        let mut receipts = client.subscribe("tiltyard.receipt.ada").await.unwrap();
        let spec = Some(Spec { model_repo: "acme/chat".to_owned(), ..Spec::default() });
        let request = SubmissionRequest { spec, request_id: id.to_owned(), ..Default::default() };
        let receipt = eventually("a receipt", async || {
            client.request("tiltyard.submit.ada", request.encode_to_vec().into()).await.ok()?;
            // A receipt is not kept, so one is lost if it outruns the subscription.
            tokio::time::timeout(std::time::Duration::from_secs(10), next::<Receipt>(&mut receipts))
                .await
                .ok()
        });
        assert_eq!(receipt.await.submission_id(), id);
    }
}

/// Each call sends them all, as a feed in doubt would. It returns once they are stored.
async fn feed_votes(site: &Site) {
    let feed = site.nats(&NATS_PODS, "operator", SECRET).await;
    for batch in 0..BATCHES {
        send_until_stored(&feed, votes(batch * 5..batch * 5 + 5, [IDS[0], IDS[1]], 50)).await;
    }
}

async fn histories(site: &Site, ids: &[&str]) -> Vec<Vec<Value>> {
    let history = async |id: &&str| {
        serde_json::from_value(site.json_at_last(&["history", id]).await).unwrap()
    };
    join_all(ids.iter().map(history)).await
}

async fn until_all_are(site: &Site, status: &str) {
    for id in IDS {
        let record = eventually(id, async || {
            Some(site.json_at_last(&["status", id]).await)
                .filter(|record| record["stage"].is_null())
        });
        let record = record.await;
        assert!(record["status"] == status && record["failure"].is_null(), "{record}");
    }
}

async fn leader_of(context: &jetstream::Context, stream: &str) -> String {
    eventually("a leader", async || {
        context.get_stream(stream).await.ok()?.cached_info().cluster.clone()?.leader
    })
    .await
}

async fn until_every_stream_has_three_current_copies(context: &jetstream::Context) {
    eventually("the copies to catch up", async || {
        let names: Vec<String> = context.stream_names().try_collect().await.ok()?;
        assert_eq!(names.len(), 22, "{names:?}");
        for name in names {
            let info = context.get_stream(name).await.ok()?.cached_info().clone();
            assert_eq!(info.config.num_replicas, 3);
            (info.cluster?.replicas.iter().filter(|peer| peer.current).count() == 2)
                .then_some(())?;
        }
        Some(())
    })
    .await;
}

/// By each server's own account, since the leader calls a copy current that has only been sent everything.
async fn until_the_copies_are_equal(site: &Site) {
    let streams_of = async |pod| {
        let url = format!("http://{}/jsz?accounts=true&streams=true", site.node.address(pod, 8222));
        let report: Value = http().get(url).send().await.ok()?.json().await.ok()?;
        let streams =
            items(&report["account_details"]).iter().flat_map(|it| items(&it["stream_detail"]));
        let kept = streams.filter(|stream| stream["name"] == "FACTS" || stream["name"] == "VOTES");
        let state = |it: &Value| {
            (it["name"].to_string(), json!([it["state"]["last_seq"], it["state"]["bytes"]]))
        };
        Some(BTreeMap::from_iter(kept.map(state))).filter(|streams| streams.len() == 2)
    };
    eventually("the copies to be equal", async || {
        let [first, second, third] = &join_all(NATS_PODS.map(streams_of)).await[..] else {
            unreachable!()
        };
        (first.is_some() && first == second && second == third).then_some(())
    })
    .await;
}

async fn no_two_appends_followed_the_same_one(context: &jetstream::Context) {
    for name in ["FACTS", "VOTES"] {
        let stream = eventually(name, async || context.get_stream(name).await.ok()).await;
        let mut latest = BTreeMap::new();
        for sequence in 1..=stream.cached_info().state.last_sequence {
            let message =
                eventually(name, async || stream.get_raw_message(sequence).await.ok()).await;
            let expected =
                message.headers.get(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE).unwrap().to_string();
            let before = latest.insert(message.subject.to_string(), sequence).unwrap_or(0);
            assert_eq!(expected, before.to_string(), "message {sequence} of {name}");
        }
    }
}
