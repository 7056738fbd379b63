//! The predictor's routes, on a predictor that runs alone.

use std::{fs, path::Path};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tiltyard_engine::RewardModel;
use tiltyard_kernels::Cpu;

use crate::{
    accuracy::{Expected, load, log_softmax, score},
    harness::{
        Predictor, Scratch, assert_in_order, edit, eventually, fixture, http, program,
        set_in_config,
    },
};

pub(crate) async fn serve(name: &str, options: &[&str]) -> (Predictor, String, Scratch) {
    let scratch = Scratch::new();
    let artifact = scratch.quantize(&fixture(name), &[]).await;
    (Predictor::start(&artifact, options).await, artifact, scratch)
}

pub(crate) fn with(mut request: Value, more: Value) -> Value {
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

pub(crate) fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

pub(crate) async fn events(response: reqwest::Response) -> Vec<Value> {
    let text = response.text().await.unwrap();
    let data = text
        .strip_suffix("data: [DONE]\n\n")
        .unwrap()
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    data.map(|event| serde_json::from_str(event).unwrap()).collect()
}

#[tokio::test]
async fn a_chat_is_formatted_truncated_and_ranked_by_the_reward_model() {
    let scratch = Scratch::new();
    let (model, reward) = (
        scratch.quantize(&fixture("tiny-llama"), &[]).await,
        scratch.quantize(&fixture("tiny-reward"), &[]).await,
    );
    let spec = json!({
        "formatter": {"memory_template": "[{memory}]", "prompt_template": "", "truncate_by_message": true},
        "reward_formatter": {"memory_template": "", "prompt_template": "", "response_template": "{bot_name} says:"},
        "generation_params": {"best_of": 6, "max_input_tokens": 64, "max_output_tokens": 10, "stopping_words": ["e"]},
    });
    fs::write(scratch.path("spec.json"), spec.to_string()).unwrap();
    let predictor =
        Predictor::start(&model, &["--reward", &reward, "--spec", &scratch.path("spec.json")])
            .await;
    let history = [("Ada", "the clock ".repeat(200)), ("user", "Is it slow?".to_owned())];
    let history = history.map(|(sender, message)| json!({"sender": sender, "message": message}));
    let chat =
        json!({"bot_name": "Ada", "memory": "A mender.", "chat_history": history, "seed": 1});

    let reply = predictor.post("/v1/models/m:predict", &chat).await;
    assert_eq!(reply["model_input"], "[A mender.]You: Is it slow?\nAda:");
    assert_eq!(reply["model_output"], reply["candidates"][0]["text"]);
    let scores: Vec<_> = each(&reply["candidates"], "score")
        .iter()
        .map(|score| score.as_f64().unwrap() as f32)
        .collect();
    assert!(
        scores.len() == 6 && scores.is_sorted_by(|a, b| a >= b) && scores[0] > scores[5],
        "{reply}"
    );
    assert!(
        each(&reply["candidates"], "text").iter().all(|text| !text.as_str().unwrap().contains('e'))
    );

    let (reward, read) = (
        RewardModel::load(Path::new(&reward), Cpu::best()).unwrap(),
        reply["reward_input"].as_str().unwrap(),
    );
    assert_eq!(score(&reward, read, &[""]), scores[..1]);
    let context = &read[..read.find("Ada says:").unwrap() + "Ada says:".len()];
    assert!((240..=256 - 10).contains(&reward.tokenizer().encode(context).unwrap().len()));

    let batch = predictor.post("/v1/models/m:predict", &json!({"instances": vec![chat; 33]})).await;
    assert_eq!(batch["predictions"], json!(vec![reply; 33]));
}

#[tokio::test]
async fn echoed_logprobs_agree_with_transformers() {
    let (predictor, ..) = serve("tiny-mistral", &[]).await;
    let expected = Expected::of_fixtures();
    let request =
        json!({"prompt": expected.input("prompt"), "echo": true, "logprobs": 2, "max_tokens": 0});
    let choice = &predictor.complete(&request).await["choices"][0];
    assert_eq!(choice["text"], expected.input("prompt"));

    let (ours, tokens) = (
        choice["logprobs"]["token_logprobs"].as_array().unwrap(),
        expected.tokens("tiny-mistral.tokens"),
    );
    assert_eq!((ours.len(), &ours[0]), (tokens.len(), &Value::Null));
    for ((ours, &token), logits) in
        ours[1..].iter().zip(&tokens[1..]).zip(expected.rows("tiny-mistral.logits").iter())
    {
        assert!((ours.as_f64().unwrap() - log_softmax(logits)[token as usize]).abs() < 0.15);
    }
}

#[tokio::test]
async fn decoding_behind_a_shared_prompt_gives_what_one_whole_pass_gives() {
    for name in ["tiny-llama", "tiny-mistral"] {
        let (predictor, artifact, _scratch) = serve(name, &[]).await;
        // Longer than one step's prefill, and not a whole number of cache blocks.
        let mut tokens: Vec<u32> = (0..203).map(|at| 3 + at * at % 370).collect();
        let request = json!({"prompt": tokens, "n": 3, "max_tokens": 20, "temperature": 0, "ignore_eos": true, "logprobs": 0});
        let answer = predictor.complete(&request).await;
        assert_eq!(answer["usage"]["completion_tokens"], 60);

        let model = load(&artifact, Cpu::best());
        for step in 0..20 {
            let all = model.logits(&tokens);
            let logits = all.row(tokens.len() - 1);
            let (token, logit) = Cpu::best().top_k(&logits[..model.tokenizer.size()], 1)[0];
            for logprobs in each(&answer["choices"], "logprobs") {
                assert_eq!(
                    logprobs["token_logprobs"][step].as_f64().unwrap() as f32,
                    logit - Cpu::best().log_sum_exp(logits)
                );
            }
            tokens.push(token);
        }
    }
}

#[tokio::test]
async fn a_seed_fixes_the_replies_whatever_else_is_in_the_batch_or_the_cache() {
    let (predictor, artifact, _scratch) = serve("tiny-llama", &["--threads", "3"]).await;
    let request = |seed: usize| json!({"prompt": "The clock was slow. ".repeat(5 + 7 * seed), "n": 1 + seed, "max_tokens": 40, "seed": seed, "logprobs": 0});
    let together =
        join_all((0..6).map(async |seed| predictor.complete(&request(seed)).await)).await;

    let lone = Predictor::start(&artifact, &["--threads", "1", "--prefix-cache-mb", "0"]).await;
    for (seed, together) in together.iter().enumerate() {
        let (alone, again) =
            (lone.complete(&request(seed)).await, predictor.complete(&request(seed)).await);
        assert_eq!(
            (&alone["choices"], &again["choices"]),
            (&together["choices"], &together["choices"])
        );
        let cached = |answer: &Value| {
            answer["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
        };
        assert_eq!(
            (cached(&alone), cached(&again)),
            (0, again["usage"]["prompt_tokens"].as_u64().unwrap() - 1)
        );
    }
    assert_ne!(
        lone.complete(&with(request(1), json!({"seed": 9}))).await["choices"],
        together[1]["choices"]
    );
}

#[tokio::test]
async fn the_prefix_cache_forgets_the_oldest_prompt_at_its_limit() {
    // The model takes 256 bytes a token, so this holds two prompts of 2,000 tokens.
    let (predictor, ..) = serve("tiny-llama", &["--prefix-cache-mb", "1"]).await;
    let mut cached = Vec::new();
    for (token, len) in [(5, 1800), (5, 2000), (6, 2000), (7, 2000), (6, 2000), (5, 2000)] {
        let answer =
            predictor.complete(&json!({"prompt": vec![token; len], "max_tokens": 1})).await;
        cached.push(answer["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap());
    }
    assert_eq!(cached, [0, 1800, 0, 0, 1999, 0]);
}

#[tokio::test]
async fn best_of_returns_the_best_and_counts_every_candidate() {
    let (predictor, ..) = serve("tiny-llama", &[]).await;
    let request =
        json!({"prompt": "The", "max_tokens": 5, "seed": 3, "ignore_eos": true, "logprobs": 0});
    let all = predictor.complete(&with(request.clone(), json!({"n": 8}))).await;
    let best = predictor.complete(&with(request, json!({"n": 2, "best_of": 8}))).await;
    assert_eq!(best["choices"].as_array().unwrap()[..], all["choices"].as_array().unwrap()[..2]);
    assert_eq!(best["usage"]["completion_tokens"], 40);

    // With no reward model, the score is the mean log-probability.
    let logprobs = best["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap();
    let mean = logprobs.iter().map(|logprob| logprob.as_f64().unwrap()).sum::<f64>() / 5.0;
    assert!((best["choices"][0]["score"].as_f64().unwrap() - mean).abs() < 1e-5);
    assert!(
        each(&all["choices"], "score")
            .iter()
            .map(|score| score.as_f64())
            .is_sorted_by(|a, b| a >= b)
    );
}

#[tokio::test]
async fn a_reply_ends_at_a_stop_or_an_end_token_and_streams_the_same() {
    let (predictor, _, scratch) = serve("tiny-llama", &[]).await;
    let request = json!({"prompt": "The", "max_tokens": 60, "seed": 4, "ignore_eos": true});
    let whole: Vec<char> = predictor.complete(&request).await["choices"][0]["text"]
        .as_str()
        .unwrap()
        .chars()
        .collect();
    let at = (30..).find(|&at| whole[at..at + 6].iter().all(char::is_ascii)).unwrap();
    let request = with(request, json!({"stop": String::from_iter(&whole[at..at + 6])}));
    let choice = &predictor.complete(&request).await["choices"][0];
    assert_eq!(
        (&choice["text"], &choice["finish_reason"]),
        (&json!(String::from_iter(&whole[..at])), &json!("stop"))
    );

    let chunks =
        events(predictor.send("/v1/completions", &with(request, json!({"stream": true}))).await)
            .await;
    let streamed: String =
        chunks.iter().map(|chunk| chunk["choices"][0]["text"].as_str().unwrap()).collect();
    assert!(chunks.len() > 5 && streamed == choice["text"], "{chunks:?}");

    let model = scratch.copy_of("tiny-llama", "always-ends");
    set_in_config(&model, "eos_token_id", json!(Vec::from_iter(0..384)));
    let predictor = Predictor::start(&scratch.quantize(&model, &[]).await, &[]).await;
    for (ignore_eos, tokens, reason) in [(false, 1, "stop"), (true, 16, "length")] {
        let answer = predictor.complete(&json!({"prompt": "The", "ignore_eos": ignore_eos})).await;
        assert_eq!(
            (&answer["usage"]["completion_tokens"], &answer["choices"][0]["finish_reason"]),
            (&json!(tokens), &json!(reason))
        );
    }
}

#[tokio::test]
async fn openai_chats_are_the_same_chats_streamed_or_not() {
    let (predictor, ..) = serve("tiny-mistral", &[]).await;
    let chat = json!({"memory": "Kind.", "chat_history": [{"sender": "user", "message": "Hi"}], "seed": 2});
    let messages = json!([{"role": "system", "content": "Kind."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]);
    let request = json!({"model": "m", "messages": messages, "seed": 2});
    let answer = predictor.post("/v1/chat/completions", &request).await;
    assert_eq!(
        answer["choices"][0]["message"]["content"],
        predictor.post("/v1/models/m:predict", &chat).await["model_output"]
    );

    for best_of in [1, 4] {
        let request = with(request.clone(), json!({"best_of": best_of}));
        let whole = predictor.post("/v1/chat/completions", &request).await;
        let streamed =
            with(request, json!({"stream": true, "stream_options": {"include_usage": true}}));
        let chunks = events(predictor.send("/v1/chat/completions", &streamed).await).await;
        let text: String = chunks
            .iter()
            .filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str())
            .collect();
        assert_eq!(text, whole["choices"][0]["message"]["content"]);
        assert_eq!(
            chunks.last().unwrap()["usage"]["completion_tokens"],
            whole["usage"]["completion_tokens"]
        );
    }
}

#[tokio::test]
async fn overload_is_refused_at_once_and_a_client_that_leaves_frees_its_place() {
    let (predictor, ..) = serve("tiny-llama", &["--queue", "1"]).await;
    let long = json!({"prompt": [5], "max_tokens": 8000, "ignore_eos": true, "stream": true});
    let mut stream = predictor.send("/v1/completions", &long).await;
    stream.chunk().await.unwrap();
    let probe = json!({"prompt": [5, 5], "max_tokens": 1});
    let refused = predictor.send("/v1/completions", &probe).await;
    assert_eq!(
        (refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()),
        (429, "1")
    );

    drop(stream);
    let answer = eventually("a free place", async || {
        predictor.send("/v1/completions", &probe).await.error_for_status().ok()
    })
    .await;
    // Had the long request run to its end, its prompt would be in the prefix cache.
    assert_eq!(
        answer.json::<Value>().await.unwrap()["usage"]["prompt_tokens_details"]["cached_tokens"],
        0
    );
}

#[tokio::test]
async fn a_faulty_request_is_told_what_is_wrong() {
    let (predictor, ..) = serve("odd-llama", &["--cache-tokens", "300"]).await;
    for (path, request, status, message) in [
        ("completions", json!({}), 400, "missing field `prompt`"),
        ("completions", json!({"prompt": [[[1]]]}), 400, "a list of such prompts"),
        (
            "completions",
            json!({"prompt": vec![5; 200], "echo": true, "logprobs": 20, "n": 64, "max_tokens": 0}),
            400,
            "more than 200000 numbers",
        ),
        (
            "chat/completions",
            json!({"messages": [{"role": "user", "content": "a ".repeat(500)}]}),
            400,
            "maximum context length is 128 tokens",
        ),
        ("completions", json!({"prompt": [384]}), 400, "only 384 tokens"),
        ("completions", json!({"prompt": vec![5; 256]}), 400, "context length is 256"),
        ("completions", json!({"prompt": vec![5; 250], "n": 100}), 400, "KV cache of 300"),
        ("completions", json!({"prompt": "a", "n": 3, "best_of": 2}), 400, "best_of at least n"),
        ("completions", json!({"prompt": "a", "top_p": 2}), 400, "top_p: 2 is out of range"),
        ("completions", json!({"prompt": "a", "logit_bias": {"384": 5}}), 400, "only 384 tokens"),
        ("completions", json!({"prompt": "a".repeat(2 << 20)}), 413, "larger than"),
        (
            "chat/completions",
            json!({"messages": [{"role": "narrator", "content": ""}]}),
            400,
            "messages[0].role",
        ),
        ("models/m:predict", json!({"history": []}), 400, "unknown field `history`"),
        (
            "models/m:predict",
            json!({"bot_name": "x".repeat(5000)}),
            400,
            "templates and names alone",
        ),
        ("models/other:predict", json!({}), 404, "ask for \"m\""),
    ] {
        let response = predictor.send(&format!("/v1/{path}"), &request).await;
        assert_eq!(response.status(), status, "{message}");
        let error = response.json::<Value>().await.unwrap()["error"].take();
        assert_in_order(error.as_str().or(error["message"].as_str()).unwrap(), &[message]);
    }
    let get = async |path| {
        http()
            .get(format!("{}{path}", predictor.url))
            .send()
            .await
            .unwrap()
            .json::<Value>()
            .await
            .unwrap()
    };
    assert_eq!(get("/v1/models/m").await, json!({"name": "m", "ready": true}));
    assert_eq!(
        (get("/healthz").await, get("/v1/models").await["data"][0]["id"].take()),
        (json!({"status": "ok"}), json!("m"))
    );
}

#[tokio::test]
async fn an_idle_predictor_sleeps() {
    let (predictor, ..) = serve("tiny-llama", &[]).await;
    predictor.complete(&json!({"prompt": "The", "n": 4})).await;
    let threads = format!("/proc/{}/task", predictor.process.pid());
    // A thread that polls or spins is switched out again and again.
    let switches = || -> Vec<String> {
        let statuses = fs::read_dir(&threads)
            .unwrap()
            .flatten()
            .filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
        statuses
            .flat_map(|status| {
                status
                    .lines()
                    .filter(|line| line.contains("ctxt_switches") || line.starts_with("State"))
                    .map(str::to_owned)
                    .collect::<Vec<_>>()
            })
            .collect()
    };
    let (mut last, mut quiet_looks) = (switches(), 0);
    eventually("50 looks in a row at sleeping threads", async || {
        let now = switches();
        quiet_looks = if now == last && !now.iter().any(|line| line.contains("running")) {
            quiet_looks + 1
        } else {
            0
        };
        last = now;
        (quiet_looks == 50).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_artifact_that_differs_from_its_manifest_is_not_served() {
    let scratch = Scratch::new();
    let artifact = scratch.quantize(&fixture("tiny-llama"), &[]).await;
    edit(format!("{artifact}/flywheel_model.0.safetensors"), |bytes| {
        *bytes.last_mut().unwrap() ^= 1
    });
    for (folder, cause) in
        [(artifact, "but the manifest says"), (fixture("tiny-llama"), "manifest.json is missing")]
    {
        let output = program("tiltyard-predictor")
            .args(["--model", &folder, "--port", "0"])
            .output()
            .await
            .unwrap();
        assert!(!output.status.success());
        assert_in_order(&String::from_utf8_lossy(&output.stderr), &[cause, "quantize"]);
    }
}

#[tokio::test]
async fn given_replies_are_ranked_by_the_reward_model_or_else_by_their_likelihood() {
    const REPLY: &str = " the sea is calm";
    let chat = json!({"chat_history": [{"sender": "user", "message": "Hi"}], "seed": 1});
    let request = json!({"chat": chat, "replies": [REPLY.trim(), ""]});
    let (plain, model, scratch) = serve("tiny-llama", &[]).await;
    let prompt = plain.post("/v1/models/m:predict", &chat).await["model_input"].clone();
    let logprobs = async |reply: &str| {
        let text = format!("{}{reply}", prompt.as_str().unwrap());
        let echo = json!({"prompt": text, "max_tokens": 0, "echo": true, "logprobs": 0});
        let answer = plain.complete(&echo).await;
        let all = answer["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap();
        Vec::from_iter(all.iter().filter_map(Value::as_f64))
    };
    let own = logprobs(REPLY).await.split_off(logprobs("").await.len());
    let scores = plain.post("/v1/models/m:rank", &request).await["scores"].clone();
    let mean = own.iter().sum::<f64>() / own.len() as f64;
    assert!((scores[0].as_f64().unwrap() - mean).abs() < 1e-4, "{scores} {mean}");
    assert!(scores[1].as_f64().unwrap() < -1e30);

    let reward = scratch.quantize(&fixture("tiny-reward"), &[]).await;
    let ranking = Predictor::start(&model, &["--reward", &reward]).await;
    let expected = score(
        &RewardModel::load(Path::new(&reward), Cpu::best()).unwrap(),
        prompt.as_str().unwrap(),
        &[REPLY, ""],
    );
    assert_eq!(ranking.post("/v1/models/m:rank", &request).await["scores"], json!(expected));
    let none = ranking.send("/v1/models/m:rank", &json!({"chat": chat, "replies": []})).await;
    assert_eq!(none.status(), 400);
}
