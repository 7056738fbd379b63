//! A stand-in for the Hub that serves folders, and can fail or stall when asked to.

use std::{
    collections::HashMap,
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::{HeaderMap, Method, StatusCode},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use super::{eventually, files_under};

/// How downloads of weight files are met. Reads of their headers are always served.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weights {
    Served,
    /// Until this is changed again.
    Stalled,
    Unavailable,
    /// As the Hub refuses one who has asked too often, for one more second.
    RateLimited,
}

struct Repositories {
    folders: HashMap<String, String>,
    weights: watch::Sender<Weights>,
    /// The commit at which each request for weights asked for them.
    asked: Mutex<Vec<String>>,
    /// The main branch moves on each time that someone looks at it, unless it is held.
    main: Mutex<u32>,
    is_main_held: AtomicBool,
    /// How many requests there have been for files or their parts.
    reads: AtomicUsize,
}

type Shared = State<Arc<Repositories>>;

pub(crate) struct MockHub {
    pub(crate) url: String,
    repositories: Arc<Repositories>,
    _server: JoinSet<()>,
}

impl MockHub {
    /// Opens the repositories whose names start with `private`, and the files of those with `gated`.
    pub(crate) const TOKEN: &str = "hf_aTokenThatOnlyTheMockHubKnows12345";

    /// Serves each folder as `acme/<name>`.
    pub(crate) async fn start(folders: &[(&str, &str)], weights: Weights) -> Self {
        let folders =
            folders.iter().map(|&(name, folder)| (name.to_owned(), folder.to_owned())).collect();
        let weights = watch::Sender::new(weights);
        let repositories = Arc::new(Repositories {
            folders,
            weights,
            asked: Mutex::default(),
            main: Mutex::default(),
            is_main_held: AtomicBool::new(false),
            reads: AtomicUsize::new(0),
        });
        let routes = Router::new()
            .route("/api/models/acme/{name}/revision/{revision}", get(revision))
            .route("/api/models/acme/{name}/tree/{commit}", get(tree))
            .route("/acme/{name}/resolve/{commit}/{file}", get(file))
            .layer(middleware::from_fn(guard_private))
            .with_state(Arc::clone(&repositories));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut server = JoinSet::new();
        server.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, repositories, _server: server }
    }

    pub(crate) fn set(&self, weights: Weights) {
        self.repositories.weights.send_replace(weights);
    }

    pub(crate) fn hold_main(&self) {
        self.repositories.is_main_held.store(true, Ordering::SeqCst);
    }

    pub(crate) fn requests_for_files(&self) -> usize {
        self.repositories.reads.load(Ordering::SeqCst)
    }

    pub(crate) fn requests_for_weights(&self) -> Vec<String> {
        self.repositories.asked.lock().unwrap().clone()
    }

    pub(crate) async fn until_asked_for_weights(&self, times: usize) {
        eventually("a request for weights", async || {
            (self.requests_for_weights().len() >= times).then_some(())
        })
        .await;
    }
}

async fn guard_private(request: Request, next: Next) -> Response {
    let has_token = request
        .headers()
        .get("authorization")
        .is_some_and(|given| *given == format!("Bearer {}", MockHub::TOKEN));
    let path = request.uri().path();
    if path.starts_with("/acme/gated") && !has_token {
        return (StatusCode::UNAUTHORIZED, [("x-error-code", "GatedRepo")]).into_response();
    }
    if path.contains("/private") && !has_token {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    next.run(request).await
}

async fn revision(
    State(hub): Shared,
    Path((name, revision)): Path<(String, String)>,
) -> Result<Json<Value>, StatusCode> {
    hub.folders.get(&name).ok_or(StatusCode::UNAUTHORIZED)?;
    let mut main = hub.main.lock().unwrap();
    *main += u32::from(revision == "main" && !hub.is_main_held.load(Ordering::SeqCst));
    Ok(Json(json!({"sha": if revision == "main" { format!("c{main}") } else { revision }})))
}

async fn tree(State(hub): Shared, Path((name, _)): Path<(String, String)>) -> Json<Vec<Value>> {
    let folder = &hub.folders[&name];
    let describe = |file| {
        let bytes = fs::read(format!("{folder}/{file}")).unwrap();
        json!({"path": file, "size": bytes.len(), "oid": "", "lfs": {"oid": hex::encode(Sha256::digest(&bytes))}})
    };
    Json(files_under(folder).into_iter().map(describe).collect())
}

async fn file(
    State(hub): Shared,
    Path((name, commit, file)): Path<(String, String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    hub.reads.fetch_add(usize::from(method == Method::GET), Ordering::SeqCst);
    let range = headers
        .get("range")
        .and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.split_once('-'));
    // A download that resumes leaves the end open, and a read of a header does not.
    let is_header_read = range.is_some_and(|(_, last)| !last.is_empty());
    if !is_header_read
        && [".safetensors", ".bin", ".gguf"].iter().any(|ending| file.ends_with(ending))
    {
        hub.asked.lock().unwrap().push(commit);
        let mut weights = hub.weights.subscribe();
        match *weights.wait_for(|weights| *weights != Weights::Stalled).await.unwrap() {
            Weights::Unavailable => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Weights::RateLimited => {
                let limit = [("ratelimit", r#""resolvers";r=0;t=1"#)];
                return (StatusCode::TOO_MANY_REQUESTS, limit).into_response();
            }
            Weights::Served | Weights::Stalled => {}
        }
    }
    let bytes = fs::read(format!("{}/{file}", hub.folders[&name])).unwrap();
    let Some((first, last)) = range else { return bytes.into_response() };
    let (first, last): (usize, usize) =
        (first.parse().unwrap(), last.parse().unwrap_or(bytes.len() - 1));
    let part = [("content-range", format!("bytes {first}-{last}/{}", bytes.len()))];
    (StatusCode::PARTIAL_CONTENT, part, bytes[first..=last].to_vec()).into_response()
}
