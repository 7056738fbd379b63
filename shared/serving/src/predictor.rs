//! Calls one predictor, over KServe's V1 protocol or OpenAI's.

use std::{fs::File, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tiltyard_domain::{
    chat::{ChatReply, ChatRequest, ChatUpdate, TokenLimits},
    id::ServiceName,
    text::excerpt,
};
use tiltyard_host::telemetry::TraceParent;

use crate::{
    client::{Client, ClientError, Response},
    error::{CallError, REPLY_MAX_BYTES},
};

/// The most replies that are ranked at once, which is the largest `best_of`.
pub const RANKED_MAX: usize = 64;

#[derive(Default, Deserialize)]
pub struct Ranking {
    pub scores: Vec<f32>,
    /// Whether the reward model has learnt from this very chat.
    #[serde(default)]
    pub trained_on: bool,
    /// What the reward model read for the best reply.
    pub(crate) reward_input: Option<String>,
}

/// Which of OpenAI's routes a request is for.
#[derive(Debug, Clone, Copy)]
pub enum Completion {
    Chat,
    Text,
}

#[derive(Clone)]
pub struct PredictorClient {
    client: Client,
    service: ServiceName,
    pub(crate) headers: HeaderMap,
    /// A locked file. While it is open, the service is not unloaded.
    lease: Option<Arc<File>>,
}

impl PredictorClient {
    pub fn new(
        http: reqwest::Client,
        url: &str,
        service: &ServiceName,
        key: &str,
    ) -> Result<Self, CallError> {
        let url =
            url.parse().map_err(|_| CallError::Unreachable(format!("{url:?} is no address")))?;
        let client = Client::new(http, url, Some(key));
        Ok(Self { client, service: service.clone(), headers: HeaderMap::new(), lease: None })
    }

    pub fn holding(self, lease: File) -> Self {
        Self { lease: Some(Arc::new(lease)), ..self }
    }

    /// Whether its process answers at all, however busy the model is.
    pub async fn ping(&self, limit: Duration) -> Result<(), CallError> {
        self.client.get("/healthz", limit).await?.text(REPLY_MAX_BYTES).await?;
        Ok(())
    }

    /// Has it write one token, or else rank one reply: the cheapest proof that it is loaded and works.
    pub async fn probe(&self, can_write: bool, limit: Duration) -> Result<(), CallError> {
        if !can_write {
            return self.rank(&ChatRequest::default(), &["Hello"], limit).await.map(drop);
        }
        let body = json!({"model": self.service.as_str(), "prompt": "Hello", "max_tokens": 1});
        self.post("/v1/completions", body.to_string(), limit).await?.text(REPLY_MAX_BYTES).await?;
        Ok(())
    }

    /// The tokens of KV cache that it was launched for, if it says.
    pub async fn needed_tokens(&self, limit: Duration) -> Result<Option<u64>, CallError> {
        let response = self.client.get(&format!("/v1/models/{}", self.service), limit).await?;
        Ok(read::<Value>(response).await?["needed_tokens"].as_u64())
    }

    pub(crate) async fn chat(
        &self,
        request: &ChatRequest,
        limits: Option<TokenLimits>,
        limit: Duration,
    ) -> Result<ChatReply, CallError> {
        #[derive(Deserialize)]
        struct Predictions {
            predictions: (ChatReply,),
        }
        let body = json!({"instances": [request], "parameters": limits});
        let Predictions { predictions: (reply,) } = self.call("predict", &body, limit).await?;
        if reply.candidates.first().is_none_or(|best| best.text != reply.model_output) {
            let problem = "model_output is not the first candidate".to_owned();
            return Err(CallError::Malformed { problem, body: excerpt(&reply.model_output) });
        }
        Ok(reply)
    }

    /// Dropping the result stops the generation.
    pub(crate) async fn stream_chat(
        mut self,
        request: &ChatRequest,
        limit: Duration,
    ) -> Result<impl Stream<Item = Result<ChatUpdate, CallError>> + use<>, CallError> {
        self.headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        let route = format!("/v1/models/{}:predict", self.service);
        let response = self.post(&route, json!(request).to_string(), limit).await?;
        if !response.is_stream() {
            return Ok(stream::iter([read(response).await.map(ChatUpdate::Reply)]).left_stream());
        }
        let updates = response.events(REPLY_MAX_BYTES).map(move |event| {
            let (_held_to_the_end, event) = (&self.lease, event?);
            // Any other event tells of a failure.
            serde_json::from_str(&event)
                .map_err(|_| CallError::Failed { status: 500, body: excerpt(&event) })
        });
        Ok(updates.right_stream())
    }

    /// What the submission's ranker makes of these replies to `chat`.
    pub(crate) async fn rank(
        &self,
        chat: &ChatRequest,
        replies: &[&str],
        limit: Duration,
    ) -> Result<Ranking, CallError> {
        let ranking: Ranking =
            self.call("rank", &json!({"chat": chat, "replies": replies}), limit).await?;
        if ranking.scores.len() != replies.len() {
            let problem = "there is not one score for each reply".to_owned();
            return Err(CallError::Malformed { problem, body: format!("{:?}", ranking.scores) });
        }
        Ok(ranking)
    }

    /// The JSON of the answer to a completion, or of each chunk as it comes if `request` asks
    /// for a stream. Dropping the result stops the generation.
    pub(crate) async fn complete(
        self,
        kind: Completion,
        request: Vec<u8>,
        limit: Duration,
    ) -> Result<impl Stream<Item = Result<String, CallError>>, CallError> {
        let route = match kind {
            Completion::Chat => "/v1/chat/completions",
            Completion::Text => "/v1/completions",
        };
        let response = self.post(route, request, limit).await?;
        if !response.is_stream() {
            return Ok(stream::iter([Ok(response.text(REPLY_MAX_BYTES).await?)]).left_stream());
        }
        let chunks = response.events(REPLY_MAX_BYTES).map(move |chunk| {
            let _held_to_the_end = &self.lease;
            Ok(chunk?)
        });
        Ok(chunks.right_stream())
    }

    async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        body: &Value,
        limit: Duration,
    ) -> Result<T, CallError> {
        let route = format!("/v1/models/{}:{verb}", self.service);
        read(self.post(&route, body.to_string(), limit).await?).await
    }

    async fn post(
        &self,
        route: &str,
        json: impl Into<Vec<u8>>,
        limit: Duration,
    ) -> Result<Response, ClientError> {
        let mut headers = self.headers.clone();
        if let Some(parent) = TraceParent::current().and_then(|parent| parent.0.parse().ok()) {
            headers.insert(TraceParent::HEADER, parent);
        }
        self.client.post(route, headers, json, limit).await
    }
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<T, CallError> {
    let body = response.text(REPLY_MAX_BYTES).await?;
    serde_json::from_str(&body)
        .map_err(|error| CallError::Malformed { problem: error.to_string(), body: excerpt(&body) })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tiltyard_host::net::{Trust, inside_client};
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;

    #[tokio::test]
    async fn a_chunk_is_passed_on_before_the_next_is_written_and_a_cut_is_an_error() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let http = inside_client(&Trust::default(), false).unwrap();
        let client =
            PredictorClient::new(http, &url, &ServiceName::parse("m-v1").unwrap(), "").unwrap();
        let begin = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.readable().await.unwrap();
            let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";
            socket
                .write_all(format!("{head}data: 1\n\n: idle\n\ndata: ").as_bytes())
                .await
                .unwrap();
            socket
        };
        let (chunks, mut socket) = tokio::join!(
            client.complete(Completion::Chat, Vec::new(), Duration::from_mins(1)),
            begin
        );
        let mut chunks = pin!(chunks.unwrap());

        assert_eq!(chunks.next().await.unwrap().unwrap(), "1");
        socket.write_all(b"2\n\n").await.unwrap();
        assert_eq!(chunks.next().await.unwrap().unwrap(), "2");
        socket.shutdown().await.unwrap();
        assert!(matches!(chunks.next().await, Some(Err(CallError::Unreachable(_)))));
    }
}
