//! The HTTP API, on a running platform.

mod access;
mod arena;
mod chat;
mod connections;
mod feedback;
mod guests;
mod sessions;
mod submissions;
mod votes;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use crate::harness::{Platform, fixture, http};

/// The gateway, as one caller has it.
#[derive(Clone)]
pub(crate) struct Api {
    url: String,
    key: Option<String>,
}

impl Api {
    fn guest(platform: &Platform) -> Self {
        Self { url: platform.connection("http"), key: None }
    }

    pub(crate) fn admin(platform: &Platform) -> Self {
        Self::guest(platform).with(&platform.connection("token"))
    }

    pub(crate) async fn developer(platform: &Platform, name: &str) -> Self {
        Self::guest(platform).with(&platform.developer(name).await.2)
    }

    fn with(&self, key: &str) -> Self {
        Self { url: self.url.clone(), key: Some(key.to_owned()) }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = http().request(method, format!("{}{path}", self.url));
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::POST, path).json(&body)).await
    }
}

/// Its body must be JSON, whatever its status.
#[must_use]
pub(crate) struct Answer(u16, Value);

impl Answer {
    async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self(response.status().as_u16(), response.json().await.unwrap())
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert_eq!(self.0, 200, "{}", self.1);
        self.1
    }

    #[track_caller]
    pub(crate) fn refused(self, status: u16, words: &str) {
        let Self(actual, body) = self;
        let message = body["detail"].as_str().or(body["error"]["message"].as_str());
        assert!(
            actual == status && message.is_some_and(|it| it.contains(words)),
            "{actual} {body}"
        );
    }
}

/// Reads a stream up to where it has the text.
pub(crate) async fn read_until(response: &mut Response, text: &str) -> String {
    let mut read = Vec::new();
    while !String::from_utf8_lossy(&read).contains(text) {
        read.extend(response.chunk().await.unwrap().expect("the stream has ended"));
    }
    String::from_utf8_lossy(&read).into_owned()
}

/// The tiny model, as ada's. Returns the id.
pub(crate) async fn deploy(platform: &Platform, name: &str) -> String {
    let (model, name) = (fixture("tiny-llama"), format!("model_name={name}"));
    let brief = "max_output_tokens=8";
    platform.submit(&[&model, "--wait", "--developer", "ada", "--set", brief, "--set", &name]).await
}

pub(crate) fn hello() -> Value {
    json!({"chat_history": [{"sender": "user", "message": "Hello"}]})
}
