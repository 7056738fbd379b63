//! A stand-in for somebody's OpenAI-compatible server, which can misbehave when asked to.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Conduct {
    /// With one choice, whatever `n` is, of 7 tokens read and 3 written.
    Answers,
    /// Until this is changed again.
    Stalls,
    Fails(StatusCode),
    /// To a route of its own that would answer.
    Redirects,
    /// With a reply of so many bytes.
    Rambles(usize),
    /// With the key that it was sent.
    Tells,
}

struct Server {
    conduct: watch::Sender<Conduct>,
    key: Mutex<String>,
    requests: Mutex<Vec<Value>>,
    answered: AtomicUsize,
    open: AtomicUsize,
    most_open: AtomicUsize,
}

pub(crate) struct MockEndpoint {
    pub(crate) url: String,
    server: Arc<Server>,
    _task: JoinSet<()>,
}

impl MockEndpoint {
    pub(crate) const KEY: &str = "sk-aKeyThatOnlyTheMockEndpointKnows";

    pub(crate) async fn start() -> Self {
        let server = Arc::new(Server {
            conduct: watch::Sender::new(Conduct::Answers),
            key: Mutex::new(Self::KEY.to_owned()),
            requests: Mutex::default(),
            answered: AtomicUsize::new(0),
            open: AtomicUsize::new(0),
            most_open: AtomicUsize::new(0),
        });
        let elsewhere = Json(json!({"choices": [{"message": {"content": "Moved"}}]}));
        let routes = Router::new()
            .route("/v1/chat/completions", post(complete))
            .route("/elsewhere", post(elsewhere))
            .with_state(Arc::clone(&server));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let mut task = JoinSet::new();
        task.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, server, _task: task }
    }

    pub(crate) fn spec(&self, model: &str) -> Value {
        json!({"endpoint": {"url": self.url, "model": model, "api_key": Self::KEY}})
    }

    pub(crate) fn set(&self, conduct: Conduct) {
        self.server.conduct.send_replace(conduct);
    }

    pub(crate) fn change_key(&self, key: &str) {
        key.clone_into(&mut self.server.key.lock().unwrap());
    }

    /// Those since this was last called.
    pub(crate) fn take_requests(&self) -> Vec<Value> {
        std::mem::take(&mut self.server.requests.lock().unwrap())
    }

    pub(crate) fn answered(&self) -> usize {
        self.server.answered.load(SeqCst)
    }

    pub(crate) fn open(&self) -> usize {
        self.server.open.load(SeqCst)
    }

    pub(crate) fn most_open(&self) -> usize {
        self.server.most_open.load(SeqCst)
    }
}

async fn complete(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let key = headers.get("authorization").map_or("", |given| given.to_str().unwrap());
    if key != format!("Bearer {}", server.key.lock().unwrap()) {
        return (StatusCode::UNAUTHORIZED, format!("{key} is wrong")).into_response();
    }
    server.requests.lock().unwrap().push(request.clone());
    server.most_open.fetch_max(server.open.fetch_add(1, SeqCst) + 1, SeqCst);
    let mut conduct = server.conduct.subscribe();
    let conduct = *conduct.wait_for(|conduct| *conduct != Conduct::Stalls).await.unwrap();
    server.open.fetch_sub(1, SeqCst);
    let number = server.answered.load(SeqCst);
    let content = match conduct {
        Conduct::Fails(status) => return (status, format!("Not now, {key}")).into_response(),
        Conduct::Redirects => {
            return (StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]).into_response();
        }
        Conduct::Rambles(bytes) => "a".repeat(bytes),
        Conduct::Tells => key.to_owned(),
        Conduct::Answers | Conduct::Stalls => {
            format!("I am {}{}", request["model"].as_str().unwrap(), "!".repeat(number % 7))
        }
    };
    server.answered.fetch_add(1, SeqCst);
    let (message, usage) = (
        json!({"role": "assistant", "content": content}),
        json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}),
    );
    let choices = |part: &str| json!([{"index": 0, part: message, "finish_reason": "stop"}]);
    if request["stream"] != true {
        return Json(json!({"choices": choices("message"), "usage": usage})).into_response();
    }
    let (text, last) =
        (json!({"choices": choices("delta")}), json!({"choices": [], "usage": usage}));
    let events = format!("data: {text}\n\ndata: {last}\n\ndata: [DONE]\n\n");
    ([("content-type", "text/event-stream")], events).into_response()
}
