use std::{fs, sync::Arc};

use clap::Parser;
use tempfile::TempDir;
use tiltyard_domain::{artifact::Manifest, spec::Source};

use super::*;
use crate::{
    mkmlizer::{Mkmlizer, MkmlizerSettings, Wanted},
    sums::FileSums,
};

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: MkmlizerSettings,
}

/// A copy of a fixture.
struct Folder {
    path: TempDir,
    mkmlizer: Mkmlizer,
    task: Task,
}

impl Folder {
    fn of(fixture: &str) -> Self {
        let path = tempfile::tempdir().unwrap();
        let fixtures =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../integration-tests/fixtures");
        for file in fs::read_dir(fixtures.join(fixture)).unwrap().flatten() {
            fs::copy(file.path(), path.path().join(file.file_name())).unwrap();
        }
        let settings = Arguments::parse_from(["", "--device", "cpu"]).settings;
        let task = Task { report: Arc::new(drop), cancel: Default::default() };
        Self { path, mkmlizer: Mkmlizer::new(settings, None).unwrap(), task }
    }

    async fn inspect(&self, role: Option<Role>) -> Result<Inspected, Failure> {
        let source = Source::Folder(self.path.path().to_str().unwrap().to_owned());
        let wanted = Wanted {
            checkpoint: &source.into(),
            version: &Version::default(),
            role,
            is_for_vllm: false,
            downloads: self.path.path(),
        };
        let checkout = self.mkmlizer.open(&wanted, &self.task).await?;
        self.mkmlizer.inspect(&wanted, checkout, &self.task).await
    }

    async fn build(&self, model: Inspected, scheme: Scheme) -> Result<Manifest, Failure> {
        self.mkmlizer
            .build(model, scheme, self.path.path().join(scheme.to_string()), &self.task)
            .await
    }

    async fn key(&self) -> String {
        self.inspect(None)
            .await
            .unwrap()
            .content_key(&FileSums::default(), &self.task)
            .await
            .unwrap()
    }

    fn edit(&self, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let path = self.path.path().join(file);
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
}

#[tokio::test]
async fn the_content_key_follows_the_files_that_are_read_and_not_their_place() {
    let folder = Folder::of("tiny-llama");
    fs::write(folder.path.path().join("README.md"), "Notes").unwrap();
    let original = folder.key().await;
    assert_eq!(original, Folder::of("tiny-llama").key().await);

    folder.edit("model.safetensors", |bytes| bytes[100_000] ^= 1);
    let other_weights = folder.key().await;
    folder.edit("tokenizer_config.json", |bytes| bytes.push(b'\n'));
    assert_eq!(BTreeSet::from([original, other_weights, folder.key().await]).len(), 3);
}

#[tokio::test]
async fn weights_that_change_after_the_inspection_get_no_key_and_no_artifact() {
    let folder = Folder::of("tiny-llama");
    let model = folder.inspect(None).await.unwrap();
    folder.edit("model.safetensors", |bytes| bytes.truncate(100_000));
    assert_eq!(
        model.content_key(&FileSums::default(), &folder.task).await.unwrap_err().code,
        "source_changed"
    );
    assert_eq!(folder.build(model, Scheme::Int8).await.unwrap_err().code, "source_changed");
}

#[tokio::test]
async fn an_inspection_foretells_the_artifact() {
    for fixture in ["tiny-mixtral", "odd-llama", "tiny-reward", "tiny-bert"] {
        let folder = Folder::of(fixture);
        for scheme in [Scheme::Int8, Scheme::Int4] {
            let model = folder.inspect(None).await.unwrap();
            assert!(!model.tokenizer().encode("The clock").unwrap().is_empty());
            let (bytes, parameters) = (model.artifact_bytes(scheme), model.parameters());
            let manifest = folder.build(model, scheme).await.unwrap();
            assert_eq!(parameters, manifest.parameters);
            assert!(
                bytes.abs_diff(manifest.bytes()) < bytes / 20,
                "{fixture}: {bytes} for {}",
                manifest.bytes()
            );
        }
    }
}

#[tokio::test]
async fn a_classifier_with_three_labels_is_no_reward_model() {
    let failure = Folder::of("tiny-roberta").inspect(Some(Role::Reward)).await.err().unwrap();
    assert!(failure.cause.ends_with("this classifier has 3"), "{failure}");
}

#[tokio::test]
async fn a_reward_model_is_known_by_its_head_when_its_config_names_a_generator() {
    let folder = Folder::of("llama-reward");
    folder.edit(CONFIG_FILE, |bytes| {
        let config = str::from_utf8(bytes).unwrap();
        *bytes = config.replace("ForSequenceClassification", "ForCausalLM").into_bytes();
    });
    let model = folder.inspect(Some(Role::Reward)).await.unwrap();
    assert_eq!(model.architecture.name, "LlamaForSequenceClassification");

    let failure = Folder::of("tiny-llama").inspect(Some(Role::Reward)).await.err().unwrap();
    assert_eq!(failure.code, "unsupported_architecture");
}
