//! A reward model that TRL trained on our export, against transformers.

use std::fs;

use serde_json::{Value, json};

use super::{succeed, tool};
use crate::{
    gateway::deploy,
    harness::{Platform, Predictor, Scratch, fixture, http, repository},
};

const PAIRS: usize = 21;
const TEMPLATE: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
    {% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}";

/// Longer than the 256 tokens that a reward model without a template reads.
fn chat(number: usize) -> Value {
    let turns = [("Ada", "Hello."), ("User", &format!("Is clock {number} slow? ").repeat(30))];
    let history = turns.map(|(sender, message)| json!({"sender": sender, "message": message}));
    json!({"bot_name": "Ada", "memory": "Ada mends clocks.", "prompt": "Ada: Tick.", "chat_history": history})
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_reward_model_that_trl_trained_on_an_export_scores_its_pairs_as_transformers_does() {
    let (platform, scratch) = (Platform::start(&[]).await, Scratch::new());
    for name in ["one", "other"] {
        deploy(&platform, name).await;
    }
    let post = async |path: &str, body: Value| {
        let request = http().post(platform.connection("http") + path).json(&body);
        let response = request.bearer_auth(platform.connection("token")).send().await.unwrap();
        response.error_for_status().unwrap().json::<Value>().await.unwrap()
    };
    let mut chats = Vec::new();
    while chats.len() < PAIRS {
        let battle = post("/battles", chat(chats.len())).await;
        if battle["reply_a"] != battle["reply_b"] {
            let id = battle["battle_id"].as_str().unwrap();
            post(&format!("/battles/{id}/vote"), json!({"winner": "a"})).await;
            chats.push((chat(chats.len()), [battle["reply_a"].clone(), battle["reply_b"].clone()]));
        }
    }
    let [pairs, trained] = ["pairs.jsonl", "trained"].map(|name| scratch.path(name));
    fs::write(&pairs, platform.text(&["arena", "export", "--format", "pairs"]).await).unwrap();

    let base = scratch.copy_of("tiny-llama", "base");
    fs::write(format!("{base}/chat_template.jinja"), TEMPLATE).unwrap();
    let script = repository("integration-tests/interop/reward_trainer.py");
    let printed = succeed(tool("python").args([&script, &base, &pairs, &trained])).await;
    let theirs: Vec<[f64; 2]> = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    assert!(
        theirs.len() == PAIRS && theirs.iter().all(|[chosen, rejected]| chosen > rejected),
        "{theirs:?}"
    );

    let (model, reward) = (
        scratch.quantize(&fixture("tiny-llama"), &[]).await,
        scratch.quantize(&trained, &[]).await,
    );
    let predictor = Predictor::start(&model, &["--reward", &reward]).await;
    let spread = theirs.iter().flatten().fold(0.0, |most: f64, score| most.max(score.abs()));
    for ((chat, replies), theirs) in chats.iter().zip(theirs) {
        let mut answer =
            predictor.post("/v1/models/m:rank", &json!({"chat": chat, "replies": replies})).await;
        let ours: [f64; 2] = serde_json::from_value(answer["scores"].take()).unwrap();
        let is_close = (0..2).all(|side| (ours[side] - theirs[side]).abs() < 0.05 * spread);
        assert!(ours[0] > ours[1] && is_close, "{ours:?}, and in transformers {theirs:?}");
    }
}
