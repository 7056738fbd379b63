//! `tiltyard quantize`, and the artifacts that it writes.

use std::{fs, path::Path};

use safetensors::{SafeTensors, tensor::TensorView};
use serde_json::json;
use tiltyard_kernels::Cpu;

use crate::{
    accuracy::load,
    harness::{
        Cli, MockHub, Scratch, Weights, assert_in_order, edit, files_under, fixture, read_json,
        set_in_config,
    },
};

#[tokio::test]
async fn an_artifact_is_the_same_each_time_and_its_manifest_names_every_file() {
    let scratch = Scratch::new();
    let first = scratch.quantize(&fixture("tiny-llama"), &[]).await;
    let (copy, second) = (scratch.copy_of("tiny-llama", "copy"), scratch.path("second"));
    let manifest = Cli::default()
        .with(&[("RAYON_NUM_THREADS", "1")])
        .json(&["quantize", &copy, "--out", &second])
        .await;
    for file in files_under(&first) {
        assert!(
            fs::read(format!("{first}/{file}")).unwrap()
                == fs::read(format!("{second}/{file}")).unwrap(),
            "{file}"
        );
    }

    let named: Vec<_> = tiltyard_store::verify(Path::new(&first))
        .unwrap()
        .files
        .into_iter()
        .map(|file| file.name)
        .collect();
    let mut present = files_under(&first);
    present.retain(|file| file != "manifest.json");
    assert_eq!(named, present);
    assert_eq!(read_json(format!("{first}/config.json"))["rope_theta"], 500.0);
    assert!(named.contains(&"flywheel_model.0.safetensors".to_owned()));
    assert_eq!((&manifest["scheme"], &manifest["parameters"]), (&json!("int8"), &json!(98_624)));
    // Even steps over a bell curve that reaches about 2.6 deviations: 2.6 / 127 / sqrt(12).
    assert!(
        (0.005..0.007).contains(&manifest["quantization_error"].as_f64().unwrap()),
        "{manifest}"
    );
}

#[tokio::test]
async fn shards_hold_the_same_model() {
    let scratch = Scratch::new();
    let (whole, split) =
        (scratch.quantize(&fixture("tiny-mistral"), &[]).await, scratch.path("split"));
    let cli = Cli::default().with(&[("TILTYARD_SHARD_BYTES", "60000")]);
    cli.text(&["quantize", &fixture("tiny-mistral"), "--out", &split]).await;
    assert!(files_under(&split).contains(&"flywheel_model.2.safetensors".to_owned()));
    assert_eq!(
        load(&split, Cpu::best()).logits(&[1, 300, 301]),
        load(&whole, Cpu::best()).logits(&[1, 300, 301])
    );
}

#[tokio::test]
async fn a_model_whose_widths_no_group_divides_gets_one_scale_a_row() {
    let scratch = Scratch::new();
    for (name, group) in
        [("tiny-llama", json!(64)), ("tiny-mistral", json!(32)), ("odd-llama", json!(null))]
    {
        let config =
            read_json(format!("{}/config.json", scratch.quantize(&fixture(name), &[]).await));
        assert_eq!(
            config["quantization_config"]["config_groups"]["group_0"]["weights"]["group_size"],
            group
        );
    }
}

#[tokio::test]
async fn a_head_that_differs_from_the_tied_embeddings_is_kept_and_its_twin_is_not() {
    let scratch = Scratch::new();
    for differs in [false, true] {
        let model = scratch.copy_of("tiny-llama", &format!("differs-{differs}"));
        edit(format!("{model}/model.safetensors"), |bytes| {
            let tensors = SafeTensors::deserialize(bytes).unwrap();
            let table = tensors.tensor("model.embed_tokens.weight").unwrap();
            let mut data = table.data().to_vec();
            data[100] ^= u8::from(differs);
            let head = (
                "lm_head.weight".to_owned(),
                TensorView::new(table.dtype(), table.shape().to_vec(), &data).unwrap(),
            );
            *bytes =
                safetensors::serialize(tensors.tensors().into_iter().chain([head]), None).unwrap();
        });
        let artifact = scratch.quantize(&model, &[]).await;
        assert_eq!(read_json(format!("{artifact}/config.json"))["tie_word_embeddings"], !differs);
        assert_eq!(read_json(format!("{artifact}/model.safetensors.index.json"))["weight_map"]["lm_head.weight"].is_string(), differs);
    }
}

#[tokio::test]
async fn what_cannot_be_served_rightly_is_refused_and_leaves_nothing() {
    type Damage = fn(&str);
    let cases: [(Damage, &str); 15] = [
        (
            |model| set_in_config(model, "rope_parameters", json!({"rope_theta": 0})),
            "rope_theta must be above 1",
        ),
        (
            |model| {
                fs::write(format!("{model}/tokenizer.json"), r#"{"decoder": {"type":"#).unwrap()
            },
            "tokenizer.json is malformed",
        ),
        (
            |model| {
                fs::File::create(format!("{model}/merges.txt")).unwrap().set_len(1 << 30).unwrap()
            },
            "merges.txt is far larger",
        ),
        (
            |model| set_in_config(model, "rope_scaling", json!({"rope_type": "longrope"})),
            "sets rope_scaling to",
        ),
        (
            |model| set_in_config(model, "attention_bias", json!(true)),
            "sets attention_bias to true",
        ),
        (|model| set_in_config(model, "hidden_act", json!("relu")), "sets hidden_act to \"relu\""),
        (
            |model| set_in_config(model, "quantization_config", json!({"bits": 4})),
            "already quantized",
        ),
        (
            |model| set_in_config(model, "num_attention_heads", json!(0)),
            "num_attention_heads: 0 is not from 1",
        ),
        (
            |model| set_in_config(model, "num_hidden_layers", json!(3)),
            "layers.2.input_layernorm.weight is missing",
        ),
        (
            |model| set_in_config(model, "vocab_size", json!(500)),
            "[400, 64], but config.json implies [500, 64]",
        ),
        (
            |model| fs::remove_file(format!("{model}/tokenizer.json")).unwrap(),
            "there is no tokenizer.json",
        ),
        (
            |model| fs::remove_file(last_shard(model)).unwrap(),
            "which model.safetensors.index.json names",
        ),
        (|model| fs::write(last_shard(model), "version https://git-lfs").unwrap(), "git lfs pull"),
        (|model| edit(last_shard(model), |bytes| bytes[20] = 0), "safetensors is malformed"),
        (|model| edit(last_shard(model), |bytes| *bytes.last_mut().unwrap() = 0x7e), "holds NaN"),
    ];
    let scratch = Scratch::new();
    for (number, (damage, cause)) in cases.into_iter().enumerate() {
        let (model, out) =
            (scratch.copy_of("tiny-mistral", &format!("model-{number}")), scratch.path("out"));
        damage(&model);
        assert_in_order(
            &Cli::default().error(&["quantize", &model, "--out", &out]).await,
            &["error: ", &model, cause],
        );
        assert!(!Path::new(&out).exists(), "{cause}");
    }
}

fn last_shard(model: &str) -> String {
    format!(
        "{model}/{}",
        files_under(model).iter().rfind(|file| file.ends_with(".safetensors")).unwrap()
    )
}

#[tokio::test]
async fn a_folder_with_something_in_it_is_not_written_over() {
    let scratch = Scratch::new();
    let model = scratch.copy_of("tiny-llama", "model");
    assert!(
        Cli::default().error(&["quantize", &model, "--out", &model]).await.contains("is not empty")
    );
    assert_eq!(files_under(&model), files_under(fixture("tiny-llama")));
}

#[tokio::test]
async fn a_hub_model_is_recorded_with_its_commit_and_its_download_is_removed() {
    let hub = MockHub::start(&[("chat", &fixture("tiny-mistral"))], Weights::Served).await;
    let (scratch, cli) = (Scratch::new(), Cli::default().with(&[("HF_ENDPOINT", &hub.url)]));
    let manifest = cli
        .json(&["quantize", "acme/chat", "--revision", "abc", "--out", &scratch.path("out")])
        .await;
    assert_eq!((&manifest["source"], &manifest["commit"]), (&json!("acme/chat"), &json!("abc")));
    assert_eq!(
        files_under(scratch.path("out")).len(),
        manifest["files"].as_array().unwrap().len() + 1
    );
}
