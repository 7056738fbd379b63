//! A client for the operator's judge: any model behind an OpenAI-compatible endpoint.
//!
//! It brings back the judge's words. Reading a verdict from them is up to whoever asked.

use std::time::Duration;

use anyhow::Context;
use reqwest::{StatusCode, Url, header::RETRY_AFTER, redirect};
use serde_json::{Value, json};
use tiltyard_domain::{
    failure::{Failure, Fault},
    text::{excerpt, with_sources},
};
use tiltyard_runtime::net::{client_builder, read_at_most};

const ROUTE: &str = "/chat/completions";
const ANSWER_LIMIT: Duration = Duration::from_mins(3);
const ANSWER_MAX_BYTES: usize = 1 << 20;
const ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(500);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(30);
/// OpenAI's reasoning models refuse these by name, and are asked again without.
const OPTIONAL: [&str; 2] = ["temperature", "max_tokens"];

/// An empty value counts as none, as Compose files and charts write one.
#[derive(Clone, Default, clap::Args)]
pub struct JudgeSettings {
    /// An OpenAI-compatible API that judges replies, such as https://api.openai.com/v1
    #[arg(long, env = "TILTYARD_JUDGE_URL", value_name = "URL")]
    pub judge_url: Option<String>,
    /// The model to ask there
    #[arg(long, env = "TILTYARD_JUDGE_MODEL", value_name = "NAME")]
    pub judge_model: Option<String>,
    /// Its API key, if it needs one
    #[arg(long, env = "TILTYARD_JUDGE_KEY", hide_env_values = true, value_name = "KEY")]
    pub judge_key: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum JudgeError {
    #[error("the judge endpoint cannot be reached: {0}")]
    Unreachable(String),
    #[error("the judge endpoint answered {status}: {body}")]
    Busy { status: u16, body: String, retry_after: Option<Duration> },
    #[error("the judge endpoint answered {status}: {body}")]
    Refused { status: u16, body: String, parameter: Option<String> },
    #[error("the judge endpoint's answer is not a chat completion: {0}")]
    Malformed(String),
}

impl From<JudgeError> for Failure {
    fn from(error: JudgeError) -> Self {
        const WAIT: &str = "Try again; if that lasts, the operator should check TILTYARD_JUDGE_URL";
        const CHECK: &str = "The operator should check TILTYARD_JUDGE_URL, TILTYARD_JUDGE_MODEL and TILTYARD_JUDGE_KEY";
        let (fault, code, remedy) = match error {
            JudgeError::Unreachable(_) | JudgeError::Busy { .. } => {
                (Fault::Passing, "judge_unavailable", WAIT)
            }
            JudgeError::Refused { .. } | JudgeError::Malformed(_) => {
                (Fault::Operator, "judge_refused", CHECK)
            }
        };
        Self::new(fault, code, error, remedy)
    }
}

#[derive(Clone)]
pub struct Judge {
    http: reqwest::Client,
    url: Url,
    model: String,
    key: Option<String>,
}

impl JudgeSettings {
    /// `None` if the operator has named no endpoint. Nothing is sent yet.
    pub fn judge(&self) -> anyhow::Result<Option<Judge>> {
        let [url, model, key] = [&self.judge_url, &self.judge_model, &self.judge_key]
            .map(|value| value.as_deref().map(str::trim).filter(|value| !value.is_empty()));
        let (url, model) = match (url, model) {
            (None, None) => return Ok(None),
            (Some(url), Some(model)) => (url, model),
            _ => anyhow::bail!("set both TILTYARD_JUDGE_URL and TILTYARD_JUDGE_MODEL, or neither"),
        };
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.context("TILTYARD_JUDGE_URL is not an address; write it as https://host/v1")?;
        let base = url.path().trim_end_matches('/').trim_end_matches(ROUTE).to_owned();
        url.set_path(&format!("{base}{ROUTE}"));

        let mut http = client_builder().timeout(ANSWER_LIMIT).redirect(redirect::Policy::none());
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http = http.no_proxy();
        }
        let (model, key) = (model.to_owned(), key.map(str::to_owned));
        Ok(Some(Judge { http: http.build()?, url, model, key }))
    }
}

impl Judge {
    /// The model's name, to label its verdicts with.
    pub fn name(&self) -> &str {
        &self.model
    }

    /// The judge's answer at temperature 0, which is empty if it declined to give one. A passing
    /// fault is tried three times.
    pub async fn ask(
        &self,
        instructions: &str,
        case: &str,
        max_tokens: u32,
    ) -> Result<String, JudgeError> {
        let messages = [("system", instructions), ("user", case)]
            .map(|(role, content)| json!({"role": role, "content": content}));
        let mut request = json!({
            "model": self.model, "messages": messages, "temperature": 0, "max_tokens": max_tokens,
        });
        let mut attempt = 1;
        loop {
            let result = self.send(&request).await;
            let retry_after = match &result {
                Err(JudgeError::Refused { parameter: Some(name), .. })
                    if OPTIONAL.contains(&name.as_str())
                        && request.as_object_mut().and_then(|all| all.remove(name)).is_some() =>
                {
                    continue;
                }
                Err(JudgeError::Unreachable(_)) if attempt < ATTEMPTS => None,
                Err(JudgeError::Busy { retry_after, .. }) if attempt < ATTEMPTS => *retry_after,
                _ => return result,
            };
            let delay = retry_after.unwrap_or(RETRY_DELAY * attempt);
            tokio::time::sleep(delay.min(RETRY_DELAY_MAX)).await;
            attempt += 1;
        }
    }

    async fn send(&self, request: &Value) -> Result<String, JudgeError> {
        // The address may hold a key too.
        let broken =
            |error: reqwest::Error| JudgeError::Unreachable(with_sources(&error.without_url()));
        let mut post = self.http.post(self.url.clone()).json(request);
        if let Some(key) = &self.key {
            post = post.bearer_auth(key);
        }
        let mut response = post.send().await.map_err(broken)?;
        let text = read_at_most(&mut response, ANSWER_MAX_BYTES).await.map_err(broken)?;
        let (answer, status) = (text.parse::<Value>().unwrap_or_default(), response.status());
        let body = self.quote(answer["error"]["message"].as_str().unwrap_or(&text));
        if status.is_success() {
            let message = &answer["choices"][0]["message"];
            return match &message["content"] {
                Value::String(content) => Ok(content.clone()),
                Value::Null if message.is_object() => Ok(String::new()),
                _ => Err(JudgeError::Malformed(body)),
            };
        }
        Err(if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            let seconds = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
            let retry_after = seconds.and_then(|it| it.parse().ok()).map(Duration::from_secs);
            JudgeError::Busy { status: status.as_u16(), body, retry_after }
        } else {
            let parameter = answer["error"]["param"].as_str().map(str::to_owned);
            JudgeError::Refused { status: status.as_u16(), body, parameter }
        })
    }

    /// Some servers repeat a key that they refuse, and errors go into the log.
    fn quote(&self, text: &str) -> String {
        excerpt(&self.key.as_ref().map_or_else(|| text.to_owned(), |key| text.replace(key, "…")))
    }
}

#[cfg(test)]
mod tests;
