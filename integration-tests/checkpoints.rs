//! Repositories as people publish them: what is read of each, and what is refused before a download.

mod trainers;

use std::{fs, path::Path};

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::{Value, json};
use tiltyard_domain::artifact::ManifestFile;

use crate::harness::{
    Cli, MockHub, Scratch, Weights, assert_in_order, edit, files_under, fixture, read_json,
    set_in_config,
};

const INDEX: &str = "model.safetensors.index.json";
const SHARD: &str = "model-00002-of-00003.safetensors";

/// The sizes and sums of an artifact's weight files and of their index.
pub(crate) fn weights_in(artifact: &str) -> Vec<ManifestFile> {
    let mut files = tiltyard_store::verify(Path::new(artifact)).unwrap().files;
    files.retain(|file| file.name.contains(".safetensors"));
    files
}

/// A copy of a fixture on a Hub of its own.
struct Repository {
    folder: String,
    hub: MockHub,
    cli: Cli,
    scratch: Scratch,
}

impl Repository {
    async fn of(name: &str) -> Self {
        let scratch = Scratch::new();
        let folder = scratch.copy_of(name, "model");
        let hub = MockHub::start(&[("model", &folder)], Weights::Served).await;
        Self { cli: Cli::default().with(&[("HF_ENDPOINT", &hub.url)]), folder, hub, scratch }
    }

    fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.folder)
    }

    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(file), content).unwrap();
    }

    fn remove(&self, part_of_names: &str) {
        for file in files_under(&self.folder).iter().filter(|file| file.contains(part_of_names)) {
            fs::remove_file(self.path(file)).unwrap();
        }
    }

    fn replace_weights(&self, pickles: &str) {
        self.remove(".safetensors");
        let pickles = fixture(&format!("pickles/{pickles}"));
        for file in files_under(&pickles) {
            fs::copy(format!("{pickles}/{file}"), self.path(&file)).unwrap();
        }
    }

    fn point_index_at(&self, file: &str) {
        self.write(INDEX, json!({"weight_map": {"lm_head.weight": file}}).to_string());
    }

    /// In whichever file has it.
    fn change_tensor(&self, name: &str, change: impl Fn(&mut String, &mut Dtype, &mut [u8])) {
        for file in files_under(&self.folder).iter().filter(|file| file.ends_with(".safetensors")) {
            edit(self.path(file), |bytes| {
                let mut tensors = SafeTensors::deserialize(bytes).unwrap().tensors();
                let Some((name, view)) = tensors.iter_mut().find(|tensor| tensor.0 == name) else {
                    return;
                };
                let (mut dtype, mut data) = (view.dtype(), view.data().to_vec());
                change(name, &mut dtype, &mut data);
                *view = TensorView::new(dtype, view.shape().to_vec(), &data).unwrap();
                *bytes = safetensors::serialize(tensors, None).unwrap();
            });
        }
    }

    /// Asserts that the artifact has the weights which the fixture `name` gives. Returns the log.
    async fn gives_weights_of(&self, name: &str) -> String {
        let out = self.scratch.path("out");
        let output = self.cli.output(&["quantize", "acme/model", "--out", &out]).await;
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{log}");
        assert_eq!(weights_in(&out), weights_in(&self.scratch.quantize(&fixture(name), &[]).await));
        log
    }

    async fn refusal(&self) -> String {
        self.cli.error(&["quantize", "acme/model", "--out", &self.scratch.path("out")]).await
    }

    fn downloads(&self) -> usize {
        self.hub.requests_for_weights().len()
    }
}

#[tokio::test]
async fn only_the_indexed_shards_are_downloaded_whatever_lies_beside_them() {
    let repository = Repository::of("tiny-mistral").await;
    for file in
        ["consolidated.safetensors", "pytorch_model.bin", "model.Q4_0.gguf", "tokenizer.model"]
    {
        repository.write(file, "not to be read");
    }
    repository.gives_weights_of("tiny-mistral").await;
    assert_eq!(repository.downloads(), 3);
}

#[tokio::test]
async fn a_stale_index_gives_way_to_a_whole_set_of_shards() {
    let repository = Repository::of("tiny-mistral").await;
    repository.point_index_at("model-00030-of-00030.safetensors");
    let log = repository.gives_weights_of("tiny-mistral").await;
    assert_in_order(&log, &[INDEX, "names files that are not there", "and 2 more"]);
}

#[tokio::test]
async fn pickles_whole_or_in_shards_give_the_weights_that_safetensors_give() {
    for (name, files) in [("tiny-qwen2", 1), ("one-label-reward", 2)] {
        let repository = Repository::of(name).await;
        repository.replace_weights(name);
        let log = repository.gives_weights_of(name).await;
        assert!(!log.contains("leaving out"), "{log}");
        assert_eq!(repository.downloads(), files);
    }
}

#[tokio::test]
async fn a_repositorys_own_code_is_not_copied_or_named_in_the_artifact() {
    let repository = Repository::of("tiny-llama").await;
    repository.write("modeling_own.py", "raise SystemExit");
    set_in_config(&repository.folder, "auto_map", json!({"AutoModel": "modeling_own.Own"}));
    assert!(repository.gives_weights_of("tiny-llama").await.contains("never run"));
    let artifact = repository.scratch.path("out");
    assert!(read_json(format!("{artifact}/config.json")).get("auto_map").is_none());
    assert!(!files_under(artifact).iter().any(|file| file.ends_with(".py")));
}

#[tokio::test]
async fn a_tokenizer_that_lacks_a_begin_token_or_outgrows_the_embeddings_is_warned_of() {
    let repository = Repository::of("tiny-llama").await;
    repository.remove("tokenizer");
    fs::copy(fixture("vocabularies/tokenizer.model"), repository.path("tokenizer.model")).unwrap();
    let added: Value = (380..390).map(|id| (format!("<extra_{id}>"), id)).collect();
    repository.write("added_tokens.json", added.to_string());
    let log = repository.gives_weights_of("tiny-llama").await;
    assert_in_order(&log, &["set add_bos_token", "390 tokens and embeddings for only 384"]);
}

type Damage = fn(&Repository);

async fn assert_refused_before_a_download(cases: &[(Damage, &[&str])]) {
    for (damage, message) in cases {
        let repository = Repository::of("tiny-mistral").await;
        damage(&repository);
        assert_in_order(&repository.refusal().await, message);
        assert_eq!(repository.downloads(), 0, "{message:?}");
    }
}

#[tokio::test]
async fn what_is_not_a_whole_model_is_refused_before_a_download() {
    assert_refused_before_a_download(&[
        (
            |repository| {
                repository.remove("");
                repository.write("adapter_config.json", r#"{"peft_type": "LOHA"}"#);
                repository.write("adapter_model.safetensors", "weights");
            },
            &["LOHA", "merge_and_unload"],
        ),
        (
            |repository| {
                repository.remove("");
                repository.write("model.Q4_0.gguf", "GGUF");
            },
            &["only GGUF", "that they were made from"],
        ),
        (
            |repository| repository.remove(".safetensors"),
            &["no model.safetensors or pytorch_model.bin"],
        ),
        (|repository| repository.remove(SHARD), &["there is no", SHARD]),
        (|repository| repository.remove("tokenizer"), &["there is no tokenizer.json"]),
        (
            |repository| {
                repository.remove("tokenizer");
                repository.write("tokenizer.model", "IQ== 0\nIg== 1\n");
            },
            &["not a SentencePiece model", "Add a tokenizer.json"],
        ),
        (
            |repository| repository.point_index_at(&format!("../model/{SHARD}")),
            &["does not name files beside it"],
        ),
        (
            |repository| repository.point_index_at(&repository.path(SHARD)),
            &["does not name files beside it"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn what_the_headers_give_away_is_refused_before_a_download() {
    assert_refused_before_a_download(&[
        (
            |repository| repository.change_tensor("lm_head.weight", |name, _, _| name.push('s')),
            &["lm_head.weight is missing"],
        ),
        (
            |repository| {
                repository.change_tensor("lm_head.weight", |_, dtype, _| *dtype = Dtype::I16)
            },
            &["lm_head.weight is of type I16"],
        ),
        (
            |repository| set_in_config(&repository.folder, "head_dim", json!(null)),
            &["q_proj.weight has the shape [32, 64]", "implies [64, 64]"],
        ),
        (
            |repository| {
                repository.point_index_at("model-00030-of-00030.safetensors");
                fs::copy(repository.path(SHARD), repository.path(&SHARD.replace('2', "1")))
                    .unwrap();
            },
            &["is in more than one file"],
        ),
        (
            |repository| edit(repository.path(SHARD), |bytes| bytes.truncate(9000)),
            &[SHARD, "is cut off"],
        ),
        (
            |repository| repository.write(SHARD, (1u64 << 30).to_le_bytes()),
            &["a header of 1073741824 bytes", "the limit is 67108864"],
        ),
        (
            |repository| repository.replace_weights("calling"),
            &["as plain tensors", "print", "safetensors"],
        ),
        (
            |repository| repository.replace_weights("before-zip"),
            &["as plain tensors", "safetensors"],
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_model_past_the_operators_size_limit_is_refused_before_a_download() {
    let mut repository = Repository::of("tiny-mistral").await;
    repository.cli = repository.cli.with(&[("TILTYARD_MAX_MODEL_SIZE", "100kB")]);
    assert_in_order(
        &repository.refusal().await,
        &["199.4 kB", "100.0 kB", "TILTYARD_MAX_MODEL_SIZE"],
    );
    assert_eq!(repository.downloads(), 0);
}

#[tokio::test]
async fn a_number_that_is_not_finite_is_refused_by_the_name_of_its_tensor() {
    const NAN: u16 = 0x7e00;
    const INFINITY: u16 = 0x7c00;
    for name in ["lm_head.weight", "model.embed_tokens.weight", "model.layers.1.mlp.up_proj.weight"]
    {
        for number in [NAN, INFINITY] {
            let repository = Repository::of("tiny-mistral").await;
            repository.change_tensor(name, |_, _, data| {
                data[202..204].copy_from_slice(&number.to_le_bytes())
            });
            assert_in_order(&repository.refusal().await, &[name, "holds NaN or infinite"]);
        }
    }
}
