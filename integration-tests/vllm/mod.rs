//! vLLM on one machine. Here scripts stand in for it and for `nvidia-smi`.

mod real;

use std::{env, fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use tiltyard_domain::{
    event::{Accepted, Event, Fact, FactId},
    id::Developer,
};
use tiltyard_formats::spec::Written;
use tiltyard_wire::encode_fact;

use crate::harness::{
    MockHub, Platform, Scratch, Weights, assert_in_order, eventually, fixture, is_alive,
    set_in_config,
};

/// It notes how it was started, leaves a child behind, and fails as vLLM does.
const FAILING_VLLM: &str = r#"
{ echo "$@"; env; } > "$0.started"
sleep 600 &
echo $! > "$0.child"
echo '(EngineCore pid=2) ERROR 12-30 04:47:26 [core.py:953] torch.OutOfMemoryError: CUDA out of memory'
echo 'RuntimeError: Engine core initialization failed. See root cause above.'
exit 1
"#;

/// A PATH that has both programs.
fn machine(scratch: &Scratch, gpus: usize) -> String {
    let table =
        String::from_iter((0..gpus).map(|index| format!("echo {index}, GPU-{index}, 24000\n")));
    for (name, script) in [("vllm", FAILING_VLLM), ("nvidia-smi", &table)] {
        fs::write(scratch.path(name), format!("#!/bin/sh\n{script}")).unwrap();
        fs::set_permissions(scratch.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    format!("{}:{}", scratch.path(""), env::var("PATH").unwrap())
}

#[tokio::test]
async fn without_vllm_a_submission_for_it_is_refused_with_the_command_that_installs_it() {
    let platform = Platform::start(&[("TILTYARD_VLLM", "/no/vllm")]).await;
    for option in ["--dry-run", "--wait"] {
        let submit = ["submit", &fixture("tiny-llama"), "--set", "platform=vllm", option];
        assert_in_order(&platform.error(&submit).await, &["/no/vllm", "pip install vllm"]);
    }
    assert_eq!(platform.json(&["list"]).await, json!([]));
}

#[tokio::test]
async fn a_submission_for_vllm_that_the_first_release_accepted_stays_on_our_engine() {
    let platform = Platform::start(&[("TILTYARD_VLLM", "/no/vllm")]).await;
    let spec =
        json!({"model_repo": fixture("tiny-llama"), "platform": "vllm", "max_output_tokens": 4});
    let event = Event::Accepted(Box::new(Accepted {
        id: "old_v1".parse().unwrap(),
        developer: Developer::admin(),
        request_id: "1".to_owned(),
        spec: Written::from_json(spec).resolve().unwrap(),
        by_admin: false,
        resubmission: None,
        requires_vllm: false,
        experiment: None,
    }));
    let (id, time) = (FactId("1".to_owned()), jiff::Timestamp::now());
    let fact = encode_fact(&Fact { id, time, actor: "admin".to_owned(), event });
    platform.jetstream().await.publish("facts.old-v1", fact.into()).await.unwrap().await.unwrap();
    let record = platform.at_rest("old_v1").await;
    assert_eq!([&record["status"], &record["platform"]], ["deployed", "vllm"]);
}

#[tokio::test]
async fn vllm_gets_a_share_of_one_gpu_and_a_failed_start_gives_its_root_cause() {
    let (scratch, model) = (Scratch::new(), fixture("tiny-llama"));
    let platform = Platform::start(&[("PATH", &machine(&scratch, 2))]).await;
    let advice = "has a GPU and vLLM";
    eventually("up's advice", async || platform.said().contains(advice).then_some(())).await;
    let dry_run = platform.json(&["submit", &model, "--dry-run"]).await;
    assert!(dry_run.to_string().contains(advice), "{dry_run}");

    let record = platform.settle(&json!({"model_repo": model, "platform": "vllm"})).await;
    let failure = record["failure"]["message"].as_str().unwrap();
    assert!(failure.contains("CUDA out of memory") && !failure.contains("above"), "{failure}");
    let started = fs::read_to_string(scratch.path("vllm.started")).unwrap();
    for part in ["--gpu-memory-utilization=0.0", "--host=127.0.0.1", "CUDA_VISIBLE_DEVICES=0\n"] {
        assert!(started.contains(part), "{part} is not in {started}");
    }
    assert!(!started.contains("remote-code") && !started.contains("\nTILTYARD_"), "{started}");
    let child = fs::read_to_string(scratch.path("vllm.child")).unwrap().trim().parse().unwrap();
    eventually("its child to end", async || (!is_alive(child)).then_some(())).await;

    assert!(platform.leftovers().contains(&"tiny-llama-v1.log".to_owned()));
    platform.json(&["teardown", "tiny-llama_v1", "--wait"]).await;
    assert_eq!(platform.leftovers(), [""; 0]);
}

#[tokio::test]
async fn what_the_gpus_cannot_hold_is_refused_before_its_download_and_any_architecture_will_do() {
    let scratch = Scratch::new();
    let foreign = scratch.copy_of("tiny-llama", "foreign");
    set_in_config(&foreign, "architectures", json!(["OlmoForCausalLM"]));
    set_in_config(&foreign, "model_type", json!("olmo"));
    let hub = MockHub::start(&[("foreign", &foreign)], Weights::Served).await;
    let (path, spec) =
        (machine(&scratch, 1), json!({"model_repo": "acme/foreign", "platform": "vllm"}));
    let settings = [("PATH", &*path), ("HF_ENDPOINT", &hub.url)];

    let small = Platform::start(&[&settings[..], &[("TILTYARD_GPU_MEMORY", "1GB")]].concat()).await;
    assert_eq!(small.settle(&spec).await["failure"]["code"], "over_gpu_memory");
    let error = small.error(&["submit", "acme/foreign", "--wait"]).await;
    assert_in_order(&error, &["OlmoForCausalLM", "vllm"]);
    assert_eq!(hub.requests_for_weights(), [""; 0]);

    let platform = Platform::start(&settings).await;
    assert_eq!(platform.settle(&spec).await["failure"]["stage"], "ISVCDeployer");
    let stored =
        platform.data("store/guanaco-mkml-models/acme-foreign-v1/flywheel_model.0.safetensors");
    assert!(fs::read(stored).unwrap() == fs::read(format!("{foreign}/model.safetensors")).unwrap());
}
