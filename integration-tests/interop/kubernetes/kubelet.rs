//! Plays a kubelet on which vLLM has failed, so that the API server has a log to hand out.

use axum::{Router, routing::get};
use reqwest::Method;
use serde_json::{Value, json};
use tiltyard_host::net::{Listener, TlsSettings};

use super::{api_server::ApiServer, controller::PODS};
use crate::harness::{Authority, free_address};

/// It is listed before the controller's.
const POD: &str = "a-failed-pod";

/// While `work` runs, the InferenceService has such a pod. Its status has the log's last line.
pub(super) async fn with_a_failed_vllm<T>(
    api: &ApiServer,
    mut object: Value,
    log: &'static str,
    work: impl Future<Output = T>,
) -> T {
    let (authority, address) = (Authority::new(), free_address());
    let (tls_cert, tls_key) =
        (Some(authority.cert.clone().into()), Some(authority.key.clone().into()));
    let listener =
        Listener::bind(address, &TlsSettings { tls_cert, tls_key, allow_plaintext: false })
            .await
            .unwrap();
    let routes =
        Router::new().route(&format!("/containerLogs/tiltyard-models/{POD}/vllm"), get(log));
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": address.ip()}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": address.port()}},
    });
    let node = json!({"metadata": {"name": "gpu"}, "status": status});
    api.call(Method::POST, "api/v1/nodes", node).await.unwrap();

    let mut spec = object["spec"]["predictor"].take();
    spec["nodeName"] = json!("gpu");
    let pod =
        json!({"metadata": {"name": POD, "labels": object["metadata"]["labels"]}, "spec": spec});
    api.call(Method::POST, PODS, pod).await.unwrap();
    let end = json!({"terminated": {"exitCode": 1, "message": log.lines().last()}});
    let container = json!({"name": "vllm", "state": end, "image": "", "imageID": "", "ready": false, "restartCount": 0});
    let failed = json!({"status": {"containerStatuses": [container]}});
    api.call(Method::PATCH, &format!("{PODS}/{POD}/status"), failed).await.unwrap();

    let result = tokio::select! {
        result = work => result,
        ended = listener.serve(routes) => panic!("{ended:?}"),
    };
    api.call(Method::DELETE, &format!("{PODS}/{POD}?gracePeriodSeconds=0"), Value::Null)
        .await
        .unwrap();
    result
}
