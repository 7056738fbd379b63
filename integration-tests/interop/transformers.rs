//! Real models from the Hub, and our artifacts in transformers.

use serde_json::json;
use tiltyard_kernels::Cpu;

use super::{succeed, tool};
use crate::{
    accuracy::{Expected, load, mean_kl},
    harness::{Cli, Platform, Scratch, assert_in_order, fixture, repository},
};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Has transformers run `job` on the models; their results are named by their place in the list.
async fn reference(scratch: &Scratch, job: &str, models: &[&str]) -> Expected {
    let (script, results) =
        (repository("integration-tests/interop/reference.py"), scratch.path("results.safetensors"));
    succeed(tool("python").args([&script, job, &results]).args(models)).await;
    Expected::read(&results)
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

#[tokio::test]
#[ignore = "make interop"]
async fn transformers_reads_every_kind_of_artifact_as_the_engine_does() {
    let (scratch, mut artifacts) = (Scratch::new(), Vec::new());
    let in_shards = Cli::default().with(&[("TILTYARD_SHARD_BYTES", "60000")]);
    for name in ["tiny-llama", "tiny-mistral", "odd-llama"] {
        for scheme in ["int8", "int4"] {
            let out = scratch.path(&format!("{name}-{scheme}"));
            in_shards.text(&["quantize", &fixture(name), "--out", &out, "--scheme", scheme]).await;
            artifacts.push(out);
        }
    }
    let expected =
        reference(&scratch, "logits", &artifacts.iter().map(String::as_str).collect::<Vec<_>>())
            .await;
    for (number, artifact) in artifacts.iter().enumerate() {
        let ours =
            load(artifact, Cpu::best()).logits(&expected.tokens(&format!("{number}.tokens")));
        // All that differs is that the engine also rounds the head.
        let kl = mean_kl(&expected.rows(&format!("{number}.logits")), &ours);
        assert!(kl < 1e-4, "{artifact}: {kl} nats");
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

    let spread = scores
        .row(0)
        .iter()
        .flat_map(|a| scores.row(0).iter().map(move |b| a - b))
        .fold(0.0, f32::max);
    let error = expected.reward_error("0.scores", &artifact, Cpu::best());
    println!("reward scores are off by at most {error:.4}, over a spread of {spread:.4}");
    assert!(error < 0.03 * spread);
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_demo_takes_smollm2_from_the_hub_to_torndown() {
    let scratch = Scratch::new();
    // An empty data directory, as on a new machine: it finds or unpacks nats-server itself.
    let cli = Cli::default().with(&[("TMPDIR", &scratch.path(""))]);
    let story = cli.json(&["demo"]).await;
    let record = &story["record"];
    assert_eq!(
        json!([record["status"], record["model_eval_status"], record["model_num_parameters"]]),
        json!(["torndown", "success", 134_515_008])
    );
    assert_eq!(record["model_commit"].as_str().unwrap().len(), 40);
    assert!(record["empty_reply_ratio"].as_f64().unwrap() < 0.2, "{story}");
    assert_eq!(std::fs::read_dir(scratch.path("")).unwrap().count(), 0);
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
