//! LoRA adapters on a running platform. `interop::adapters` compares the merging with peft's.

use std::fs;

use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};

use crate::harness::{
    MockHub, Platform, Scratch, Weights, assert_in_order, eventually, files_under, fixture,
    read_json, set_in_config,
};

/// A trainer's checkpoint of an adapter for the tiny model. `step` sets its weights.
pub(crate) fn checkpoint(scratch: &Scratch, step: u8, base: &str) -> String {
    let folder = scratch.path(&format!("checkpoint-{step}"));
    fs::create_dir(&folder).unwrap();
    let config = json!({
        "peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base,
        "r": 2, "lora_alpha": 4, "target_modules": ["q_proj"],
    });
    fs::write(format!("{folder}/adapter_config.json"), config.to_string()).unwrap();
    let width =
        read_json(fixture("tiny-llama/config.json"))["hidden_size"].as_u64().unwrap() as usize;
    let bytes = (f32::from(step) / 100.0).to_le_bytes().repeat(2 * width);
    let factors = [("A", [2, width]), ("B", [width, 2])].map(|(factor, shape)| {
        let name = format!("base_model.model.model.layers.0.self_attn.q_proj.lora_{factor}.weight");
        (name, TensorView::new(Dtype::F32, shape.into(), &bytes).unwrap())
    });
    let file = format!("{folder}/adapter_model.safetensors");
    safetensors::serialize_to_file(factors, None, file.as_ref()).unwrap();
    fs::write(format!("{folder}/optimizer.pt"), "Never read").unwrap();
    folder
}

fn spec(adapter: &str) -> Value {
    json!({"model_repo": adapter, "generation_params": {"max_output_tokens": 4}})
}

#[tokio::test]
async fn ten_checkpoints_download_their_base_once_and_it_goes_with_the_last_of_them() {
    let hub = MockHub::start(&[("base", &fixture("tiny-llama"))], Weights::Served).await;
    hub.hold_main();
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let mut ids = Vec::new();
    for step in 1..=10 {
        let folder = checkpoint(&platform.scratch, step, "acme/base");
        ids.push(platform.submit(&[&folder, "--set", "max_output_tokens=2"]).await);
    }
    for id in &ids {
        assert_eq!(platform.at_rest(id).await["status"], "deployed");
    }
    assert_eq!(hub.requests_for_weights().len(), 1);
    let stored = files_under(platform.data("store"));
    assert_eq!(stored.iter().filter(|file| file.ends_with(".safetensors")).count(), 10);

    let has_base = || files_under(platform.data("bases")).iter().any(|it| it.ends_with("tensors"));
    for id in &ids {
        assert!(has_base());
        platform.json(&["teardown", id]).await;
        platform.at_rest(id).await;
    }
    eventually("the base to go", async || (!has_base()).then_some(())).await;
}

#[tokio::test]
async fn a_base_is_held_to_the_rules_of_any_model_at_each_use() {
    let (scratch, elsewhere, base) = (Scratch::new(), Scratch::new(), fixture("tiny-llama"));
    let quantized = elsewhere.copy_of("tiny-llama", "4bit");
    set_in_config(&quantized, "quantization_config", json!({"quant_method": "bitsandbytes"}));
    let [private, unsloth, outside, stranger, relative] = [
        (1, "acme/private"),
        (2, "acme/base-bnb-4bit"),
        (3, &base),
        (4, &base),
        (5, "./models/base"),
    ]
    .map(|(step, base)| checkpoint(&scratch, step, base));
    let models =
        [("private", &*base), ("base", &base), ("base-bnb-4bit", &quantized), ("lora", &stranger)];
    let hub = MockHub::start(&models, Weights::Served).await;
    hub.hold_main();
    let settings = [("HF_ENDPOINT", &*hub.url), ("TILTYARD_FOLDER_ROOTS", &scratch.path(""))];
    let platform = Platform::start(&settings).await;
    let (ada, ..) = platform.developer("ada").await;

    let mut with_token = spec(&private);
    with_token["hf_auth_token"] = json!(MockHub::TOKEN);
    assert_eq!(ada.settle(&with_token).await["status"], "deployed");
    for (cli, adapter, words) in [
        (&ada, &*private, ["does not have acme/private", "hf_auth_token"]),
        (&ada, &unsloth, ["acme/base-bnb-4bit", "Set base_repo"]),
        (&ada, &outside, ["TILTYARD_FOLDER_ROOTS", "Set base_repo"]),
        (&platform, "acme/lora", ["the machine that trained it", "Set base_repo"]),
        (&platform, &relative, ["./models/base", "Set base_repo"]),
    ] {
        for option in ["--dry-run", "--wait"] {
            assert_in_order(&cli.error(&["submit", adapter, option]).await, &words);
        }
    }
    let stated = format!("base_repo={base}");
    let error = ada.error(&["submit", &unsloth, "--set", &stated]).await;
    assert_in_order(&error, &["base_repo", "TILTYARD_FOLDER_ROOTS"]);
    let error = ada.error(&["submit", "acme/base", "--set", "base_repo=acme/base", "--wait"]).await;
    assert_in_order(&error, &["no adapter", "Leave base_repo"]);
    ada.submit(&[&unsloth, "--set", "base_repo=acme/base", "--wait"]).await;
}
