//! Folders as transformers reads them today, in more ways than the fixtures record.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use tiltyard_engine::Model;
use tiltyard_kernels::{Cpu, Rows};

use crate::{
    checkpoints::weights_in,
    harness::{Cli, Scratch, assert_in_order, fixture, succeed, tool},
    token_ids::Folders,
};

#[tokio::test]
#[ignore = "make interop"]
async fn every_tokenizer_class_under_every_setting_gives_the_ids_of_auto_tokenizer() {
    let scratch = Scratch::new();
    let expected = scratch.path("folders.jsonl");
    succeed(tool("python").args([&fixture("folders.py"), &expected])).await;
    let count = Folders::read(&expected).assert_ids_agree();
    println!("{count} folders have the ids that they should");
    assert!(count > 500);
}

#[tokio::test]
#[ignore = "make interop"]
async fn what_transformers_takes_for_the_same_model_gives_the_same_weights_and_the_rest_is_refused()
{
    #[derive(Deserialize)]
    struct Layouts {
        /// By folder, the fixture whose logits transformers gives for it.
        same: BTreeMap<String, String>,
        /// By folder, the key of its config that changed the logits.
        changed: BTreeMap<String, String>,
    }
    let scratch = Scratch::new();
    let printed =
        succeed(tool("python").args([fixture("layouts.py"), scratch.path("layouts")])).await;
    let Layouts { same, changed } = serde_json::from_str(&printed).unwrap();
    assert!(!same.is_empty() && !changed.is_empty());
    for (folder, name) in same {
        let ours = scratch.quantize(&folder, &[]).await;
        let original = scratch.quantize(&fixture(&name), &[]).await;
        assert_eq!(weights_in(&ours), weights_in(&original), "{folder}");
        assert_eq!(logits(&ours), logits(&original), "{folder}");
    }
    for (folder, key) in changed {
        let out = scratch.path("out");
        let refusal = Cli::default().error(&["quantize", &folder, "--out", &out]).await;
        assert_in_order(&refusal, &[&format!("config.json sets {key} to"), "not supported"]);
    }
}

fn logits(artifact: &str) -> Rows {
    let folder = Path::new(artifact);
    let role = tiltyard_store::read_manifest(folder).unwrap().role;
    Model::load(folder, role, Cpu::best()).unwrap().logits(&Vec::from_iter(5..45))
}
