//! Calls a predictor over KServe's V1 protocol.

use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tiltyard_domain::{
    chat::{
        BACKGROUND, CONTEXT_LENGTH_EXCEEDED, ChatReply, ChatRequest, PRIORITY_HEADER, TokenLimits,
    },
    failure::{Failure, Fault},
    id::ServiceName,
    text::{excerpt, with_sources},
};
use tiltyard_host::{
    net::{Trust, inside_client, read_at_most},
    telemetry::TraceParent,
};

use crate::kserve::KubeError;

pub(crate) const REPLY_MAX_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the inference service {0} is not running")]
    Down(ServiceName),
    #[error("the inference service cannot be found: {0}")]
    Unlocated(KubeError),
    #[error("the inference service cannot be reached: {0}")]
    Unreachable(String),
    #[error("the inference service did not answer within {}s", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("the inference service is too busy to take the request")]
    Overloaded,
    #[error("the inference service refused the request: {0}")]
    Refused(String),
    /// The request is valid, but the model cannot read that much.
    #[error("{0}")]
    TooLong(String),
    #[error("the inference service's answer has more than {REPLY_MAX_BYTES} bytes")]
    Oversized,
    #[error("the inference service answered {status}: {body}")]
    Failed { status: u16, body: String },
    #[error("the inference service gave a malformed reply ({problem}): {body}")]
    Malformed { problem: String, body: String },
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        const SEE_LOG: &str = "The operator should read the predictor's log (its pod's, or under services/ in the data directory); then redeploy";
        const LIGHTEN: &str =
            "Lower best_of or max_input_tokens, or redeploy when the machine is less busy";
        let (fault, code, remedy) = match error {
            CallError::Unlocated(error) => return error.into(),
            CallError::Down(_) => (
                Fault::Operator,
                "service_down",
                "The operator should check that the deployer is running",
            ),
            CallError::Unreachable(_) => (Fault::Passing, "service_unreachable", SEE_LOG),
            CallError::TimedOut(_) => (Fault::Passing, "service_timed_out", LIGHTEN),
            CallError::Overloaded => (Fault::Passing, "service_overloaded", LIGHTEN),
            CallError::Refused(_) | CallError::TooLong(_) => (
                Fault::Submitter,
                "request_refused",
                "Change the formatter or the generation_params, and resubmit",
            ),
            CallError::Failed { .. } => (Fault::Passing, "service_error", SEE_LOG),
            CallError::Malformed { .. } | CallError::Oversized => {
                (Fault::Passing, "malformed_reply", SEE_LOG)
            }
        };
        Self::new(fault, code, error, remedy)
    }
}

#[derive(Clone)]
pub struct PredictorClient {
    http: reqwest::Client,
    base_url: String,
    service: ServiceName,
    key: String,
    is_background: bool,
    limits: Option<TokenLimits>,
}

impl PredictorClient {
    pub(crate) fn new(
        http: reqwest::Client,
        base_url: &str,
        service: &ServiceName,
        key: &str,
    ) -> Self {
        Self {
            http,
            base_url: base_url.to_owned(),
            service: service.clone(),
            key: key.to_owned(),
            is_background: false,
            limits: None,
        }
    }

    /// Its chats then yield the CPU to all other work, and take no place in anyone else's queue.
    pub fn in_background(self) -> Self {
        Self { is_background: true, ..self }
    }

    /// Its chats then read and write no more than this, whatever the submission allows.
    pub fn within(self, limits: TokenLimits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// For tests, of a predictor with no key and no TLS.
    pub fn open(base_url: &str, service: &ServiceName) -> anyhow::Result<Self> {
        Ok(Self::new(inside_client(&Trust::default(), false)?, base_url, service, ""))
    }

    /// Whether its process answers at all, however busy the model is.
    pub async fn ping(&self, limit: Duration) -> Result<(), CallError> {
        send(self.http.get(format!("{}/healthz", self.base_url)), limit).await.map(drop)
    }

    pub(crate) fn post(&self, path: &str) -> reqwest::RequestBuilder {
        let mut request = self.http.post(format!("{}{path}", self.base_url)).bearer_auth(&self.key);
        if self.is_background {
            request = request.header(PRIORITY_HEADER, BACKGROUND);
        }
        match TraceParent::current() {
            Some(TraceParent(parent)) => request.header(TraceParent::HEADER, parent),
            None => request,
        }
    }

    pub async fn chat(
        &self,
        request: &ChatRequest,
        limit: Duration,
    ) -> Result<ChatReply, CallError> {
        #[derive(Deserialize)]
        struct Predictions {
            predictions: (ChatReply,),
        }
        let request = self
            .post(&format!("/v1/models/{}:predict", self.service))
            .json(&json!({"instances": [request], "parameters": self.limits}));
        let body = send(request, limit).await?;
        let malformed = |problem: String| CallError::Malformed { problem, body: excerpt(&body) };
        let Predictions { predictions: (reply,) } =
            serde_json::from_str(&body).map_err(|error| malformed(error.to_string()))?;
        if reply.candidates.first().is_none_or(|best| best.text != reply.model_output) {
            return Err(malformed("model_output is not the first candidate".to_owned()));
        }
        Ok(reply)
    }

    /// What the submission's ranker makes of these replies to `chat`.
    pub async fn rank(
        &self,
        chat: &ChatRequest,
        replies: [&str; 2],
        limit: Duration,
    ) -> Result<[f32; 2], CallError> {
        #[derive(Deserialize)]
        struct Ranked {
            scores: [f32; 2],
        }

        let request = self
            .post(&format!("/v1/models/{}:rank", self.service))
            .json(&json!({"chat": chat, "replies": replies}));
        let body = send(request, limit).await?;
        serde_json::from_str(&body).map(|Ranked { scores }| scores).map_err(|error| {
            CallError::Malformed { problem: error.to_string(), body: excerpt(&body) }
        })
    }

    /// Has the model generate one token: the cheapest proof that it is loaded and works.
    pub async fn probe(&self, limit: Duration) -> Result<(), CallError> {
        let body = json!({"model": self.service.as_str(), "prompt": "Hello", "max_tokens": 1});
        send(self.post("/v1/completions").json(&body), limit).await.map(drop)
    }
}

impl CallError {
    pub(crate) fn broken(error: &reqwest::Error, limit: Duration) -> Self {
        if error.is_timeout() {
            Self::TimedOut(limit)
        } else {
            Self::Unreachable(with_sources(error))
        }
    }
}

async fn send(request: reqwest::RequestBuilder, limit: Duration) -> Result<String, CallError> {
    let response = request.timeout(limit).send().await;
    read(response.map_err(|error| CallError::broken(&error, limit))?, limit).await
}

/// The body of a success.
pub(crate) async fn read(
    mut response: reqwest::Response,
    limit: Duration,
) -> Result<String, CallError> {
    let body = read_at_most(&mut response, REPLY_MAX_BYTES)
        .await
        .map_err(|error| CallError::broken(&error, limit))?;
    match response.status() {
        StatusCode::OK if body.len() >= REPLY_MAX_BYTES => Err(CallError::Oversized),
        StatusCode::OK => Ok(body),
        StatusCode::TOO_MANY_REQUESTS => Err(CallError::Overloaded),
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
            let reply: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
            // KServe's errors are text, and OpenAI's are objects.
            let message = reply["error"].as_str().or(reply["error"]["message"].as_str());
            let is_too_long = reply["error"]["code"] == CONTEXT_LENGTH_EXCEEDED;
            let error = if is_too_long { CallError::TooLong } else { CallError::Refused };
            Err(error(excerpt(message.unwrap_or(&body))))
        }
        status => Err(CallError::Failed { status: status.as_u16(), body: excerpt(&body) }),
    }
}
