//! Merged adapters, against what peft computes with them unmerged.

use std::path::Path;

use tiltyard_engine::Classifier;
use tiltyard_kernels::Cpu;

use super::{succeed, tool};
use crate::{
    accuracy::{Expected, largest_difference, load},
    harness::{Cli, Scratch, repository},
};

#[tokio::test]
#[ignore = "make interop"]
async fn every_kind_of_lora_agrees_with_peft_and_other_adapters_are_refused_by_name() {
    let scratch = Scratch::new();
    let script = repository("integration-tests/interop/adapters.py");
    succeed(tool("python").args([script, scratch.path("")])).await;
    let expected = Expected::read(&scratch.path("results.safetensors"));
    let [text, added] = ["text", "added"].map(|it| expected.input(it).as_str().unwrap().to_owned());
    let cases: Vec<String> = serde_json::from_value(expected.input("cases")).unwrap();
    let mut wrong = Vec::new();
    for case in &cases {
        let adapter = scratch.path(case);
        if let Some(name) = case.strip_prefix("refused-") {
            let error =
                Cli::default().error(&["quantize", &adapter, "--out", &scratch.path("out")]).await;
            assert!(error.replace(&adapter, "").to_lowercase().contains(name), "{error}");
            continue;
        }
        let artifact = scratch.quantize(&adapter, &["--scheme", "none"]).await;
        let tokens = expected.tokens(&format!("{case}.tokens"));
        let ours = if case.starts_with("reward") {
            let classifier = Classifier::load(Path::new(&artifact), Cpu::best()).unwrap();
            classifier.classify(&[&text]).unwrap()
        } else {
            let model = load(&artifact, Cpu::best());
            let start = if case.starts_with("added") { &added } else { "" };
            assert_eq!(
                model.tokenizer.encode(&format!("{start}{text}")).unwrap(),
                tokens,
                "{case}"
            );
            model.logits(&tokens).iter().map(<[f32]>::to_vec).collect()
        };
        let difference = largest_difference(&ours, &expected.rows(&format!("{case}.logits")));
        println!("{case}: {difference}");
        wrong.extend((difference > 1e-3).then_some((case, difference)));
    }
    assert_eq!(wrong, []);
}
