//! `tiltyard-predictor`, running alone.

use std::process::Stdio;

use serde_json::Value;

use super::{Running, program};

pub(crate) fn http_builder() -> reqwest::ClientBuilder {
    tiltyard_host::net::client_builder().no_proxy().timeout(super::PATIENCE)
}

pub(crate) fn http() -> reqwest::Client {
    http_builder().tls_certs_only([]).build().unwrap()
}

pub(crate) struct Predictor {
    pub(crate) url: String,
    pub(crate) process: Running,
}

impl Predictor {
    /// It serves the artifact under the name `m`.
    pub(crate) async fn start(artifact: &str, options: &[&str]) -> Self {
        let mut command = program("tiltyard-predictor");
        command
            .args(["--model", artifact, "--port", "0", "--name", "m"])
            .args(options)
            .stderr(Stdio::inherit());
        let mut process = Running::start(&mut command);
        Self { url: process.ready().await, process }
    }

    pub(crate) async fn send(&self, path: &str, body: &Value) -> reqwest::Response {
        http().post(format!("{}{path}", self.url)).json(body).send().await.unwrap()
    }

    /// The answer, which must be a success.
    pub(crate) async fn post(&self, path: &str, body: &Value) -> Value {
        let response = self.send(path, body).await;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap());
        assert_eq!(status, 200, "{answer}");
        answer
    }

    pub(crate) async fn complete(&self, body: &Value) -> Value {
        self.post("/v1/completions", body).await
    }
}
