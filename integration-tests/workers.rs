//! The worker loop: leases, fencing and cancellation, with a download that stalls on demand.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{MockHub, Platform, Weights, assert_in_order, fixture, send};

const ID: &str = "acme-chat_v1";

/// A platform whose mkmlizer is in the middle of a download.
async fn downloading(variables: &[(&str, &str)]) -> (MockHub, Platform) {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Stalled).await;
    let platform =
        Platform::start(&[&[("HF_ENDPOINT", hub.url.as_str())], variables].concat()).await;
    platform.submit(&["acme/chat"]).await;
    hub.until_asked_for_weights(1).await;
    (hub, platform)
}

#[tokio::test]
async fn a_teardown_cancels_the_running_stage_and_waits_for_it_to_let_go() {
    let (_hub, platform) = downloading(&[]).await;
    assert!(!platform.leftovers().is_empty());
    assert_in_order(&platform.error(&["deactivate", ID]).await, &["is pending", "tear it down"]);
    platform.json(&["teardown", ID, "--wait"]).await;
    assert_eq!(
        platform.story(ID).await,
        "accepted claimed pinned teardown_requested yielded claimed deleted"
    );
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}

#[tokio::test]
async fn a_shutdown_costs_no_attempt_and_the_work_goes_on_after_it() {
    let (hub, mut platform) = downloading(&[("TILTYARD_ATTEMPTS", "1")]).await;
    platform.stop(Signal::TERM).await;
    hub.set(Weights::Served);
    platform.start_again(&[]).await;
    assert_eq!(platform.at_rest(ID).await["status"], "deployed");
    assert!(
        platform.story(ID).await.starts_with("accepted claimed pinned yielded claimed quantized ")
    );
}

#[tokio::test]
async fn a_frozen_worker_is_replaced_and_adds_nothing_when_it_wakes() {
    let (hub, platform) = downloading(&[("TILTYARD_LEASE", "3s")]).await;
    let frozen = platform.pids("tiltyard-mkmlizer")[0];
    send(Signal::STOP, frozen);
    let (successor, _) = platform.second("tiltyard-mkmlizer", &["work"]).await;
    hub.until_asked_for_weights(2).await;
    hub.set(Weights::Served);
    assert_eq!(platform.at_rest(ID).await["status"], "deployed");
    let history = platform.json(&["history", ID]).await;
    assert_eq!(
        json!([history[3]["attempt"], history[4]["type"], history[4]["claim"]]),
        json!([2, "quantized", history[3]["id"]])
    );

    // It has one slot, so it is done with the old job once it has finished a new one.
    drop(successor);
    send(Signal::CONT, frozen);
    platform.at_rest(&platform.submit(&["/no/such/model"]).await).await;
    assert_eq!(platform.json(&["history", ID]).await, history);
    platform.json(&["chat", ID, "--message", "Still there?"]).await;
}

#[tokio::test]
async fn a_submission_that_outlasts_its_workers_fails_without_being_tried_again() {
    let (hub, platform) =
        downloading(&[("TILTYARD_LEASE", "3s"), ("TILTYARD_ATTEMPTS", "1")]).await;
    let frozen = platform.pids("tiltyard-mkmlizer")[0];
    send(Signal::STOP, frozen);
    let _successor = platform.second("tiltyard-mkmlizer", &["work"]).await;
    let record = platform.at_rest(ID).await;
    send(Signal::CONT, frozen);
    assert_eq!(
        (&record["failure"]["code"], hub.requests_for_weights().len()),
        (&json!("worker_lost"), 1)
    );
}

#[tokio::test]
async fn a_stage_that_hangs_keeps_its_lease_until_its_deadline() {
    let variables =
        [("TILTYARD_LEASE", "3s"), ("TILTYARD_STAGE_DEADLINE", "7s"), ("TILTYARD_ATTEMPTS", "1")];
    let (_hub, platform) = downloading(&variables).await;
    // Were the lease to lapse, this one would report the first as lost.
    let _rival = platform.second("tiltyard-mkmlizer", &["work"]).await;
    assert_eq!(platform.at_rest(ID).await["failure"]["code"], "deadline_exceeded");
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}
