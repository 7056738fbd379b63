//! The web console's files. Its pages are drawn in the browser, from the same API as any client's.

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::{MethodRouter, get},
};
use rust_embed::Embed;

use crate::Shared;

const SHELL: &str = "index.html";

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub(crate) fn routes() -> Router<Shared> {
    let pages = Router::new()
        .route("/", get(Redirect::temporary("/console/")))
        .route("/console", get(Redirect::temporary("/console/")))
        .route("/console/", file(SHELL))
        .route("/console/{*page}", file(SHELL));
    let assets = Files::iter().filter(|name| name != SHELL && !name.starts_with('.'));
    assets.fold(pages, |all, name| all.route(&format!("/assets/{name}"), file(&name)))
}

fn file(name: &str) -> MethodRouter<Shared> {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let file = Files::get(name).expect("it is embedded");
    let version = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..8]));
    get(async move |headers: HeaderMap| -> Response {
        let caching = [(header::ETAG, version.as_str()), (header::CACHE_CONTROL, "no-cache")];
        if headers.get(header::IF_NONE_MATCH).is_some_and(|tag| tag == version.as_str()) {
            return (StatusCode::NOT_MODIFIED, caching).into_response();
        }
        (caching, [(header::CONTENT_TYPE, kind)], file.data).into_response()
    })
}
