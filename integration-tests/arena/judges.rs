//! What `--judge` can name, and what each judge is called. The models here are noise;
//! `interop::judges` has real ones.

use std::{
    fs,
    process::Stdio,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    task::JoinSet,
};

use super::deploy;
use crate::harness::{
    MockHub, Platform, Weights, assert_in_order, edit, files_with, fixture, patiently,
};

const KEY: &str = "sk-only-the-mock-judge-knows";

/// The name and the number of verdicts of the board with which a run ends.
async fn run(platform: &Platform, judge: &str, battles: &str) -> (String, u64) {
    let summary = platform.json(&["arena", "run", "--judge", judge, "--battles", battles]).await;
    let board = &summary["leaderboard"];
    (board["judge"].as_str().unwrap().to_owned(), board["votes"].as_u64().unwrap())
}

async fn refusal(platform: &Platform, judge: &str) -> String {
    platform.error(&["arena", "run", "--judge", judge]).await
}

fn write_chats(platform: &Platform, rows: &[Value]) -> String {
    let line = |row: &Value| {
        let mut row = row.clone();
        row["chat_history"] = json!([{"sender": "user", "message": "Your trade?"}]);
        format!("{row}\n")
    };
    let file = platform.scratch.path("chats.jsonl");
    fs::write(&file, String::from_iter(rows.iter().map(line))).unwrap();
    file
}

#[tokio::test]
async fn the_persona_judge_plays_the_scorers_chats_or_any_that_have_truths() {
    let platform = Platform::start(&[]).await;
    deploy(&platform, ["top_k=20", "top_k=30"]).await;
    assert_eq!(run(&platform, "persona", "2").await, ("persona".to_owned(), 2));
    assert!(files_with(&platform.data("nats"), "Brine").iter().any(|it| it.contains("BATTLES")));
    let is_played = || {
        files_with(&platform.data("nats"), "last trip to Earth")
            .iter()
            .any(|it| it.contains("BATTLES"))
    };
    assert!(!is_played());
    assert_eq!(run(&platform, "persona", "3").await, ("persona".to_owned(), 5));
    assert!(is_played(), "a second run goes on with the next chats");

    let smith = json!({"memory": "A smith.", "truth": "I am a smith."});
    let file = write_chats(&platform, &[smith.clone(), json!({})]);
    let own = ["arena", "run", "--judge", "persona", "--battles", "1", "--conversations", &file];
    assert_in_order(&platform.error(&own).await, &["chat 2 of", "has no truth", "another judge"]);
    write_chats(&platform, &[smith]);
    assert_eq!(platform.json(&own).await["leaderboard"]["judges"], json!({"persona": 6}));
}

#[tokio::test]
async fn a_reward_model_has_one_board_however_it_is_reached_and_a_new_one_once_trained_again() {
    let hub = MockHub::start(&[("reward", &fixture("tiny-reward"))], Weights::Stalled).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let folder = platform.scratch.copy_of("one-label-reward", "my judge");
    let [ranker, plain] = deploy(&platform, [&format!("reward_repo={folder}"), "top_k=20"]).await;

    let name = format!("reward model {folder}");
    assert_eq!(run(&platform, &ranker, "1").await, (name.clone(), 1));
    assert_eq!(run(&platform, &format!("{folder}/"), "2").await, (name.clone(), 3));
    let nudge_a_weight = |bytes: &mut Vec<u8>| *bytes.iter_mut().nth_back(1).unwrap() ^= 0x40;
    edit(format!("{folder}/model.safetensors"), nudge_a_weight);
    let (retrained, verdicts) = run(&platform, &folder, "1").await;
    assert!(retrained.starts_with(&format!("{name}@")) && verdicts == 1, "{retrained}");

    let mut waiting =
        platform.command(&["arena", "run", "--judge", "acme/reward", "--battles", "1"]);
    let waiting = waiting.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut waiting = waiting.spawn().unwrap();
    let mut said = BufReader::new(waiting.stderr.take().unwrap()).lines();
    let awaited = patiently("what is awaited", said.next_line()).await.unwrap().unwrap();
    assert!(awaited.contains("acme/reward") && !awaited.contains("The judge is"), "{awaited}");
    hub.set(Weights::Served);
    assert!(patiently("the run", waiting.wait()).await.unwrap().success());
    let by_address = run(&platform, "https://huggingface.co/acme/reward", "1").await;
    assert_eq!(by_address, ("reward model acme/reward".to_owned(), 2));

    for (judge, cause) in [
        (&*plain, "it has no reward model"),
        ("personas", "there is no judge \"personas\""),
        ("acme/absent", "the judge acme/absent cannot be used"),
        (&fixture("tiny-llama"), "LlamaForCausalLM"),
        (&platform.scratch.path("absent"), "there is no folder"),
    ] {
        assert_in_order(&refusal(&platform, judge).await, &[cause, "`persona`"]);
    }
    let board = platform.json(&["leaderboard", "--judged"]).await;
    assert_eq!(board["judges"], json!({name: 3, retrained: 1, "reward model acme/reward": 2}));
}

/// A mock of an endpoint with every quirk: it refuses a temperature, thinks at length, filters the
/// character Rude, and repeats a wrong key.
struct Quirky {
    url: String,
    /// The status of each of its answers about a battle.
    statuses: Arc<Mutex<Vec<u16>>>,
    _server: JoinSet<()>,
}

impl Quirky {
    fn respond(headers: &HeaderMap, request: &Value) -> (u16, Value) {
        let key = headers.get("authorization").map_or("none", |key| key.to_str().unwrap());
        let said = |content, ending| json!({"choices": [{"message": {"content": content}, "finish_reason": ending}]});
        if key != format!("Bearer {KEY}") {
            (401, json!({"error": {"message": format!("{key} is wrong")}}))
        } else if !request["temperature"].is_null() {
            (400, json!({"error": {"message": "`temperature` is deprecated"}}))
        } else if request["messages"].to_string().contains("Rude") {
            (400, json!({"error": {"message": "Not that", "code": "content_filter"}}))
        } else if request["max_tokens"].as_u64() < Some(1000) {
            (200, said("", "length"))
        } else {
            (200, said("<think>VERDICT: A</think>VERDICT: TIE", "stop"))
        }
    }

    async fn start() -> Self {
        let statuses = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&statuses);
        let answer = async move |headers: HeaderMap, Json(request): Json<Value>| {
            let (status, body) = Self::respond(&headers, &request);
            if request["messages"].to_string().contains("VERDICT") {
                seen.lock().unwrap().push(status);
            }
            (StatusCode::from_u16(status).unwrap(), Json(body))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, mut server) =
            (format!("http://{}/v1", listener.local_addr().unwrap()), JoinSet::new());
        let routes = Router::new().route("/v1/chat/completions", post(answer));
        server.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, statuses, _server: server }
    }

    fn spec(&self, platform: &Platform, key: &str) -> String {
        let file = platform.scratch.path("judge.yaml");
        let text = format!("endpoint:\n  url: {}\n  model: critic\n  api_key: {key}\n", self.url);
        fs::write(&file, text).unwrap();
        file
    }
}

#[tokio::test]
async fn an_endpoint_in_a_spec_file_judges_whatever_its_quirks_and_its_key_is_kept_nowhere() {
    let (own, other) = (Quirky::start().await, Quirky::start().await);
    let mut platform = Platform::start(&[
        ("TILTYARD_JUDGE_URL", &own.url),
        ("TILTYARD_JUDGE_MODEL", "critic"),
        ("TILTYARD_JUDGE_KEY", KEY),
        ("TILTYARD_LOG", "debug"),
    ])
    .await;
    deploy(&platform, ["top_k=20", "top_k=30"]).await;
    platform.json(&["arena", "run", "--battles", "1"]).await;
    let same = run(&platform, &own.spec(&platform, KEY), "1").await;
    assert_eq!(same, ("critic".to_owned(), 2));

    let (namesake, verdicts) = run(&platform, &other.spec(&platform, KEY), "1").await;
    assert!(namesake.starts_with("critic@") && verdicts == 1, "{namesake}");
    other.statuses.lock().unwrap().clear();
    let chats =
        write_chats(&platform, &[json!({"bot_name": "Civil"}), json!({"bot_name": "Rude"})]);
    let spec = other.spec(&platform, KEY);
    let summary = ["arena", "run", "--judge", &spec, "--conversations", &chats, "--battles", "2"];
    let summary = platform.json(&summary).await;
    assert_eq!(json!([summary["counted"], summary["unreadable"]]), json!([1, 1]));
    assert_eq!(*other.statuses.lock().unwrap(), [400, 400, 200, 200], "it asks each order once");

    // The platform's own key is never lent to it.
    assert!(refusal(&platform, &other.spec(&platform, "")).await.contains("401: none is wrong"));
    let wrong = format!("{KEY}-not");
    let error = refusal(&platform, &other.spec(&platform, &wrong)).await;
    assert_in_order(&error, &["401: Bearer … is wrong", "api_key"]);
    assert_eq!(files_with(&platform.scratch.path(""), KEY), ["judge.yaml"]);

    platform.rebuild_from_a_backup().await;
    assert_eq!(run(&platform, &other.spec(&platform, KEY), "1").await, (namesake, 3));
}
