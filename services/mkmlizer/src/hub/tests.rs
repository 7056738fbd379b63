//! Against a mock, for what the real Hub does not do on demand: break, page, lie and gate.

use std::{
    fs,
    io::{self, Read, Seek, SeekFrom},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use axum::{
    Json, Router,
    body::Body,
    extract::{RawQuery, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use futures_util::{StreamExt, stream};
use serde_json::json;
use sha2::{Digest, Sha256};
use tiltyard_domain::failure::{Failure, Fault};
use tiltyard_host::process::blocking;
use tokio::{net::TcpListener, task::JoinSet};

use super::*;
use crate::task::Task;

const WEIGHTS: &[u8] = b"0123456789";
/// What `git hash-object` gives for `{}`.
const CONFIG_OID: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    BreaksHalfway,
    IgnoresRanges,
    Lies,
}

/// The Range and Authorization headers of each request for the weights.
type Seen = Arc<Mutex<Vec<(Option<String>, bool)>>>;

struct Mock {
    hub: Hub,
    seen: Seen,
    folder: tempfile::TempDir,
    _servers: JoinSet<()>,
}

async fn weights(State((storage, seen)): State<(Storage, Seen)>, headers: HeaderMap) -> Response {
    let range = headers.get("range").map(|range| range.to_str().unwrap().to_owned());
    seen.lock().unwrap().push((range.clone(), headers.contains_key("authorization")));
    match (storage, range) {
        (Storage::Lies, _) => "9876543210".into_response(),
        (Storage::IgnoresRanges, _) => WEIGHTS.into_response(),
        (Storage::BreaksHalfway, Some(_)) => {
            (StatusCode::PARTIAL_CONTENT, &WEIGHTS[4..]).into_response()
        }
        (Storage::BreaksHalfway, None) => {
            // Yielding lets the first part go out before the connection is cut.
            let cut = stream::once(async {
                tokio::task::yield_now().await;
                Err(io::Error::other("cut"))
            });
            Body::from_stream(stream::iter([Ok(&WEIGHTS[..4])]).chain(cut)).into_response()
        }
    }
}

async fn tree(RawQuery(cursor): RawQuery) -> Response {
    if cursor.as_deref() == Some("cursor=2") {
        let lfs = json!({"oid": hex::encode(Sha256::digest(WEIGHTS))});
        return Json(json!([{"path": "weights", "size": 10, "oid": "", "lfs": lfs}]))
            .into_response();
    }
    let link = [("link", r#"<http://127.0.0.1:1/elsewhere?cursor=2>; rel="next""#)];
    (link, Json(json!([{"path": "config.json", "size": 2, "oid": CONFIG_OID}]))).into_response()
}

async fn revision(headers: HeaderMap) -> Response {
    match headers.get("authorization") {
        Some(token) if token == "Bearer secret" => Json(json!({"sha": "c0ffee"})).into_response(),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    }
}

async fn moving(State(calls): State<Arc<AtomicU32>>) -> Response {
    Json(json!({"sha": calls.fetch_add(1, Ordering::Relaxed).to_string()})).into_response()
}

async fn serve(servers: &mut JoinSet<()>, routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    servers.spawn(async { axum::serve(listener, routes).await.unwrap() });
    url
}

impl Mock {
    async fn start(storage: Storage) -> Self {
        let (mut servers, seen) = (JoinSet::new(), Seen::default());
        let files = Router::new().route("/", get(weights)).with_state((storage, Arc::clone(&seen)));
        let files = serve(&mut servers, files).await;
        let routes = Router::new()
            .route("/api/models/a/b/revision/refs%2Fpr%2F1", get(revision))
            .route("/api/models/a/b/tree/c0ffee", get(tree))
            .route("/api/models/a/mirrored/revision/main", get(revision))
            .route("/api/models/a/mirrored/tree/main", get(tree))
            .route("/api/models/a/moving/revision/main", get(moving).with_state(Arc::default()))
            .route("/api/models/a/moving/tree/main", get(tree))
            .route(
                "/api/models/a/gated/revision/main",
                get((StatusCode::FORBIDDEN, [("x-error-code", "GatedRepo")])),
            )
            .route(
                "/api/models/a/busy/revision/main",
                get((StatusCode::TOO_MANY_REQUESTS, [("ratelimit", r#""api";r=0;t=217"#)])),
            )
            .route("/api/models/a/down/revision/main", get(StatusCode::BAD_GATEWAY))
            .route(
                "/api/models/a/refusing/revision/{status}",
                get(async |axum::extract::Path(status)| {
                    (
                        StatusCode::from_u16(status).unwrap(),
                        [("x-error-message", "In its own words")],
                    )
                }),
            )
            .route("/a/b/resolve/c0ffee/config.json", get("{}"))
            .route("/a/b/resolve/c0ffee/weights", get(Redirect::temporary(&files)));
        let hf_endpoint = serve(&mut servers, routes).await.parse().unwrap();
        let hub =
            Hub::new(HubSettings { hf_endpoint, hf_token: Some("secret\n".to_owned()) }).unwrap();
        Self { hub, seen, folder: tempfile::tempdir().unwrap(), _servers: servers }
    }

    async fn download_all(&self) -> Result<Vec<u8>, HubError> {
        let task = Task { report: Arc::new(drop), cancel: Default::default() };
        let snapshot = self.hub.snapshot("a/b", "refs/pr/1").await?;
        for file in &snapshot.files {
            self.hub
                .download(&snapshot, file, self.folder.path(), &mut task.meter(String::new(), 0))
                .await?;
        }
        Ok(fs::read(self.folder.path().join("weights")).unwrap())
    }
}

#[tokio::test]
async fn a_broken_download_resumes_and_the_token_stays_with_the_hub() {
    let mock = Mock::start(Storage::BreaksHalfway).await;
    assert_eq!(mock.download_all().await.unwrap(), WEIGHTS);
    // Finished files are not fetched again.
    mock.download_all().await.unwrap();
    assert_eq!(*mock.seen.lock().unwrap(), [(None, false), (Some("bytes=4-".to_owned()), false)]);
}

#[tokio::test]
async fn a_server_that_ignores_the_range_restarts_the_file() {
    let mock = Mock::start(Storage::IgnoresRanges).await;
    fs::write(mock.folder.path().join("weights.part"), "012").unwrap();
    assert_eq!(mock.download_all().await.unwrap(), WEIGHTS);
    assert_eq!(mock.seen.lock().unwrap()[0].0.as_deref(), Some("bytes=3-"));
}

#[tokio::test]
async fn a_mirror_that_lists_only_branches_is_believed_unless_the_branch_moves() {
    let mock = Mock::start(Storage::IgnoresRanges).await;
    let snapshot = mock.hub.snapshot("a/mirrored", "main").await.unwrap();
    assert_eq!((&*snapshot.commit, snapshot.files.len()), ("c0ffee", 2));
    let moved = mock.hub.snapshot("a/moving", "main").await;
    assert!(matches!(moved, Err(HubError::Unavailable(why)) if why.contains("moved")));
}

#[tokio::test]
async fn a_file_with_the_wrong_sum_is_thrown_away() {
    let mock = Mock::start(Storage::Lies).await;
    assert!(
        matches!(mock.download_all().await, Err(HubError::Corrupted(file)) if file == "weights")
    );
    let left: Vec<_> =
        fs::read_dir(&mock.folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["config.json"]);
}

#[tokio::test]
async fn a_submitters_token_replaces_the_operators_and_shows_in_no_failure() {
    let mock = Mock::start(Storage::Lies).await;
    let stranger = mock.hub.for_submitter(Some("hf_stranger"), true);
    assert!(
        stranger.for_submitter(Some(" secret "), false).snapshot("a/b", "refs/pr/1").await.is_ok()
    );
    for (hub, code) in [
        (stranger, "repo_not_found"),
        (mock.hub.for_submitter(None, false), "repo_not_found"),
        (mock.hub.for_submitter(Some("hf_stranger\u{200b}"), true), "invalid_token"),
    ] {
        let failure = Failure::from(hub.snapshot("a/b", "refs/pr/1").await.err().unwrap());
        assert_eq!((failure.fault, failure.code.as_str()), (Fault::Submitter, code));
        assert!(!format!("{failure:?}").contains("hf_stranger"));
    }
}

#[tokio::test]
async fn a_server_that_ignores_ranges_gives_the_start_of_a_file_and_no_other_part() {
    let mock = Mock::start(Storage::IgnoresRanges).await;
    let snapshot = mock.hub.snapshot("a/b", "refs/pr/1").await.unwrap();
    for (start, expected) in [(0, Some(*b"012")), (4, None)] {
        let mut reader =
            mock.hub.reader(&snapshot, snapshot.file("weights").unwrap(), &Default::default());
        blocking(move || {
            let mut part = [0; 3];
            reader.seek(SeekFrom::Start(start)).unwrap();
            assert_eq!(reader.read_exact(&mut part).ok().map(|()| part), expected);
            assert_eq!(
                matches!(reader.interruption, Some(Interruption::NoRanges)),
                expected.is_none()
            );
        })
        .await;
    }
}

#[tokio::test]
async fn only_the_hubs_own_trouble_is_worth_a_retry() {
    let mock = Mock::start(Storage::Lies).await;
    for (repo, fault, code) in [
        ("a/absent", Fault::Submitter, "repo_not_found"),
        ("a/gated", Fault::Submitter, "repo_gated"),
        ("a/busy", Fault::Passing, "hub_rate_limited"),
        ("a/down", Fault::Passing, "hub_unavailable"),
    ] {
        let failure = Failure::from(mock.hub.snapshot(repo, "main").await.err().unwrap());
        assert_eq!((failure.fault, failure.code.as_str()), (fault, code));
    }
}

#[tokio::test]
async fn a_refused_token_is_the_fault_of_its_holder_and_a_rate_limit_says_how_long() {
    let mock = Mock::start(Storage::Lies).await;
    let submitters = mock.hub.for_submitter(Some("hf_own"), true);
    for (hub, fault) in [(&mock.hub, Fault::Operator), (&submitters, Fault::Submitter)] {
        for (status, code) in
            [("401", "invalid_token"), ("402", "hub_allowance_spent"), ("403", "token_too_narrow")]
        {
            let failure = Failure::from(hub.snapshot("a/refusing", status).await.err().unwrap());
            assert_eq!((failure.fault, failure.code.as_str()), (fault, code));
            assert!(failure.cause.ends_with("In its own words"), "{failure}");
        }
    }
    let busy = mock.hub.snapshot("a/busy", "main").await.err().unwrap();
    assert_eq!(busy.to_string(), "the Hub takes no more requests for 217s");
}
