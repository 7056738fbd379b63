//! What OpenAI's protocol allows, on a predictor that runs alone.

use std::{collections::HashSet, fs, path::Path};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tiltyard_engine::Tokenizer;

use crate::{
    harness::{Scratch, fixture},
    predictor::{each, events, serve, with},
    prompts::{self, CHATML},
};

const CHAT: &str = "/v1/chat/completions";

fn hello(more: Value) -> Value {
    with(json!({"model": "m", "messages": [{"role": "user", "content": "Hello"}]}), more)
}

/// A `logit_bias` under which the tiny model writes nothing but this token.
fn only(token: &str) -> Value {
    let tokens = Tokenizer::load(Path::new(&fixture("tiny-llama"))).unwrap().encode(token).unwrap();
    assert_eq!(tokens.len(), 1);
    json!({tokens[0].to_string(): 100})
}

fn ending(answer: &Value) -> Value {
    json!([answer["choices"][0]["finish_reason"], answer["usage"]["completion_tokens"]])
}

#[tokio::test]
async fn the_end_of_a_turn_ends_a_reply_whatever_the_client_stops_at() {
    let scratch = Scratch::new();
    let model = scratch.copy_of("tiny-llama", "model");
    fs::write(format!("{model}/chat_template.jinja"), CHATML).unwrap();
    let lines = prompts::serve(&scratch, &model, json!({"formatter": "pygmalion"})).await;
    let own = prompts::serve(&scratch, &model, json!({})).await;
    for (predictor, token, expected) in [
        (&lines, "\n", json!(["stop", 1])),
        (&own, "\n", json!(["length", 3])),
        (&own, "<|im_start|>", json!(["stop", 1])),
    ] {
        for stop in [Value::Null, json!([]), json!(["</s>"])] {
            let request = hello(json!({"stop": stop, "logit_bias": only(token), "max_tokens": 3}));
            assert_eq!(ending(&predictor.post(CHAT, &request).await), expected, "{request}");
        }
    }

    let twice = "<|im_start|><|im_start|>";
    let request = json!({"prompt": "The", "stop": twice, "logit_bias": only("<|im_start|>")});
    assert_eq!(ending(&own.complete(&request).await), json!(["stop", 2]));
}

#[tokio::test]
async fn max_tokens_is_a_ceiling_that_the_context_and_the_cache_may_lower() {
    let (predictor, ..) = serve("odd-llama", &["--cache-tokens", "600"]).await;
    let request = json!({"prompt": vec![5; 56], "max_tokens": 4096, "ignore_eos": true});
    assert_eq!(ending(&predictor.complete(&request).await), json!(["length", 256 - 56]));
    let four = predictor.complete(&with(request, json!({"best_of": 4}))).await;
    assert_eq!(ending(&four), json!(["length", 600 - 56]));
}

#[tokio::test]
async fn requests_that_each_fill_the_cache_take_turns() {
    let (predictor, ..) = serve("odd-llama", &["--cache-tokens", "100"]).await;
    let request = json!({"prompt": vec![5; 50], "max_tokens": 50, "ignore_eos": true});
    for answer in join_all((0..6).map(|_| predictor.complete(&request))).await {
        assert_eq!(ending(&answer), json!(["length", 50]));
    }
}

#[tokio::test]
async fn old_turns_are_dropped_and_counted_but_a_system_message_is_whole_or_refused() {
    let spec = json!({"formatter": "chatml", "max_input_tokens": 300, "max_output_tokens": 2});
    let scratch = Scratch::new();
    let predictor = prompts::serve(&scratch, &fixture("tiny-llama"), spec).await;
    let request = |system: usize| {
        let turn = |role, count| json!({"role": role, "content": "~".repeat(count)});
        json!({"messages": [turn("system", system), turn("user", 200), turn("assistant", 200), turn("user", 5)]})
    };
    let dropped =
        json!({"memory_chars": 0, "prompt_chars": 0, "whole_turns": 2, "cut_turn_chars": 0});
    assert_eq!(predictor.post(CHAT, &request(200)).await["dropped"], dropped);
    let chunks =
        events(predictor.send(CHAT, &with(request(200), json!({"stream": true}))).await).await;
    assert_eq!(chunks.last().unwrap()["dropped"], dropped);

    let refusal = predictor.send(CHAT, &request(300)).await;
    assert_eq!(refusal.status(), 400);
    assert_eq!(refusal.json::<Value>().await.unwrap()["error"]["code"], "context_length_exceeded");
}

#[tokio::test]
async fn a_seed_of_minus_one_gives_varied_replies() {
    let (predictor, ..) = serve("tiny-llama", &[]).await;
    let request = hello(json!({"seed": -1, "max_tokens": 20}));
    let answers = join_all((0..5).map(|_| predictor.post(CHAT, &request))).await;
    let replies: HashSet<_> =
        answers.iter().map(|it| it["choices"][0]["message"].to_string()).collect();
    assert!(replies.len() > 1, "{replies:?}");
}

#[tokio::test]
async fn several_choices_and_their_logprobs_stream_as_they_come_whole() {
    let (predictor, ..) = serve("tiny-llama", &[]).await;
    let request =
        hello(json!({"n": 2, "seed": 1, "max_tokens": 6, "logprobs": true, "top_logprobs": 3}));
    let whole = predictor.post(CHAT, &request).await["choices"].take();
    let chunks = events(predictor.send(CHAT, &with(request, json!({"stream": true}))).await).await;
    let streamed = Value::from_iter(chunks.iter().map(|chunk| chunk["choices"][0].clone()));
    assert_eq!(each(&streamed, "index"), [0, 1]);
    assert_eq!(each(&streamed, "delta"), each(&whole, "message"));
    assert_eq!(each(&streamed, "logprobs"), each(&whole, "logprobs"));
    let first = &whole[0]["logprobs"]["content"][0];
    let top = each(&first["top_logprobs"], "logprob");
    assert!(top.len() == 3 && top[0].as_f64() >= first["logprob"].as_f64(), "{first}");
}

#[tokio::test]
async fn each_of_several_prompts_is_answered_as_it_is_alone_and_none_starts_a_document() {
    let (predictor, ..) = serve("tiny-llama", &[]).await;
    let ask = async |prompt| {
        predictor.complete(&json!({"prompt": prompt, "n": 2, "seed": 1})).await["choices"].take()
    };
    let (both, second) = (ask(json!(["The", "A clock"])).await, ask(json!("A clock")).await);
    assert_eq!(each(&both, "index"), [0, 1, 2, 3]);
    assert_eq!(each(&both, "text")[2..], each(&second, "text"));
    assert_eq!(ask(Value::Null).await, ask(json!("")).await);
}
