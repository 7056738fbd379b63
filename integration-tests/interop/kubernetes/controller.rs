//! Plays KServe's controller: runs each InferenceService's pod, and reports on it as KServe does.

use std::{collections::HashMap, sync::Arc, time::Duration};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use super::{
    api_server::SERVICES,
    node::{Node, Pod, items, text},
};
use crate::harness::{Running, http};

const FINALIZER: &str = "inferenceservice.finalizers";
const UNAVAILABLE: &str =
    "MinimumReplicasUnavailable: Deployment does not have minimum availability.";
pub(super) const PODS: &str = "api/v1/namespaces/tiltyard-models/pods";
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mood {
    Working,
    /// New pods wait for a node until the mood changes.
    OutOfNodes,
    /// New services are called ready, and get no pod.
    Lying,
    /// New services are called invalid.
    Rejecting,
    /// Pods stop, and their objects stay until the mood changes.
    SlowToDelete,
}

pub(super) async fn run(node: Arc<Node>, mood: watch::Receiver<Mood>) {
    let (mut tasks, mut pods) = (JoinSet::new(), HashMap::<String, (Value, AbortHandle)>::new());
    loop {
        sleep(POLL).await;
        while let Some(ended) = tasks.try_join_next() {
            assert!(ended.is_ok() || ended.is_err_and(|error| error.is_cancelled()));
        }
        let Ok(list) = node.api.call(Method::GET, SERVICES, Value::Null).await else { continue };
        for object in items(&list["items"])
            .iter()
            .filter(|it| it["spec"]["predictor"]["containers"].is_array())
        {
            let metadata = &object["metadata"];
            let set_finalizers = async |finalizers: &[&str]| {
                let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": metadata["resourceVersion"]}});
                node.api
                    .call(Method::PATCH, &format!("{SERVICES}/{}", text(&metadata["name"])), patch)
                    .await
                    .ok();
            };
            let uid = text(&metadata["uid"]);
            if !metadata["deletionTimestamp"].is_null() {
                pods.remove(uid).inspect(|(_, pod)| pod.abort());
                if *mood.borrow() != Mood::SlowToDelete {
                    set_finalizers(&[]).await;
                }
            } else if metadata["finalizers"].is_null() {
                set_finalizers(&[FINALIZER]).await;
            } else if pods.get(uid).is_none_or(|(spec, _)| *spec != object["spec"]) {
                // A real rollout would keep the old pod until the new one is ready.
                pods.remove(uid).inspect(|(_, pod)| pod.abort());
                let pod = tasks.spawn(serve(Arc::clone(&node), object.clone(), mood.clone()));
                pods.insert(uid.to_owned(), (object["spec"].clone(), pod));
            }
        }
    }
}

async fn serve(node: Arc<Node>, mut object: Value, mut mood: watch::Receiver<Mood>) {
    let name = text(&object["metadata"]["name"]).to_owned();
    let mut spec = object["spec"]["predictor"].take();
    spec.as_object_mut().unwrap().retain(|field, _| !field.ends_with("Replicas"));
    let pod = Pod { namespace: "tiltyard-models", name, spec };
    let report =
        Report { node: &node, name: &pod.name, generation: &object["metadata"]["generation"] };
    let first_mood = *mood.borrow();
    match first_mood {
        Mood::Lying => return report.set("Ready", "UpToDate", json!({})).await,
        Mood::Rejecting => {
            let failure = json!({"reason": "InvalidPredictorSpec", "message": "not today"});
            return report.set(UNAVAILABLE, "InvalidSpec", failure).await;
        }
        _ => {}
    }
    if let Err(refusal) = admit(&node, &pod, &object["metadata"]["labels"]).await {
        return report.set(&format!("FailedCreate: {refusal}"), "InProgress", json!({})).await;
    }
    report.set(UNAVAILABLE, "InProgress", json!({})).await;
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes"});
    report.set_pod(json!({"conditions": [unscheduled]})).await;
    mood.wait_for(|mood| *mood != Mood::OutOfNodes).await.unwrap();
    report.set_pod(json!({"conditions": []})).await;
    for restarts in 1.. {
        let (container, code) = run_once(&node, &pod, &report).await;
        let message = node.log(&pod.name, container);
        // KServe looks at no other container.
        if container == "kserve-container" {
            let failure = json!({"reason": "ModelLoadFailed", "message": message, "exitCode": code, "modelRevisionName": restarts.to_string()});
            report.set(UNAVAILABLE, "BlockedByFailedLoad", failure).await;
        } else {
            let state =
                json!({"terminated": {"exitCode": code, "reason": "Error", "message": message}});
            let status = json!({"name": container, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": restarts});
            report.set_pod(json!({"initContainerStatuses": [status]})).await;
        }
        sleep(POLL).await;
    }
}

/// Creates the pod that KServe would, which the API server checks as strictly as its namespace asks.
async fn admit(node: &Node, pod: &Pod, labels: &Value) -> Result<(), String> {
    let path = format!("{PODS}?fieldValidation=Strict");
    let body = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod.name, "labels": labels}, "spec": pod.spec});
    loop {
        node.api.call(Method::DELETE, &format!("{PODS}/{}", pod.name), Value::Null).await.ok();
        match node.api.call(Method::POST, &path, body.clone()).await {
            Ok(_) => return Ok(()),
            Err((400 | 403 | 422, refusal)) if !refusal.contains("not yet ready") => {
                return Err(refusal);
            }
            Err(_) => sleep(POLL).await,
        }
    }
}

/// Returns the container that ended, and its exit code. A test that needs `vllm` plays it itself.
async fn run_once<'a>(node: &Node, pod: &'a Pod, report: &Report<'_>) -> (&'a str, i32) {
    for container in items(&pod.spec["initContainers"]) {
        let status = node.command(pod, container).await.status().await.unwrap();
        if !status.success() {
            return (text(&container["name"]), status.code().unwrap_or(137));
        }
    }
    let container = &pod.spec["containers"][0];
    let mut process = Running::start(&mut node.command(pod, container).await);
    if process.line().await.is_some() {
        let probe = &container["readinessProbe"]["httpGet"];
        let address = node.address(&pod.name, probe["port"].as_u64().unwrap() as u16);
        let url = format!("http://{address}{}", text(&probe["path"]));
        while !http().get(&url).send().await.is_ok_and(|answer| answer.status().is_success()) {
            sleep(POLL).await;
        }
        report.set("Ready", "UpToDate", json!({})).await;
        process.until_its_output_ends().await;
    }
    (text(&container["name"]), process.child.wait().await.unwrap().code().unwrap_or(137))
}

struct Report<'a> {
    node: &'a Node,
    name: &'a str,
    /// Of the object whose pod this is.
    generation: &'a Value,
}

impl Report<'_> {
    /// `state` is `Ready`, or a reason and its message. As in KServe, a failure is never cleared.
    async fn set(&self, state: &str, transition: &str, failure: Value) {
        let conditions = ["PredictorReady", "Ready"].map(|kind| match state.split_once(": ") {
            Some((reason, message)) => {
                json!({"type": kind, "status": "False", "reason": reason, "message": message})
            }
            None => json!({"type": kind, "status": "True"}),
        });
        let status = json!({
            "conditions": conditions,
            "observedGeneration": self.generation,
            "address": {"url": format!("http://{}", self.node.address(self.name, 8080))},
            "modelStatus": {"transitionStatus": transition, "lastFailureInfo": failure},
        });
        self.patch(SERVICES, status).await;
    }

    async fn set_pod(&self, status: Value) {
        self.patch(PODS, status).await;
    }

    async fn patch(&self, kind: &str, status: Value) {
        let (path, patch) = (
            format!("{kind}/{}/status?fieldValidation=Strict", self.name),
            json!({"status": status}),
        );
        while let Err((code, message)) =
            self.node.api.call(Method::PATCH, &path, patch.clone()).await
        {
            assert!(!matches!(code, 400 | 422), "{message}");
            sleep(POLL).await;
        }
    }
}
