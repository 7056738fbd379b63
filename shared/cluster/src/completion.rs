//! Calls a predictor over OpenAI's protocol, for somebody else.

use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::header::CONTENT_TYPE;
use tiltyard_host::net::{EventError, server_sent_events};

use crate::client::{CallError, PredictorClient, REPLY_MAX_BYTES, read};

/// Which of OpenAI's routes a request is for.
#[derive(Debug, Clone, Copy)]
pub enum Completion {
    Chat,
    Text,
}

impl PredictorClient {
    /// The JSON of the answer to a completion, or of each chunk as it comes if `request` asks
    /// for a stream. Dropping the result stops the generation.
    pub async fn complete(
        &self,
        kind: Completion,
        request: Vec<u8>,
        limit: Duration,
    ) -> Result<impl Stream<Item = Result<String, CallError>> + use<>, CallError> {
        let path = match kind {
            Completion::Chat => "/v1/chat/completions",
            Completion::Text => "/v1/completions",
        };
        let response = self.post(path).body(request).timeout(limit).send().await;
        let response = response.map_err(|error| CallError::broken(&error, limit))?;
        if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream") {
            let bytes =
                response.bytes_stream().map_err(move |error| CallError::broken(&error, limit));
            return Ok(chunks(bytes, REPLY_MAX_BYTES).left_stream());
        }
        Ok(stream::iter([Ok(read(response, limit).await?)]).right_stream())
    }
}

fn chunks(
    bytes: impl Stream<Item = Result<impl AsRef<[u8]>, CallError>>,
    event_max_bytes: usize,
) -> impl Stream<Item = Result<String, CallError>> {
    async_stream::try_stream! {
        for await event in server_sent_events(bytes, event_max_bytes) {
            match event {
                Ok(data) if data == "[DONE]" => return,
                Ok(data) => yield data,
                Err(EventError::Transport(error)) => Err(error)?,
                Err(EventError::Oversized(_)) => Err(CallError::Oversized)?,
                Err(EventError::Malformed) => break,
            }
        }
        Err(CallError::Unreachable("its stream ended before the reply did".to_owned()))?;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tiltyard_domain::id::ServiceName;
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;

    #[tokio::test]
    async fn an_event_that_never_ends_is_given_up_but_many_short_ones_are_not() {
        let parts = ["data: 1\n\n"; 50].into_iter().chain(["data: "]).chain(std::iter::repeat("x"));
        let chunks: Vec<_> = chunks(stream::iter(parts.map(Ok)), 100).collect().await;
        assert!(matches!(chunks[49..], [Ok(_), Err(CallError::Oversized)]));
    }

    #[tokio::test]
    async fn a_chunk_is_passed_on_before_the_next_is_written_and_a_cut_is_an_error() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let client = PredictorClient::open(&url, &ServiceName::parse("m-v1").unwrap()).unwrap();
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
