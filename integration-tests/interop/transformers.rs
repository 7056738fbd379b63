//! Real models from the Hub, and our artifacts in transformers.

mod checkpoints;
mod variations;

use std::path::Path;

use tiltyard_engine::{Classifier, Tokenizer};
use tiltyard_kernels::{Cpu, Rows};

use super::{succeed, tool};
use crate::{
    accuracy::{Expected, load, mean_kl},
    families::mixed_generators,
    harness::{Cli, Platform, Scratch, assert_in_order, fixture, repository},
};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Has transformers run `job` on the models; their results are named by their place in the list.
pub(crate) async fn reference(scratch: &Scratch, job: &str, models: &[&str]) -> Expected {
    let (script, results) =
        (repository("integration-tests/interop/reference.py"), scratch.path("results.safetensors"));
    succeed(tool("python").args([&script, job, &results]).args(models)).await;
    Expected::read(&results)
}

fn spread(rows: &Rows) -> f32 {
    let numbers = || rows.iter().flatten().copied();
    numbers().fold(f32::MIN, f32::max) - numbers().fold(f32::MAX, f32::min)
}

#[tokio::test]
#[ignore = "make interop"]
async fn smollm2_stays_within_a_hundredth_of_a_nat_in_our_engine_and_in_transformers() {
    let scratch = Scratch::new();
    let artifact = scratch.quantize(SMOLLM2, &[]).await;
    let expected = reference(&scratch, "logits", &[SMOLLM2, &artifact]).await;
    let (model, tokens, original) =
        (load(&artifact, Cpu::best()), expected.tokens("0.tokens"), expected.rows("0.logits"));
    let english = std::fs::read_to_string(fixture("english.txt")).unwrap();
    assert_eq!(model.tokenizer.encode(&english).unwrap()[..512], tokens);

    let (ours, theirs) = (
        mean_kl(&original, &model.logits(&tokens)),
        mean_kl(&original, &expected.rows("1.logits")),
    );
    println!(
        "mean KL of the int8 artifact: {ours:.4} nats in the engine, {theirs:.4} in transformers"
    );
    assert!(ours <= 0.01 && theirs <= 0.01 && theirs > 0.0);
}

/// The small checkpoints are too narrow to have their activations rounded to eight bits.
#[tokio::test]
#[ignore = "make interop"]
async fn at_four_bits_rounding_smollm2s_activations_costs_little_beside_rounding_its_weights() {
    let scratch = Scratch::new();
    let artifact = scratch.quantize(SMOLLM2, &["--scheme", "int4"]).await;
    let expected = reference(&scratch, "logits", &[SMOLLM2, &artifact]).await;
    let ours = load(&artifact, Cpu::best()).logits(&expected.tokens("1.tokens"));
    let theirs = expected.rows("1.logits");
    let (of_weights, of_activations) =
        (mean_kl(&expected.rows("0.logits"), &theirs), mean_kl(&theirs, &ours));
    println!(
        "at int4 the weights cost {of_weights:.4} nats, and the activations {of_activations:.4}"
    );
    assert!(of_activations < of_weights / 20.0);
}

#[tokio::test]
#[ignore = "make interop"]
async fn transformers_reads_every_kind_of_artifact_as_the_engine_does() {
    let (scratch, mut artifacts) = (Scratch::new(), Vec::new());
    let in_shards = Cli::default().with(&[("TILTYARD_SHARD_BYTES", "60000")]);
    let plain = [
        "tiny-llama",
        "odd-llama",
        "biased-llama",
        "tiny-mistral",
        "tiny-mixtral",
        "tiny-qwen2",
        "tiny-qwen3",
    ];
    for name in plain.map(str::to_owned).into_iter().chain(mixed_generators()) {
        for scheme in ["int8", "int4", "none"] {
            let out = scratch.path(&format!("{name}-{scheme}"));
            in_shards.text(&["quantize", &fixture(&name), "--out", &out, "--scheme", scheme]).await;
            artifacts.push(out);
        }
    }
    let expected =
        reference(&scratch, "logits", &artifacts.iter().map(String::as_str).collect::<Vec<_>>())
            .await;
    for (number, artifact) in artifacts.iter().enumerate() {
        let ours =
            load(artifact, Cpu::best()).logits(&expected.tokens(&format!("{number}.tokens")));
        let theirs = expected.rows(&format!("{number}.logits"));
        let mut kls = Vec::from_iter(
            (0..ours.count()).map(|row| mean_kl(&theirs.select(&[row]), &ours.select(&[row]))),
        );
        if ["mixtral", "qwen3-moe", "qwen3_5-moe"].iter().any(|it| artifact.contains(it)) {
            // transformers rounds experts as it unpacks them, and the engine rounds activations.
            // Either can tip a near tie in a router.
            kls.sort_by(f64::total_cmp);
            kls.truncate(kls.len() * 99 / 100);
        }
        // All that differs is that the engine also rounds the head.
        let kl = kls.iter().sum::<f64>() / kls.len() as f64;
        // And Gemma 4's experts, which is held to what int8 may cost any of these models.
        let rounds_experts = artifact.contains("gemma4-moe-int");
        assert!(kl < if rounds_experts { 0.002 } else { 1e-4 }, "{artifact}: {kl} nats");
    }
}

#[tokio::test]
#[ignore = "make interop"]
async fn transformers_reads_every_kind_of_classifier_as_the_engine_does() {
    let (scratch, mut artifacts) = (Scratch::new(), Vec::new());
    for name in ["llama-reward", "tiny-bert", "tiny-roberta", "tiny-deberta"] {
        for scheme in ["int8", "int4"] {
            artifacts.push(scratch.quantize(&fixture(name), &["--scheme", scheme]).await);
        }
    }
    let artifacts = Vec::from_iter(artifacts.iter().map(String::as_str));
    let expected = reference(&scratch, "pairs", &artifacts).await;
    for (number, artifact) in artifacts.iter().enumerate() {
        let classifier = Classifier::load(Path::new(artifact), Cpu::best()).unwrap();
        let error = expected.pairs_error(&format!("{number}.pairs"), &classifier);
        assert!(error < 0.003, "artifact {number}: off by {error}");
    }
}

#[tokio::test]
#[ignore = "make interop"]
async fn trained_cross_encoders_give_the_logits_of_transformers_and_their_older_files_its_ids() {
    for name in ["cross-encoder/ms-marco-MiniLM-L6-v2", "cross-encoder/nli-MiniLM2-L6-H768"] {
        let scratch = Scratch::new();
        let artifact = scratch.quantize(name, &[]).await;
        let expected = reference(&scratch, "pairs", &[name]).await;
        let classifier = Classifier::load(Path::new(&artifact), Cpu::best()).unwrap();
        let (error, spread) =
            (expected.pairs_error("0.pairs", &classifier), spread(&expected.rows("0.pairs")));
        println!("{name} is off by at most {error:.4}, over a spread of {spread:.4}");
        assert!(error < 0.03 * spread);

        let older = scratch.path("older");
        succeed(tool("hf").args([
            "download",
            name,
            "--exclude",
            "tokenizer.json",
            "--local-dir",
            &older,
        ]))
        .await;
        let made = Tokenizer::load(Path::new(&scratch.quantize(&older, &[]).await)).unwrap();
        let text =
            std::fs::read_to_string(fixture("english.txt")).unwrap() + " Café 字 🙂  [SEP]</s>";
        assert_eq!(made.encode(&text).unwrap(), classifier.tokenizer().encode(&text).unwrap());
    }
}

/// No ModernBERT with a trained head can be fetched everywhere. The logits of a head of seeded noise
/// are no measure for what rounding costs, so that model is held to transformers unrounded.
#[tokio::test]
#[ignore = "make interop"]
async fn trained_deberta_and_modernbert_give_the_logits_of_transformers() {
    let scratch = Scratch::new();
    let (script, modernbert) =
        (repository("integration-tests/interop/untrained_head.py"), scratch.path("modernbert"));
    succeed(tool("python").args([&script, "answerdotai/ModernBERT-base", &modernbert])).await;
    let cases =
        [("cross-encoder/nli-deberta-v3-xsmall", "int8", 0.03), (&modernbert, "none", 0.001)];
    let expected = reference(&scratch, "pairs", &cases.map(|(name, ..)| name)).await;
    for (number, (name, scheme, share_of_spread)) in cases.into_iter().enumerate() {
        let artifact = scratch.quantize(name, &["--scheme", scheme]).await;
        let classifier = Classifier::load(Path::new(&artifact), Cpu::best()).unwrap();
        let key = format!("{number}.pairs");
        let (error, spread) =
            (expected.pairs_error(&key, &classifier), spread(&expected.rows(&key)));
        println!("{name} is off by at most {error:.4}, over a spread of {spread:.4}");
        assert!(error < share_of_spread * spread);
    }
}

/// The trunk is the real GPT-2. The head is seeded noise, so the scores mean nothing, but they must agree.
#[tokio::test]
#[ignore = "make interop"]
async fn gpt2_with_an_untrained_head_scores_as_in_transformers() {
    let scratch = Scratch::new();
    let model = scratch.path("reward");
    succeed(
        tool("python").args([&repository("integration-tests/interop/untrained_reward.py"), &model]),
    )
    .await;
    let artifact = scratch.quantize(&model, &[]).await;
    let expected = reference(&scratch, "scores", &[&model, &artifact]).await;
    let scores = expected.rows("0.scores");
    assert_eq!(expected.rows("1.scores"), scores);

    let spread = spread(&scores);
    let error = expected.reward_error("0.scores", &artifact, Cpu::best());
    println!("reward scores are off by at most {error:.4}, over a spread of {spread:.4}");
    assert!(error < 0.03 * spread);
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_hub_refuses_a_missing_repository_and_we_refuse_a_real_unsupported_one() {
    let platform = Platform::start(&[]).await;
    let missing = platform.error(&["submit", "HuggingFaceTB/no-such-model", "--wait"]).await;
    assert_in_order(&missing, &["repo_not_found", "Check the spelling"]);
    let unsupported = platform.error(&["submit", "openai-community/gpt2", "--wait"]).await;
    assert_in_order(&unsupported, &["unsupported_architecture", "GPT2LMHeadModel"]);
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}
