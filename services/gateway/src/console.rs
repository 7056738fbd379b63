//! The web console's files. Its pages are drawn in the browser, from the same API as any client's.

use std::sync::LazyLock;

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::{MethodRouter, get},
};
use sha2::{Digest, Sha256};

use crate::Shared;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const SHELL: &str = include_str!("../console/index.html");
const FILES: &[(&str, &str)] = embed![
    "api.js",
    "characters.js",
    "charts.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "main.js",
    "pages/battle.js",
    "pages/chat.js",
    "pages/leaderboard.js",
    "pages/sign-in.js",
    "pages/submission.js",
    "pages/submissions.js",
    "pages/submit.js",
    "panels/conversation.js",
    "panels/formatter.js",
    "panels/head-to-head.js",
    "panels/log.js",
    "panels/preview.js",
    "panels/record.js",
    "panels/scores.js",
    "panels/timeline.js",
    "parts.js",
    "session.js",
    "styles/base.css",
    "styles/pages.css",
    "styles/parts.css",
];

/// One tag for all, since they change together.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash = FILES
        .iter()
        .fold(Sha256::new_with_prefix(SHELL), |hash, (_, text)| hash.chain_update(text));
    format!("\"{}\"", hex::encode(&hash.finalize()[..8]))
});

pub(crate) fn routes() -> Router<Shared> {
    let pages = Router::new()
        .route("/", get(Redirect::temporary("/console/")))
        .route("/console", get(Redirect::temporary("/console/")))
        .route("/console/", file("index.html", SHELL))
        .route("/console/{*page}", file("index.html", SHELL));
    FILES
        .iter()
        .fold(pages, |all, &(name, text)| all.route(&format!("/assets/{name}"), file(name, text)))
}

fn file(name: &str, text: &'static str) -> MethodRouter<Shared> {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    get(async move |headers: HeaderMap| -> Response {
        let caching = [(header::ETAG, VERSION.as_str()), (header::CACHE_CONTROL, "no-cache")];
        if headers.get(header::IF_NONE_MATCH).is_some_and(|tag| tag == VERSION.as_str()) {
            return (StatusCode::NOT_MODIFIED, caching).into_response();
        }
        (caching, [(header::CONTENT_TYPE, kind)], text).into_response()
    })
}
