//! What people do meanwhile. Like any client, they repeat a request that got no answer.

use futures_util::StreamExt;
use prost::Message;
use tiltyard_wire::{
    admin::{
        ChatMessage, ChatRequest, DeactivateRequest, GetRequest, RedeployRequest, SubmitRequest,
        TeardownRequest,
    },
    events::{GenerationParams, Spec, SubmissionRequest},
    status::{Receipt, Record, Status},
};
use tokio::time::{sleep, timeout};

use super::rig::{LEASE, Rig};
use crate::harness::{eventually, patiently};

/// The services of the first two submissions, which nobody tears down.
pub(super) const KEPT: [&str; 2] = ["acme-chat-v1", "acme-chat-v2"];

const DOOMED_BEST_OF: u32 = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    pub(super) number: usize,
    pub(super) over_nats: bool,
    pub(super) has_reward: bool,
    pub(super) is_redeployed: bool,
    /// Its requests are too large for its predictor, so its stress check gives up.
    pub(super) is_doomed: bool,
}

/// Returns the id, once the submission has come to rest.
pub(super) async fn submit(rig: &Rig, plan: Plan) -> String {
    // Some share the artifact that is always kept. The others store theirs, or share it with a
    // submission that may be torn down at any moment.
    let is_lasting = plan.number < KEPT.len() || plan.number.is_multiple_of(4);
    let spec = Some(Spec {
        model_repo: if is_lasting { "acme/chat" } else { "acme/other" }.to_owned(),
        quantization: (!is_lasting && plan.number % 4 == 1).then(|| "int4".to_owned()),
        reward_repo: plan.has_reward.then(|| "acme/judge".to_owned()),
        generation_params: Some(GenerationParams {
            best_of: Some(if plan.is_doomed { DOOMED_BEST_OF } else { 1 }),
            max_input_tokens: Some(64),
            max_output_tokens: Some(if plan.is_doomed { 64 } else { 2 }),
            ..Default::default()
        }),
        ..Spec::default()
    });
    let request_id = plan.number.to_string();
    let id = if plan.over_nats {
        publish(rig, SubmissionRequest { request_id, spec, ..Default::default() }).await
    } else {
        let request = SubmitRequest { spec, request_id, ..Default::default() };
        rig.call(request, async |admin, it| admin.submit(it).await)
            .await
            .unwrap()
            .record
            .unwrap()
            .submission_id
    };
    at_rest(rig, &id).await;
    id
}

/// Returns whether it answered. That loads its service, if another has taken its room.
pub(super) async fn chat(rig: &Rig, id: &str) -> bool {
    let chat_history = vec![ChatMessage { sender: "user".to_owned(), message: "Hi".to_owned() }];
    let request = ChatRequest { submission_id: id.to_owned(), chat_history, ..Default::default() };
    rig.call(request, async |admin, it| admin.chat(it).await).await.is_ok()
}

/// From submission to teardown. A fault may tear it down sooner, after which the rest is refused.
pub(super) async fn live(rig: &Rig, plan: Plan) -> String {
    let id = submit(rig, plan).await;
    chat(rig, &KEPT[0].replace("-v", "_v")).await;
    let request = DeactivateRequest { submission_id: id.clone(), ..Default::default() };
    // It is refused while its predictor is being replaced.
    while rig.call(request.clone(), async |admin, it| admin.deactivate(it).await).await.is_err()
        && at_rest(rig, &id).await.status() == Status::Deployed
    {}
    at_rest(rig, &id).await;
    if plan.is_redeployed {
        let request = RedeployRequest { submission_id: id.clone(), ..Default::default() };
        rig.call(request, async |admin, it| admin.redeploy(it).await).await.ok();
        at_rest(rig, &id).await;
    }
    tear_down(rig, &id).await;
    assert_eq!(at_rest(rig, &id).await.status(), Status::Torndown);
    id
}

pub(super) async fn tear_down(rig: &Rig, id: &str) {
    let request = TeardownRequest { submission_id: id.to_owned(), ..Default::default() };
    rig.call(request, async |admin, it| admin.teardown(it).await).await.unwrap();
}

pub(super) async fn record(rig: &Rig, id: &str) -> Record {
    let request = GetRequest { submission_id: id.to_owned() };
    rig.call(request, async |admin, it| admin.get(it).await).await.unwrap().record.unwrap()
}

/// No fault is a reason to fail: each passes within the attempts.
pub(super) async fn at_rest(rig: &Rig, id: &str) -> Record {
    let look = async {
        loop {
            let record = record(rig, id).await;
            let code = record.failure.as_ref().map(|failure| failure.code.as_str());
            let is_doomed = record.best_of == DOOMED_BEST_OF;
            assert!(code.is_none_or(|code| is_doomed && code == "request_refused"), "{record:?}");
            assert!(!is_doomed || record.status() != Status::Deployed);
            if record.stage.is_none() {
                return record;
            }
            sleep(LEASE / 10).await;
        }
    };
    patiently(&format!("{id} to come to rest"), look).await
}

/// With a reply subject that would put the server's answer among the facts, if it could.
async fn publish(rig: &Rig, request: SubmissionRequest) -> String {
    let developer = format!("developer-{}", request.request_id);
    eventually("a receipt", async || {
        let nats = rig.nats("operator").await;
        let mut receipts = nats.subscribe(format!("tiltyard.receipt.{developer}")).await.ok()?;
        nats.publish_with_reply(
            format!("tiltyard.submit.{developer}"),
            "facts.forged-v1",
            request.encode_to_vec().into(),
        )
        .await
        .ok()?;
        let receipt =
            Receipt::decode(timeout(LEASE * 2, receipts.next()).await.ok()??.payload).unwrap();
        Some(receipt.submission_id.unwrap())
    })
    .await
}
