//! A stand-in for hosted models, whose names say how they answer and how they judge.
//!
//! `q1` to `q9` write replies of that quality. `critic` prefers the higher, `ruler` the longer, and
//! `mute` neither. `wordy` mostly writes more than the rest, and `small` finds some chats too long.

use std::{
    collections::BTreeSet,
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use crate::harness::{Scratch, eventually};

pub(super) const KEY: &str = "sk-knownOnlyToTheMockServer";
/// In every chat of these tests, and in none of a stress check.
pub(crate) const MARK: &str = "Pomegranate";

struct Shared {
    /// Those that were answered, and were about the tests' chats.
    paid: Mutex<Vec<Value>>,
    /// Once it has answered so many, the next ones wait.
    allowance: watch::Sender<usize>,
    waiting: Mutex<usize>,
    broken: Mutex<String>,
}

pub(crate) struct Server {
    pub(super) url: String,
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

impl Server {
    pub(crate) async fn start() -> Self {
        let (paid, waiting, broken) = Default::default();
        let shared =
            Arc::new(Shared { paid, allowance: watch::Sender::new(usize::MAX), waiting, broken });
        let routes = Router::new().route("/v1/chat/completions", post(complete));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (mut task, routes) = (JoinSet::new(), routes.with_state(Arc::clone(&shared)));
        task.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, shared, _task: task }
    }

    pub(super) fn spec(&self, model: &str) -> Value {
        json!({"endpoint": {"url": self.url, "model": model, "api_key": KEY}})
    }

    /// Each is named after its model.
    pub(crate) fn files<const N: usize>(
        &self,
        scratch: &Scratch,
        models: [&str; N],
    ) -> [String; N] {
        models.map(|model| {
            let file = scratch.path(&format!("{model}.json"));
            fs::write(&file, self.spec(model).to_string()).unwrap();
            file
        })
    }

    pub(crate) fn paid(&self) -> Vec<Value> {
        self.shared.paid.lock().unwrap().clone()
    }

    pub(super) fn paid_twice(&self) -> usize {
        let paid = self.paid();
        paid.len() - BTreeSet::from_iter(paid.iter().map(Value::to_string)).len()
    }

    /// Those that were waiting are dropped, since their askers are gone.
    pub(super) fn allow(&self, in_all: usize) {
        *self.shared.waiting.lock().unwrap() = 0;
        self.shared.allowance.send_replace(in_all);
    }

    pub(super) async fn until_waiting(&self, count: usize) {
        let is_there = async || (*self.shared.waiting.lock().unwrap() >= count).then_some(());
        eventually("requests to wait", is_there).await;
    }

    /// That model fails on the tests' chats, and no other does.
    pub(super) fn break_only(&self, model: &str) {
        model.clone_into(&mut self.shared.broken.lock().unwrap());
    }
}

async fn complete(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Result<Json<Value>, (StatusCode, String)> {
    if headers["authorization"] != format!("Bearer {KEY}") {
        return Err((StatusCode::UNAUTHORIZED, String::new()));
    }
    let model = request["model"].as_str().unwrap();
    let said = request["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap();
    if said.contains(MARK) {
        if *shared.broken.lock().unwrap() == model {
            return Err((StatusCode::BAD_GATEWAY, format!("It choked on {said}")));
        }
        if model == "small" && said.ends_with('7') {
            let error = json!({"error": {"code": "context_length_exceeded", "message": "No"}});
            return Err((StatusCode::BAD_REQUEST, error.to_string()));
        }
        let mut allowance = shared.allowance.subscribe();
        let is_allowed = {
            let mut paid = shared.paid.lock().unwrap();
            let is_allowed = paid.len() < *allowance.borrow_and_update();
            paid.extend(is_allowed.then(|| request.clone()));
            is_allowed
        };
        if !is_allowed {
            *shared.waiting.lock().unwrap() += 1;
            allowance.changed().await.ok();
            return Err((StatusCode::SERVICE_UNAVAILABLE, String::new()));
        }
    }
    let content = match serde_json::from_str::<Value>(said) {
        Ok(case) if case["A"].is_string() => verdict(model, &case),
        _ => reply(model, said),
    };
    Ok(Json(json!({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]})))
}

fn reply(model: &str, said: &str) -> String {
    let drawn = BuildHasherDefault::<DefaultHasher>::new().hash_one((model, said)) as usize % 100;
    let length = if model == "wordy" { drawn + 35 } else { drawn };
    format!("{model:<5} <script>alert(1)</script> {}", "o".repeat(length))
}

fn verdict(model: &str, case: &Value) -> String {
    let [a, b] = ["A", "B"].map(|side| case[side].as_str().unwrap());
    match model {
        "critic" => format!("One has <b>more</b> wit.\nVERDICT: {}", if a > b { "A" } else { "B" }),
        "ruler" => format!("VERDICT: {}", if a.len() > b.len() { "A" } else { "B" }),
        _ => "Both have their merits.".to_owned(),
    }
}
