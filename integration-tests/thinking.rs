//! A model that thinks before it answers.

use std::fs;

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::{Value, json};

use crate::{
    gateway::Api,
    harness::{Platform, Scratch, assert_in_order, edit, fixture, read_json},
};

/// Each token is always followed by the next of its chain. `Ċ` is a line break.
const CHAINS: [&[&str]; 2] =
    [&["?", "[THINK]", "Q", "Ċ", "Z", "[/THINK]", "Y", "<|im_end|>"], &["!", "N", "<|im_end|>"]];
const TEMPLATE: &str =
    "{% for m in messages %}{{ m.content }} {% endfor %}{{ '?' if enable_thinking else '!' }}";

/// A Llama whose layers do nothing, and whose head follows [`CHAINS`]. Its tags are special tokens.
fn thinker(scratch: &Scratch) -> String {
    const WIDTH: usize = 36;
    let model = scratch.copy_of("odd-llama", "thinker");
    fs::write(format!("{model}/chat_template.jinja"), TEMPLATE).unwrap();
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        edit(format!("{model}/{file}"), |bytes| {
            let text = String::from_utf8_lossy(bytes).replace("<|endoftext|>", "[THINK]");
            *bytes = text.replace("<|im_start|>", "[/THINK]").into();
        });
    }
    let vocabulary = read_json(format!("{model}/tokenizer.json"))["model"]["vocab"].take();
    let id = |token: &str| vocabulary[token].as_u64().unwrap() as usize;
    edit(format!("{model}/model.safetensors"), |bytes| {
        let tensors = SafeTensors::deserialize(bytes).unwrap().tensors();
        let contents = Vec::from_iter(tensors.iter().map(|(name, tensor)| {
            let mut numbers = vec![f32::from(name == "model.norm.weight"); tensor.data().len() / 4];
            for (column, pair) in CHAINS.iter().flat_map(|chain| chain.windows(2)).enumerate() {
                match name.as_str() {
                    "model.embed_tokens.weight" => numbers[id(pair[0]) * WIDTH + column] = 1.0,
                    "lm_head.weight" => numbers[id(pair[1]) * WIDTH + column] = 10.0,
                    _ => {}
                }
            }
            Vec::from_iter(numbers.into_iter().flat_map(f32::to_le_bytes))
        }));
        let views = tensors.iter().zip(&contents).map(|((name, tensor), data)| {
            (name, TensorView::new(Dtype::F32, tensor.shape().to_vec(), data).unwrap())
        });
        *bytes = safetensors::serialize(views, None).unwrap();
    });
    model
}

#[tokio::test]
async fn thinking_is_off_until_a_spec_asks_and_then_no_judge_or_voter_sees_the_thoughts() {
    let platform = Platform::start(&[]).await;
    let model = thinker(&platform.scratch);
    let bare = platform.settle(&json!({"model_repo": model})).await;
    let params = json!({"enable_thinking": true, "stopping_words": ["\n"]});
    let spec = json!({"model_repo": model, "reward_repo": fixture("tiny-reward"), "generation_params": params});
    let thinking = platform.settle(&spec).await;
    let [bare_id, id] = [&bare, &thinking].map(|it| it["submission_id"].as_str().unwrap());
    assert_eq!(bare["generation_params"]["enable_thinking"], Value::Null);
    assert_eq!(thinking["generation_params"]["enable_thinking"], true);

    assert_eq!(platform.json(&["chat", bare_id, "-m", "Hi"]).await["model_output"], "N");
    let reply = platform.json(&["chat", id, "-m", "Hi"]).await;
    assert_eq!(reply["model_output"], "Y");
    assert!(reply["reward_input"].as_str().unwrap().ends_with("Bot:Y"), "{reply}");
    let battle = platform.json(&["arena", "battle", "Hi"]).await;
    let mut replies = ["reply_a", "reply_b"].map(|side| battle[side].as_str().unwrap());
    replies.sort_unstable();
    assert_eq!(replies, ["N", "Y"]);

    let api = Api::admin(&platform);
    let ask = |more: Value| {
        let request = json!({"model": id, "messages": [{"role": "user", "content": "Hi"}]});
        tiltyard_host::net::json::merged(request, more)
    };
    let answer =
        async |more| api.post("/v1/chat/completions", ask(more)).await.ok()["choices"][0].take();
    let message = json!({"role": "assistant", "content": "Y", "reasoning_content": "Q\nZ"});
    assert_eq!(answer(json!({})).await["message"], message);
    let reported = answer(json!({"logprobs": true})).await["logprobs"]["content"].take();
    assert_eq!(Vec::from_iter(reported.as_array().unwrap().iter().map(|it| &it["token"])), ["Y"]);
    let cut = answer(json!({"max_tokens": 3})).await;
    assert_eq!([&cut["message"]["content"], &cut["finish_reason"]], ["", "length"]);

    let request = api.request(reqwest::Method::POST, "/v1/chat/completions");
    let stream = request.json(&ask(json!({"stream": true, "best_of": 1}))).send().await.unwrap();
    let stream = stream.text().await.unwrap();
    let chunks = stream.lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok());
    let deltas = Vec::from_iter(chunks.map(|mut it: Value| it["choices"][0]["delta"].take()));
    let joined = |field| String::from_iter(deltas.iter().filter_map(|it| it[field].as_str()));
    assert_eq!(["reasoning_content", "content"].map(joined), ["Q\nZ", "Y"]);

    let unheard = ["submit", &fixture("tiny-llama"), "--set", "enable_thinking=true", "--dry-run"];
    let report = platform.json(&unheard).await;
    assert_in_order(
        &report["dry_run"]["warnings"].to_string(),
        &["enable_thinking changes nothing"],
    );
    assert_eq!(report["generation_params"]["max_output_tokens"], 4096);
}
