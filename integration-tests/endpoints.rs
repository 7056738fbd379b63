//! Contenders behind an OpenAI-compatible API.

use std::{fs, process::Stdio};

use axum::http::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    gateway::{Api, deploy, hello, read_until},
    harness::{
        Cli, Conduct, MockEndpoint, Platform, Scratch, assert_in_order, eventually, files_with,
        fixture,
    },
};

async fn set_key(cli: &Cli, id: &str, typed: &[u8]) -> bool {
    let scratch = Scratch::new();
    fs::write(scratch.path("key"), typed).unwrap();
    let mut command = cli.command(&["endpoint", "set-key", id]);
    command.stdin(fs::File::open(scratch.path("key")).unwrap()).stdout(Stdio::null());
    command.output().await.unwrap().status.success()
}

fn asking(id: &str) -> Value {
    json!({"model": id, "messages": [{"role": "user", "content": "Hello"}]})
}

#[tokio::test]
async fn an_endpoint_gets_messages_and_what_its_spec_sets_and_its_tokens_are_counted() {
    let (platform, server) = (Platform::start(&[]).await, MockEndpoint::start().await);
    let mut spec = server.spec("prod");
    spec["generation_params"] = json!({"temperature": 1.0});
    let record = platform.settle(&spec).await;
    assert_eq!(
        json!([record["submission_id"], record["status"], record["model_eval_status"]]),
        json!(["prod_v1", "deployed", "success"])
    );
    assert!(record["stress_check"]["mean"].is_number() && record["safety_score"].is_number());
    for request in server.take_requests() {
        let mut fields = Vec::from_iter(request.as_object().unwrap().keys());
        fields.sort();
        assert_eq!(fields, ["messages", "model", "temperature"]);
    }

    let reply = platform.json(&["chat", "prod_v1", "-m", "Hi", "--memory", "A cook."]).await;
    assert!(reply["model_output"].as_str().unwrap().starts_with("I am prod"));
    let turns =
        json!([{"role": "system", "content": "A cook."}, {"role": "user", "content": "Hi"}]);
    assert_eq!(server.take_requests()[0]["messages"], turns);

    let (api, mut request) = (Api::admin(&platform), asking("prod_v1"));
    request["max_tokens"] = json!(5);
    let answer = api.post("/v1/chat/completions", request.clone()).await.ok();
    assert_eq!(answer["usage"]["total_tokens"], 10);
    let sent = &server.take_requests()[0];
    assert_eq!(json!([sent["model"], sent["max_tokens"]]), json!(["prod", 5]));
    request["stream"] = json!(true);
    let streamed = api.request(reqwest::Method::POST, "/v1/chat/completions").json(&request);
    assert!(read_until(&mut streamed.send().await.unwrap(), "[DONE]").await.contains("I am prod"));
    let plain = json!({"model": "prod_v1", "prompt": "Once"});
    api.post("/v1/completions", plain).await.refused(400, "no plain prompt");

    let (usage, count) =
        (platform.json(&["status", "prod_v1"]).await["usage"].take(), server.answered());
    assert_eq!(
        json!([usage["requests"], usage["prompt_tokens"], usage["completion_tokens"]]),
        json!([count, 7 * count, 3 * count])
    );
    assert_eq!(platform.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_reward_model_ranks_an_endpoints_replies_of_which_only_so_many_are_asked_for_at_once() {
    let platform = Platform::start(&[("TILTYARD_ENDPOINT_CONCURRENCY", "2")]).await;
    let server = MockEndpoint::start().await;
    let mut spec = server.spec("prod");
    spec["reward_repo"] = json!(fixture("tiny-reward"));
    spec["generation_params"] = json!({"best_of": 5});
    server.set(Conduct::Stalls);
    let release = async {
        eventually("a request", async || (server.open() == 1).then_some(())).await;
        server.set(Conduct::Answers);
    };
    let (record, ()) = tokio::join!(platform.settle(&spec), release);
    assert_eq!(record["status"], "deployed", "{record}");

    server.set(Conduct::Stalls);
    let chat = async || platform.json(&["chat", "prod_v1", "-m", "Hi"]).await;
    let release = async {
        eventually("the limit", async || (server.open() == 2).then_some(())).await;
        server.set(Conduct::Answers);
    };
    let (reply, ..) = tokio::join!(chat(), chat(), chat(), release);
    assert_eq!(server.most_open(), 2);
    let candidates = reply["candidates"].as_array().unwrap();
    let scores = Vec::from_iter(candidates.iter().map(|it| it["score"].as_f64().unwrap()));
    assert!(scores.len() == 5 && scores.is_sorted_by(|a, b| a >= b) && scores[0] > scores[4]);
    assert_eq!(reply["model_output"], candidates[0]["text"]);

    platform.json(&["teardown", "prod_v1"]).await;
    platform.at_rest("prod_v1").await;
    assert_eq!(platform.leftovers(), [""; 0]);
}

#[tokio::test]
async fn an_endpoint_battles_once_it_is_admitted_and_its_outages_are_no_losses() {
    let (platform, server) = (Platform::start(&[]).await, MockEndpoint::start().await);
    deploy(&platform, "own").await;
    platform.settle(&server.spec("prod")).await;
    let battle = ["arena", "battle", "Hi"];
    server.take_requests();
    assert!(platform.error(&battle).await.contains("needs two models"));
    assert_eq!(server.take_requests(), [(); 0].map(Value::from));
    let (ada, ..) = platform.developer("ada").await;
    ada.error(&["endpoint", "admit", "prod_v1"]).await;

    platform.json(&["endpoint", "admit", "prod_v1"]).await;
    let started = platform.json(&battle).await;
    platform.json(&["arena", "vote", started["battle_id"].as_str().unwrap(), "a"]).await;
    for status in [StatusCode::TOO_MANY_REQUESTS, StatusCode::BAD_GATEWAY] {
        server.set(Conduct::Fails(status));
        let error = platform.error(&battle).await;
        assert!(!error.contains("prod") && !error.contains(MockEndpoint::KEY), "{error}");
    }
    let record = platform.json(&["status", "prod_v1"]).await;
    assert_eq!(json!([record["status"], record["num_battles"]]), json!(["deployed", 1]));

    server.set(Conduct::Answers);
    platform.json(&["endpoint", "withdraw", "prod_v1"]).await;
    assert!(platform.error(&battle).await.contains("needs two models"));
}

#[tokio::test]
async fn a_developer_submits_only_listed_urls_and_what_a_server_sends_back_is_held_in_bounds() {
    let (listed, other) = (MockEndpoint::start().await, MockEndpoint::start().await);
    let platform = Platform::start(&[("TILTYARD_ENDPOINT_URLS", &listed.url)]).await;
    let ada = Api::developer(&platform, "ada").await;
    let mut below = listed.spec("prod");
    below["endpoint"]["url"] = json!(format!("{}/../admin", listed.url));
    for spec in [other.spec("prod"), below] {
        for path in ["/models/submit", "/models/submit?dry_run=true"] {
            ada.post(path, spec.clone()).await.refused(400, "TILTYARD_ENDPOINT_URLS");
        }
    }
    assert_eq!(other.answered(), 0);

    listed.set(Conduct::Redirects);
    ada.post("/models/submit", listed.spec("prod")).await.ok();
    let failure = platform.at_rest("prod_v1").await["failure"].to_string();
    assert_in_order(&failure, &["endpoint_refused", "redirects are not followed"]);
    listed.set(Conduct::Answers);
    platform.json(&["redeploy", "prod_v1"]).await;
    assert_eq!(platform.at_rest("prod_v1").await["status"], "deployed");

    let chat = async |conduct| {
        listed.set(conduct);
        ada.post("/models/prod_v1/chat", hello()).await
    };
    let reply = chat(Conduct::Rambles(100_000)).await.ok();
    assert_eq!(
        (reply["model_output"].as_str().unwrap().len(), &reply["hit_limit"]),
        (32 << 10, &json!(true))
    );
    chat(Conduct::Rambles(5 << 20)).await.refused(503, "not a chat completion");
    assert!(!chat(Conduct::Tells).await.ok().to_string().contains(MockEndpoint::KEY));
}

#[tokio::test]
async fn a_key_is_in_no_file_and_a_new_one_keeps_the_id_and_the_rating() {
    let mut platform = Platform::start(&[("TILTYARD_LOG", "trace")]).await;
    let (server, id) = (MockEndpoint::start().await, "prod_v1");
    deploy(&platform, "own").await;
    let mut said = platform.settle(&server.spec("prod")).await.to_string();
    platform.json(&["endpoint", "admit", id]).await;
    let battle = platform.json(&["arena", "battle", "Hi"]).await;
    platform.json(&["arena", "vote", battle["battle_id"].as_str().unwrap(), "a"]).await;
    let chat = ["chat", id, "-m", "Hi"];
    server.set(Conduct::Fails(StatusCode::BAD_REQUEST));
    said += &platform.error(&chat).await;
    server.set(Conduct::Answers);
    said += &platform.text(&["history", id, "--json"]).await;
    assert!(!said.contains(MockEndpoint::KEY));

    platform.stop(Signal::TERM).await;
    platform.start_again(&[]).await;
    platform.json(&chat).await;
    assert_eq!(files_with(&platform.scratch.path(""), MockEndpoint::KEY), [""; 0]);
    let before = platform.json(&["status", id]).await;
    platform.rebuild_from_a_backup().await;
    assert!(platform.error(&chat).await.contains("tiltyard endpoint set-key"));

    server.change_key("sk-second");
    let (bob, ..) = platform.developer("bob").await;
    assert!(!set_key(&bob, id, b"sk-second").await && !set_key(&platform, id, b"\n").await);
    assert!(set_key(&platform, id, b"\xef\xbb\xbfsk-second\r\n").await);
    let after = platform.json(&["status", id]).await;
    assert!(before["celo_rating"].is_number() && before["usage"]["requests"].is_number());
    assert_eq!(
        [&after["celo_rating"], &after["usage"]],
        [&before["celo_rating"], &before["usage"]]
    );
    platform.json(&chat).await;

    assert_eq!(platform.secrets_stored().await, 1);
    platform.json(&["teardown", id]).await;
    eventually("the key to be erased", async || {
        (platform.secrets_stored().await == 0).then_some(())
    })
    .await;
    assert!(!set_key(&platform, id, b"sk-second").await);
}
