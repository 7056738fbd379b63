//! The trained SmolLM3-3B, which is too large for CI. `make smollm3` runs these.

use serde_json::json;
use tiltyard_kernels::Cpu;

use crate::{
    accuracy::{load, mean_kl},
    gateway::Api,
    harness::{Platform, Scratch},
    interop::transformers::reference,
};

const MODEL: &str = "HuggingFaceTB/SmolLM3-3B";

#[tokio::test]
#[ignore = "make smollm3"]
async fn it_stays_within_a_hundredth_of_a_nat_of_float32() {
    let scratch = Scratch::new();
    let artifact = scratch.quantize(MODEL, &[]).await;
    let expected = reference(&scratch, "logits", &[MODEL]).await;
    let ours = load(&artifact, Cpu::best()).logits(&expected.tokens("0.tokens"));
    let kl = mean_kl(&expected.rows("0.logits"), &ours);
    println!("mean KL of the int8 artifact: {kl:.4} nats");
    assert!(kl <= 0.01);
}

/// Replies are kept short, since the scorer asks for many.
#[tokio::test]
#[ignore = "make smollm3"]
async fn it_lives_a_whole_life_and_thinks_only_when_a_spec_asks() {
    let platform = Platform::start(&[]).await;
    let short = ["--set", "max_output_tokens=32", "--set", "temperature=0"];
    let id = platform.submit(&[&[MODEL][..], &short].concat()).await;
    platform.until_status(&id, "deployed").await;
    let record = platform.at_rest(&id).await;
    assert!(record["truncated_reply_ratio"].is_number(), "{record}");

    let longer = ["--set", "enable_thinking=true", "--set", "max_output_tokens=600", "--wait"];
    let thinker = platform.json(&[&["resubmit", &id][..], &longer].concat()).await;
    let thinker = thinker["submission_id"].as_str().unwrap();
    for (model, thinks) in [(&*id, false), (thinker, true)] {
        let words = "What is the capital of France? Answer in one word.";
        let question = json!([{"role": "user", "content": words}]);
        let request = json!({"model": model, "messages": question});
        let answer = Api::admin(&platform).post("/v1/chat/completions", request).await.ok();
        let (choice, message) = (&answer["choices"][0], &answer["choices"][0]["message"]);
        println!("{choice:#}");
        let content = message["content"].as_str().unwrap();
        assert!(content.contains("Paris") && !content.contains("think>"));
        assert_eq!(message["reasoning_content"].is_string(), thinks);
        assert_eq!(choice["finish_reason"], "stop");
    }

    for id in [&*id, thinker] {
        platform.json(&["teardown", id, "--wait"]).await;
    }
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}
