//! The life of an InferenceService, and each way in which it can go wrong.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};
use tiltyard_domain::artifact::Location;
use tokio_util::sync::CancellationToken;

use super::{
    api_server::SERVICES,
    controller::Mood,
    kubelet::with_a_failed_vllm,
    site::{MODEL_BUCKET, Site},
};
use crate::harness::{assert_in_order, eventually, fixture, http};

const NATS: &str = "nats-server-newest";
const ID: &str = "tiny-llama_v1";
const NAME: &str = "tiny-llama-v1";
const GRACE: (&str, &str) = ("TILTYARD_LOAD_GRACE", "1s");

async fn until(site: &Site, name: &str, pointer: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(pointer, async || {
        Some(site.api().service(name).await)
            .filter(|it| holds(it.pointer(pointer).unwrap_or_default()))
    })
    .await
}

async fn until_waiting_for_a_node(site: &Site, name: &str) -> Value {
    until(site, name, "/status/modelStatus/transitionStatus", |it| it == "InProgress").await
}

/// Returns the bytes that were there.
async fn overwrite(site: &Site, name: &str, file: &str, bytes: &[u8]) -> Vec<u8> {
    let (store, place) = (site.minio.store(), Location::new(MODEL_BUCKET, name).unwrap());
    let copy = site.minio.scratch.path("copy");
    store.get(&place, file, copy.as_ref()).await.unwrap();
    let before = fs::read(&copy).unwrap();
    fs::write(&copy, bytes).unwrap();
    store.put(&place, file, copy.as_ref(), &CancellationToken::new()).await.unwrap();
    before
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_model_lives_and_dies_on_kserve() {
    let settings = [("TILTYARD_NODE_SELECTOR", "pool=cpu"), ("TILTYARD_REPLICAS_MAX", "3")];
    let mut site = Site::start(NATS, 1, &settings).await;
    it_loads_on_through_a_new_deployer_and_a_restart_of_the_api_server(&mut site).await;
    it_is_what_render_prints_and_a_template_cannot_read_its_secrets(&site).await;
    it_answers_while_the_api_server_is_down(&site).await;
    it_is_left_alone_while_it_answers_whatever_kserve_calls_it(&mut site).await;
    it_comes_back_when_somebody_deletes_it(&site).await;
    its_artifacts_stay_until_it_is_gone(&site).await;
    the_sweep_takes_only_what_the_log_shows_dead(&site).await;
    site.every_service_is_still_running();
}

async fn it_loads_on_through_a_new_deployer_and_a_restart_of_the_api_server(site: &mut Site) {
    site.mood.send_replace(Mood::OutOfNodes);
    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let template = "formatter.response_template=$(AWS_SECRET_ACCESS_KEY) {{.Name}}:";
    site.submit(&[&fixture("tiny-llama"), "--set", &reward, "--set", template]).await;
    let first = until_waiting_for_a_node(site, NAME).await;

    let overlay = site.node.scratch.path("overlay.yaml");
    fs::write(&overlay, "spec: {predictor: {imagePullSecrets: [{name: registry}]}}").unwrap();
    site.replace("deployer", &[("TILTYARD_OVERLAY", &overlay)]).await;
    until(site, NAME, "/spec/predictor/imagePullSecrets", Value::is_array).await;
    site.api().kill().await;
    site.api().resume().await;
    site.mood.send_replace(Mood::Working);

    assert_eq!(site.at_rest(ID).await["status"], "deployed");
    assert_eq!(site.api().service(NAME).await["metadata"]["uid"], first["metadata"]["uid"]);
    assert!(!site.story(ID).await.contains("failed"));
}

async fn it_is_what_render_prints_and_a_template_cannot_read_its_secrets(site: &Site) {
    let (rendered, applied) = (site.json(&["render", ID]).await, site.api().service(NAME).await);
    assert_eq!(
        (&rendered["spec"], &rendered["metadata"]["labels"]),
        (&applied["spec"], &applied["metadata"]["labels"])
    );
    let pod = &applied["spec"]["predictor"];
    assert_eq!(
        json!([pod["minReplicas"], pod["maxReplicas"], pod["nodeSelector"]]),
        json!([1, 3, {"pool": "cpu"}])
    );
    let file = site.node.scratch.path("rendered.yaml");
    fs::write(&file, site.text(&["render", ID]).await).unwrap();
    let mut apply = site.api().kubectl();
    apply.args([
        "apply",
        "--server-side",
        "--dry-run=server",
        "--validate=strict",
        "-ojson",
        "-f",
        &file,
    ]);
    assert_eq!(
        crate::harness::succeed(&mut apply).await.parse::<Value>().unwrap()["spec"],
        applied["spec"]
    );

    let reply = site.json(&["chat", ID, "-m", "Hello"]).await;
    assert!(
        reply["model_input"].as_str().unwrap().ends_with("$(AWS_SECRET_ACCESS_KEY) {.Name}:"),
        "{reply}"
    );
    assert!(reply["reward_input"].is_string() && !pod.to_string().contains("{{"));
    let url = format!("{}/v1/models", applied["status"]["address"]["url"].as_str().unwrap());
    assert_eq!(http().get(url).send().await.unwrap().status(), 401);
}

async fn it_answers_while_the_api_server_is_down(site: &Site) {
    let before = site.story(ID).await;
    site.api().kill().await;
    let url = format!("http://{}/models/{ID}/chat", site.node.address("gateway-0", 8080));
    let chat = json!({"chat_history": [{"sender": "user", "message": "Hello"}]});
    let answer =
        http().post(url).bearer_auth(super::site::SECRET).json(&chat).send().await.unwrap();
    assert_eq!(answer.status(), 200);

    let second = site.submit(&[&fixture("tiny-llama"), "--set", "quantization=int4"]).await;
    assert_eq!(site.waiting(&second).await["code"], "cluster_unavailable");
    site.api().resume().await;
    assert_eq!(site.at_rest(&second).await["status"], "deployed");
    assert_eq!(site.story(ID).await, before);
}

async fn it_is_left_alone_while_it_answers_whatever_kserve_calls_it(site: &mut Site) {
    let (before, path) = (site.story(ID).await, format!("{SERVICES}/{NAME}/status"));
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    site.api().call(Method::PATCH, &path, unready).await.unwrap();
    // One check would be enough to give it up. The other's loss shows that there has been one.
    site.replace("deployer", &[("TILTYARD_READY_LIMIT", "400ms"), ("TILTYARD_ATTEMPTS", "1000")])
        .await;
    site.api()
        .call(Method::DELETE, &format!("{SERVICES}/tiny-llama-v2"), Value::Null)
        .await
        .unwrap();
    site.until_fact("tiny-llama_v2", "service_lost").await;
    site.replace("deployer", &[("TILTYARD_ATTEMPTS", "1000")]).await;
    assert_eq!(site.at_rest("tiny-llama_v2").await["status"], "deployed");
    assert_eq!(site.story(ID).await, before);
}

async fn it_comes_back_when_somebody_deletes_it(site: &Site) {
    site.api().call(Method::DELETE, &format!("{SERVICES}/{NAME}"), Value::Null).await.unwrap();
    site.until_fact(ID, "service_lost").await;
    assert_eq!(site.at_rest(ID).await["status"], "deployed");
    site.json(&["chat", ID, "-m", "Hello"]).await;
}

async fn its_artifacts_stay_until_it_is_gone(site: &Site) {
    let stored = async || {
        site.minio.store().list(&Location::new(MODEL_BUCKET, NAME).unwrap()).await.unwrap()
    };
    let before = stored().await;
    site.mood.send_replace(Mood::SlowToDelete);
    site.json(&["teardown", ID]).await;
    until(site, NAME, "/metadata/deletionTimestamp", Value::is_string).await;
    // That takes many times as long as deleting the artifacts would.
    site.api().kill().await;
    site.api().resume().await;
    assert_eq!(
        (stored().await, &site.json(&["status", ID]).await["stage"]),
        (before, &json!("delete"))
    );

    site.mood.send_replace(Mood::Working);
    assert_eq!(site.at_rest(ID).await["status"], "torndown");
    assert_eq!((site.api().service(NAME).await, stored().await), (Value::Null, vec![]));
}

async fn the_sweep_takes_only_what_the_log_shows_dead(site: &Site) {
    let owned = |service| json!({"tiltyard/service": service});
    for (name, labels) in
        [("stranger", json!({})), ("unknown-v1", owned("unknown-v1")), (NAME, owned(NAME))]
    {
        let object = json!({
            "apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService",
            "metadata": {"name": name, "labels": labels}, "spec": {"predictor": {}},
        });
        site.api().call(Method::POST, SERVICES, object).await.unwrap();
    }
    until(site, NAME, "/metadata/deletionTimestamp", Value::is_string).await;
    for name in ["stranger", "unknown-v1", "tiny-llama-v2"] {
        let metadata = site.api().service(name).await["metadata"].take();
        assert!(metadata["uid"].is_string() && metadata["deletionTimestamp"].is_null(), "{name}");
    }
    let report = String::from_utf8(site.output(&["doctor"]).await.stdout).unwrap();
    assert!(
        report.contains("unknown-v1 (unknown_owner)") && !report.contains("stranger"),
        "{report}"
    );
}

#[tokio::test]
#[ignore = "make interop"]
async fn settings_share_one_inference_service_which_grows_and_waits_in_line_for_memory() {
    let site = Site::start(NATS, 1, &[("TILTYARD_MEMORY_BUDGET", "700MB")]).await;
    site.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    let object = async || site.api().service(NAME).await["metadata"].take();
    let (first, small) = (object().await, site.api().service(NAME).await["spec"].take());
    site.json(&["resubmit", ID, "--set", "formatter.response_template=Ahoy:", "--wait"]).await;
    assert_eq!(
        (&object().await["generation"], site.api().service("tiny-llama-v2").await),
        (&first["generation"], Value::Null)
    );
    let prompt =
        async |id| site.json(&["chat", id, "-m", "Hello"]).await["model_input"].to_string();
    assert!(prompt("tiny-llama_v2").await.contains("Ahoy:") && !prompt(ID).await.contains("Ahoy:"));

    site.json(&["resubmit", ID, "--set", "best_of=64", "--set", "max_output_tokens=256", "--wait"])
        .await;
    let grown = object().await;
    assert!(grown["uid"] == first["uid"] && grown["generation"] != first["generation"]);

    let other = site.submit(&[&fixture("tiny-mistral")]).await;
    assert_eq!(site.waiting(&other).await["code"], "memory_budget_full");
    for id in [ID, "tiny-llama_v3"] {
        site.json(&["teardown", id, "--wait"]).await;
    }
    let shrunk = until(&site, NAME, "/spec", |spec| *spec == small).await;
    // Our stand-in for KServe stops the old pod before the new one is ready.
    until(&site, NAME, "/status", |status| {
        status["observedGeneration"] == shrunk["metadata"]["generation"]
            && status["conditions"][0]["status"] == "True"
    })
    .await;
    assert!(prompt("tiny-llama_v2").await.contains("Ahoy:"));
    assert_eq!(site.waiting(&other).await["code"], "memory_budget_full");
    site.json(&["teardown", "tiny-llama_v2", "--wait"]).await;
    assert_eq!(site.at_rest(&other).await["status"], "deployed");
    let stored = site.minio.store().holdings(MODEL_BUCKET).await.unwrap();
    assert_eq!(
        (object().await, Vec::from_iter(stored.into_keys())),
        (Value::Null, vec!["tiny-mistral-v1".to_owned()])
    );
}

#[tokio::test]
#[ignore = "make interop"]
async fn each_failure_on_kserve_is_reported_in_the_clusters_own_words() {
    let mut site = Site::start(NATS, 1, &[("TILTYARD_ATTEMPTS", "1")]).await;
    site.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    site.json(&["deactivate", ID, "--wait"]).await;

    let sound = overwrite(&site, NAME, "config.json", b"{}").await;
    let damage = ["failed to load: ModelLoadFailed", "config.json has 2 bytes"];
    fails(&mut site, &[GRACE], "load_failed", &damage).await;
    a_container_that_kserve_does_not_look_at_is_named_too(&site).await;
    vllms_root_cause_is_read_from_its_log(&site).await;
    site.replace("deployer", &[]).await;
    site.json(&["redeploy", ID]).await;
    let restarts = "/status/modelStatus/lastFailureInfo/modelRevisionName";
    until(&site, NAME, restarts, |it| {
        it.as_str().is_some_and(|count| count.parse::<u32>().unwrap() > 3)
    })
    .await;
    overwrite(&site, NAME, "config.json", &sound).await;
    assert_eq!(
        site.at_rest(ID).await["status"],
        "deployed",
        "a failure within the grace can clear"
    );
    site.json(&["deactivate", ID, "--wait"]).await;

    for (mood, why) in [
        (Mood::OutOfNodes, "Unschedulable: 0/3 nodes"),
        (Mood::Lying, "KServe calls it ready, but"),
    ] {
        site.mood.send_replace(mood);
        fails(
            &mut site,
            &[("TILTYARD_READY_LIMIT", "8s")],
            "not_ready",
            &["not ready within 8s", why],
        )
        .await;
    }
    site.mood.send_replace(Mood::Rejecting);
    fails(&mut site, &[], "invalid_service", &["InvalidPredictorSpec: not today"]).await;
    site.mood.send_replace(Mood::Working);

    let overlay = site.node.scratch.path("overlay.yaml");
    for (text, code, why) in [
        ("{nodeSelecter: {a: b}}", "invalid_service", "nodeSelecter"),
        ("{hostNetwork: true}", "cluster_refused", "violates PodSecurity"),
    ] {
        fs::write(&overlay, format!("spec: {{predictor: {text}}}")).unwrap();
        fails(&mut site, &[("TILTYARD_OVERLAY", &overlay), GRACE], code, &[why, "the overlay"])
            .await;
    }
    let reader = site.api().kubeconfig_of("caller").await;
    fails(
        &mut site,
        &[("TILTYARD_KUBECONFIG", &reader)],
        "cluster_refused",
        &["cannot patch resource"],
    )
    .await;

    a_deletion_that_never_ends_names_what_holds_it(&mut site).await;
}

async fn a_container_that_kserve_does_not_look_at_is_named_too(site: &Site) {
    site.mood.send_replace(Mood::OutOfNodes);
    let id = site
        .submit(&[&fixture("tiny-llama"), "--set", "platform=vllm", "--set", "quantization=int4"])
        .await;
    until_waiting_for_a_node(site, "tiny-llama-v2").await;
    overwrite(site, "tiny-llama-v2", "config.json", b"{}").await;
    site.mood.send_replace(Mood::Working);
    let failure = site.at_rest(&id).await["failure"].take();
    assert_in_order(failure["message"].as_str().unwrap(), &["the container fetch", "has 2 bytes"]);
    site.json(&["teardown", &id, "--wait"]).await;
}

/// A failed deployment leaves no object behind.
async fn vllms_root_cause_is_read_from_its_log(site: &Site) {
    site.mood.send_replace(Mood::OutOfNodes);
    let id = site.submit(&[&fixture("tiny-llama"), "--set", "platform=vllm"]).await;
    let object = until_waiting_for_a_node(site, "tiny-llama-v3").await;
    let log = "ValueError: No room for the KV cache\nRuntimeError: See root cause above";
    let record = with_a_failed_vllm(site.api(), object, log, site.at_rest(&id)).await;
    assert_in_order(&record["failure"].to_string(), &["the container vllm", "No room for the KV"]);
    site.mood.send_replace(Mood::Working);
    site.json(&["teardown", &id, "--wait"]).await;
}

async fn fails(site: &mut Site, settings: &[(&str, &str)], code: &str, parts: &[&str]) {
    site.replace("deployer", settings).await;
    site.json(&["redeploy", ID]).await;
    let failure = site.at_rest(ID).await["failure"].take();
    assert_eq!(failure["code"], code, "{failure}");
    assert_in_order(failure["message"].as_str().unwrap(), parts);
    assert_eq!(site.api().service(NAME).await, Value::Null);
}

async fn a_deletion_that_never_ends_names_what_holds_it(site: &mut Site) {
    site.replace("deployer", &[]).await;
    site.json(&["redeploy", ID, "--wait"]).await;
    site.replace("deleter", &[("TILTYARD_DELETE_LIMIT", "1s")]).await;
    site.mood.send_replace(Mood::SlowToDelete);
    assert_in_order(
        &site.error(&["teardown", ID, "--wait"]).await,
        &["is still there after 1s", "inferenceservice.finalizers"],
    );
    // That is a sweep. It exits non-zero if it has anything to report.
    site.output(&["doctor", "--repair"]).await;
    assert!(!site.minio.store().holdings(MODEL_BUCKET).await.unwrap().is_empty());
}
