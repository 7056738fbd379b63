//! The one HTTP client for predictors and for every other OpenAI-compatible server.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt};
use reqwest::{
    Method, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER},
    redirect,
};
use serde_json::Value;
use tiltyard_domain::text::with_sources;
use tiltyard_host::net::{client_builder, read_at_most};

pub(crate) const CHAT_ROUTE: &str = "/chat/completions";
const REFUSAL_MAX_BYTES: usize = 1 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(20);
/// Anything shorter is a placeholder, such as `x` or `none`, and hiding it would garble answers.
const SECRET_MIN_BYTES: usize = 6;

/// For somebody else's server. A redirect would take a key and a chat to wherever that chose.
pub(crate) fn outside_client(url: &Url) -> reqwest::Result<reqwest::Client> {
    let http = client_builder().connect_timeout(CONNECT_LIMIT).redirect(redirect::Policy::none());
    let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if is_loopback { http.no_proxy() } else { http }.build()
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Unreachable(String),
    #[error("there was no answer within {}s", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("the answer has more than {0} bytes")]
    Oversized(usize),
    #[error("the stream ended before the reply did")]
    CutShort,
    /// The body can repeat a key, so it is not shown unless the caller does that.
    #[error("it answered {status}")]
    Refused { status: StatusCode, body: String, retry_after: Option<Duration> },
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// Routes are added to its path, and its query stays.
    base: Url,
    key: Option<String>,
}

/// A success, whose body is still to come.
pub struct Response {
    inner: reqwest::Response,
    limit: Duration,
}

impl Client {
    pub fn new(http: reqwest::Client, base: Url, key: Option<&str>) -> Self {
        Self { http, base, key: key.map(str::to_owned) }
    }

    pub fn url(&self, route: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{route}", self.base.path().trim_end_matches('/')));
        url
    }

    /// Some servers repeat a key that they refuse, and what they say is shown and logged.
    pub(crate) fn without_secrets(&self, body: String) -> String {
        // JSON has several ways to spell a key, so it is first written in our own.
        let body = body.parse::<Value>().map_or(body, |json| json.to_string());
        let secrets = [self.key.as_deref(), self.base.password(), self.base.query()];
        let secrets = secrets.into_iter().flatten().filter(|it| it.len() >= SECRET_MIN_BYTES);
        secrets.fold(body, |body, secret| body.replace(secret, "…"))
    }

    /// The body of a refusal has had the secrets taken out.
    pub(crate) async fn chat_completion(
        &self,
        request: &Value,
        limit: Duration,
    ) -> Result<Response, ClientError> {
        match self.post(CHAT_ROUTE, HeaderMap::new(), request.to_string(), limit).await {
            Err(ClientError::Refused { status, body, retry_after }) => {
                Err(ClientError::Refused { status, body: self.without_secrets(body), retry_after })
            }
            other => other,
        }
    }

    /// `limit` is for the whole answer.
    pub async fn get(&self, route: &str, limit: Duration) -> Result<Response, ClientError> {
        send(self.request(Method::GET, route), limit).await
    }

    pub async fn post(
        &self,
        route: &str,
        headers: HeaderMap,
        json: impl Into<Vec<u8>>,
        limit: Duration,
    ) -> Result<Response, ClientError> {
        let request = self.request(Method::POST, route).headers(headers);
        send(request.header(CONTENT_TYPE, "application/json").body(json.into()), limit).await
    }

    fn request(&self, method: Method, route: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method, self.url(route));
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }
}

async fn send(request: reqwest::RequestBuilder, limit: Duration) -> Result<Response, ClientError> {
    let mut inner = request.timeout(limit).send().await.map_err(broken(limit))?;
    if inner.status().is_success() {
        return Ok(Response { inner, limit });
    }
    let seconds = inner.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    Err(ClientError::Refused {
        status: inner.status(),
        body: read_at_most(&mut inner, REFUSAL_MAX_BYTES).await.map_err(broken(limit))?,
        retry_after: seconds.map(Duration::from_secs),
    })
}

fn broken(limit: Duration) -> impl Fn(reqwest::Error) -> ClientError {
    move |error| match error.is_timeout() && !error.is_connect() {
        true => ClientError::TimedOut(limit),
        // The address may hold a key.
        false => ClientError::Unreachable(with_sources(&error.without_url())),
    }
}

impl Response {
    pub fn is_stream(&self) -> bool {
        self.inner
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
    }

    pub async fn text(mut self, max_bytes: usize) -> Result<String, ClientError> {
        let body = read_at_most(&mut self.inner, max_bytes).await.map_err(broken(self.limit))?;
        if body.len() < max_bytes { Ok(body) } else { Err(ClientError::Oversized(max_bytes)) }
    }

    /// The data of each server-sent event before `[DONE]`. Dropping it closes the connection.
    pub fn events(self, max_bytes: usize) -> impl Stream<Item = Result<String, ClientError>> {
        let Self { inner, limit } = self;
        events(inner.bytes_stream().map(move |bytes| bytes.map_err(broken(limit))), max_bytes)
    }
}

fn events(
    bytes: impl Stream<Item = Result<impl AsRef<[u8]>, ClientError>>,
    max_bytes: usize,
) -> impl Stream<Item = Result<String, ClientError>> {
    async_stream::try_stream! {
        // The parser keeps an unfinished event in memory, however long it grows.
        let unfinished = AtomicUsize::new(0);
        let bytes = bytes.map(|bytes| {
            let bytes = bytes?;
            let is_within = unfinished.fetch_add(bytes.as_ref().len(), Relaxed) <= max_bytes;
            if is_within { Ok(bytes) } else { Err(ClientError::Oversized(max_bytes)) }
        });
        for await event in bytes.eventsource() {
            unfinished.store(0, Relaxed);
            match event {
                Ok(event) if event.data == "[DONE]" => return,
                Ok(event) => yield event.data,
                Err(EventStreamError::Transport(error)) => Err(error)?,
                Err(_) => break,
            }
        }
        Err(ClientError::CutShort)?;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test]
    async fn an_event_that_never_ends_is_given_up_but_many_short_ones_are_not() {
        let parts = ["data: 1\n\n"; 50].into_iter().chain(["data: "]).chain(std::iter::repeat("x"));
        let chunks: Vec<_> = events(stream::iter(parts.map(Ok)), 100).collect().await;
        assert!(matches!(chunks[49..], [Ok(_), Err(ClientError::Oversized(_))]));
    }
}
