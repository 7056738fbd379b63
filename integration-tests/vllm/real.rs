//! Against vLLM itself, on the CPU. `make vllm` installs it and runs these.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    gateway::{Api, read_until},
    harness::{
        Platform, Predictor, Scratch, assert_in_order, descendants, eventually, fixture,
        free_address, given, http, is_alive, repository, send, succeed, tool,
    },
};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Otherwise vLLM wants cores of its own, and a C++ compiler.
const MODEST: [(&str, &str); 2] =
    [("VLLM_CPU_OMP_THREADS_BIND", "nobind"), ("TORCHDYNAMO_DISABLE", "1")];

async fn platform() -> Platform {
    let vllm = given("TILTYARD_VLLM");
    let ours = [("TILTYARD_VLLM", vllm.as_str()), ("TILTYARD_LATENCY_LIMIT", "5m")];
    Platform::start(&[ours, MODEST].concat()).await
}

fn brief(mut spec: Value) -> Value {
    spec["generation_params"]["max_input_tokens"] = json!(256);
    spec["generation_params"]["max_output_tokens"] = json!(16);
    spec
}

fn on_vllm(model: &str) -> Value {
    brief(json!({"model_repo": model, "platform": "vllm", "quantization": "none"}))
}

async fn deployed(platform: &Platform, spec: &Value) -> String {
    let record = platform.settle(spec).await;
    assert_eq!(
        json!([record["status"], record["model_eval_status"]]),
        json!(["deployed", "success"]),
        "{record:#}"
    );
    record["submission_id"].as_str().unwrap().to_owned()
}

/// The server comes last.
fn vllm_processes(platform: &Platform) -> Vec<i32> {
    let all = descendants(platform.up.pid()).into_iter();
    all.filter(|(_, name)| name.starts_with("python")).map(|(pid, _)| pid).collect()
}

async fn until_ended(processes: &[i32]) {
    assert!(processes.len() > 1, "{processes:?}");
    eventually("vLLM to end", async || (!processes.iter().any(|&it| is_alive(it))).then_some(()))
        .await;
}

#[tokio::test]
#[ignore = "make vllm"]
async fn a_model_lives_its_whole_life_on_vllm_through_a_kill_of_either_side() {
    let (mut platform, mut spec) = (platform().await, on_vllm(SMOLLM2));
    spec["reward_repo"] = json!(fixture("tiny-reward"));
    spec["generation_params"]["best_of"] = json!(3);
    let id = deployed(&platform, &spec).await;
    let chat = ["chat", &id, "-m", "Name a colour.", "--seed", "1"];
    let reply = platform.json(&chat).await;
    let candidates = reply["candidates"].as_array().unwrap();
    let scores = Vec::from_iter(candidates.iter().map(|it| it["score"].as_f64().unwrap()));
    assert!(scores.len() == 3 && scores.is_sorted_by(|a, b| a >= b) && scores[0] > scores[2]);

    let question = json!([{"role": "user", "content": "What is the capital of France?"}]);
    let request =
        json!({"model": id, "messages": question, "temperature": 0, "best_of": 1, "stream": true});
    let streamed = Api::admin(&platform).request(reqwest::Method::POST, "/v1/chat/completions");
    let events = read_until(&mut streamed.json(&request).send().await.unwrap(), "[DONE]").await;
    assert!(events.contains("Paris") && events.matches("\"content\"").count() > 3, "{events}");

    let first = vllm_processes(&platform);
    send(Signal::KILL, *first.last().unwrap());
    until_ended(&first).await;
    assert!(platform.json_at_last(&chat).await["model_output"].is_string());

    let second = vllm_processes(&platform);
    platform.kill().await;
    until_ended(&second).await;
    platform.start_again(&[]).await;
    platform.json_at_last(&chat).await;

    let third = vllm_processes(&platform);
    platform.json(&["teardown", &id]).await;
    assert_eq!(platform.at_rest(&id).await["status"], "torndown");
    until_ended(&third).await;
    assert_eq!(platform.leftovers(), [""; 0]);
}

#[tokio::test]
#[ignore = "make vllm"]
async fn vllm_serves_an_export_by_itself_with_the_prompt_and_the_limit_that_were_measured() {
    let (platform, address) = (platform().await, free_address());
    let settings = json!({"temperature": 0, "max_output_tokens": 5});
    let spec = json!({"model_repo": SMOLLM2, "quantization": "none", "formatter": "chatml", "generation_params": settings});
    let (id, out) = (deployed(&platform, &spec).await, platform.scratch.path("shipped"));
    platform.json(&["export", &id, "--out", &out]).await;
    let question = json!([{"role": "user", "content": "Count from one to twenty."}]);
    let request = json!({"model": id, "messages": question});
    let ours = Api::admin(&platform).post("/v1/chat/completions", request.clone()).await.ok();

    let mut serve = Command::new(given("TILTYARD_VLLM"));
    serve.args([
        "serve",
        &out,
        "--served-model-name",
        &id,
        "--host",
        "127.0.0.1",
        "--enforce-eager",
    ]);
    serve.args(["--max-model-len", "256", "--port", &address.port().to_string()]);
    let mut vllm =
        serve.envs(MODEST).env("VLLM_CPU_KVCACHE_SPACE", "1").kill_on_drop(true).spawn().unwrap();
    let theirs: Value = eventually("vLLM to answer", async || {
        assert!(vllm.try_wait().unwrap().is_none(), "vLLM has stopped");
        let sent = http().post(format!("http://{address}/v1/chat/completions")).json(&request);
        sent.send().await.ok()?.json().await.ok()
    })
    .await;
    let processes =
        Vec::from_iter(descendants(vllm.id().unwrap() as i32).into_iter().map(|it| it.0));
    send(Signal::TERM, vllm.id().unwrap() as i32);
    vllm.wait().await.unwrap();
    until_ended(&processes).await;
    for count in ["prompt_tokens", "completion_tokens"] {
        assert_eq!(theirs["usage"][count], ours["usage"][count], "{theirs}\n{ours}");
    }
}

/// vLLM has no kernel for our int8 on a CPU.
#[tokio::test]
#[ignore = "make vllm"]
async fn a_failed_start_gives_the_root_cause_from_its_log() {
    let (platform, mut spec) = (platform().await, on_vllm(SMOLLM2));
    spec["quantization"] = json!("int8");
    let failure = platform.settle(&spec).await["failure"].to_string();
    assert_in_order(&failure, &["ValueError: Failed to find a kernel"]);
    assert_eq!(vllm_processes(&platform), [0; 0]);
}

#[tokio::test]
#[ignore = "make vllm"]
async fn an_architecture_that_our_engine_lacks_is_served() {
    let (mut platform, scratch) = (platform().await, Scratch::new());
    let (script, model) = (repository("integration-tests/vllm/olmo.py"), scratch.path("olmo"));
    succeed(tool("python").args([&script, &fixture("tiny-llama"), &model])).await;
    assert!(platform.error(&["submit", &model, "--wait"]).await.contains("OlmoForCausalLM"));
    let id = deployed(&platform, &brief(json!({"model_repo": model, "platform": "vllm"}))).await;
    assert!(platform.json(&["chat", &id, "-m", "Hi"]).await["model_output"].is_string());
    platform.stop(Signal::TERM).await;
}

/// vLLM computes in 16 bits, so it is held to a share of the log-probabilities' own deviation.
#[tokio::test]
#[ignore = "make vllm"]
async fn the_text_model_of_each_wrapped_family_is_the_same_model_on_vllm() {
    let (platform, script) = (platform().await, repository("integration-tests/vllm/recent.py"));
    let printed = succeed(tool("python").args([script, platform.scratch.path("all")])).await;
    for folder in serde_json::from_str::<Vec<String>>(&printed).unwrap() {
        let mut sides = Vec::new();
        for name in ["vllm", "mkml"] {
            let mut spec = on_vllm(&folder);
            spec["platform"] = name.into();
            let id = deployed(&platform, &spec).await;
            let prompt = Vec::from_iter(5..60);
            let request = json!({"model": id, "prompt": prompt, "max_tokens": 1, "echo": true, "logprobs": 0});
            let answer = Api::admin(&platform).post("/v1/completions", request).await.ok();
            let all = answer["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap();
            sides.push(Vec::from_iter(all[1..prompt.len()].iter().map(|it| it.as_f64().unwrap())));
            platform.json(&["teardown", &id, "--wait"]).await;
        }
        let (ours, count) = (&sides[1], sides[1].len() as f64);
        let mean = ours.iter().sum::<f64>() / count;
        let deviation = (ours.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / count).sqrt();
        let mut errors = Vec::from_iter(sides[0].iter().zip(ours).map(|(a, b)| (a - b).abs()));
        errors.sort_by(f64::total_cmp);
        let median = errors[errors.len() / 2];
        println!("{folder} is off by {median:.3}, beside a deviation of {deviation:.2}");
        assert!(median < 0.03 * deviation);
    }
}

#[tokio::test]
#[ignore = "make vllm"]
async fn a_trained_lora_its_base_an_endpoint_and_a_blend_meet_in_one_arena() {
    let (platform, scratch) = (platform().await, Scratch::new());
    let script = repository("integration-tests/vllm/pirate_lora.py");
    succeed(tool("python").args([&script, SMOLLM2, &scratch.path("run")])).await;
    let lora =
        deployed(&platform, &brief(json!({"model_repo": scratch.path("run/checkpoint-20")}))).await;
    let base = deployed(&platform, &on_vllm(SMOLLM2)).await;
    for (id, is_a_pirate) in [(&lora, true), (&base, false)] {
        let question = json!([{"role": "user", "content": "How is the weather?"}]);
        let request = json!({"model": id, "messages": question, "temperature": 0});
        let reply = Api::admin(&platform).post("/v1/chat/completions", request).await.ok();
        assert_eq!(reply["choices"][0].to_string().contains("Arr"), is_a_pirate, "{reply}");
    }

    // A predictor on its own is an OpenAI-compatible server.
    let artifact = scratch.quantize(SMOLLM2, &["--scheme", "int4"]).await;
    let server = Predictor::start(&artifact, &[]).await;
    let address = json!({"url": format!("{}/v1", server.url), "model": "m"});
    let spec = json!({"endpoint": address, "generation_params": {"max_output_tokens": 16}});
    let endpoint = deployed(&platform, &spec).await;
    platform.json(&["endpoint", "admit", &endpoint]).await;
    let blend = deployed(&platform, &json!({"blend": [lora, base]})).await;

    let board = eventually("all four to have battled", async || {
        let battle = platform.json(&["arena", "battle", "Tell me about your day."]).await;
        let winner = if battle["reply_a"].to_string().contains("Arr") { "a" } else { "b" };
        platform.json(&["arena", "vote", battle["battle_id"].as_str().unwrap(), winner]).await;
        let board = platform.json(&["leaderboard"]).await["standings"].take();
        let has_battled = |row: &Value| row["rating"]["battles"].as_u64() >= Some(3);
        board.as_array().unwrap().iter().all(has_battled).then_some(board)
    })
    .await;
    let mut rated = Vec::from_iter(
        board.as_array().unwrap().iter().map(|row| row["submission_id"].as_str().unwrap()),
    );
    rated.sort_unstable();
    let mut all = [lora, base, endpoint, blend];
    all.sort();
    assert_eq!(rated, all);
    println!("{}", platform.text(&["leaderboard"]).await);
}
