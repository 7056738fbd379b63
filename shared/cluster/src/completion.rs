//! Calls a predictor over OpenAI's protocol, for somebody else.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt, stream};
use reqwest::header::CONTENT_TYPE;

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
            return Ok(chunks(response, limit).left_stream());
        }
        Ok(stream::iter([Ok(read(response, limit).await?)]).right_stream())
    }
}

fn chunks(
    response: reqwest::Response,
    limit: Duration,
) -> impl Stream<Item = Result<String, CallError>> {
    async_stream::try_stream! {
        // The parser keeps an unfinished event in memory, however long it grows.
        let unfinished = AtomicUsize::new(0);
        let bytes = response.bytes_stream().map(|bytes| {
            let bytes = bytes.map_err(|error| CallError::broken(&error, limit))?;
            let is_within = unfinished.fetch_add(bytes.len(), Relaxed) <= REPLY_MAX_BYTES;
            if is_within { Ok(bytes) } else { Err(CallError::Oversized) }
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
        Err(CallError::Unreachable("its stream ended before the reply did".to_owned()))?;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tiltyard_domain::id::ServiceName;
    use tokio::{
        io::AsyncWriteExt,
        net::{TcpListener, TcpStream},
    };

    use super::*;

    /// A stream in which the predictor has sent one event and begun another, and its end of the socket.
    async fn begun() -> (impl Stream<Item = Result<String, CallError>>, TcpStream) {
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
        let (chunks, socket) = tokio::join!(
            client.complete(Completion::Chat, Vec::new(), Duration::from_mins(1)),
            begin
        );
        (chunks.unwrap(), socket)
    }

    #[tokio::test]
    async fn an_event_that_never_ends_is_given_up() {
        let (chunks, mut socket) = begun().await;
        let endless = async { while socket.write_all(&[b'x'; 1 << 20]).await.is_ok() {} };
        let (chunks, ()) = tokio::join!(chunks.collect::<Vec<_>>(), endless);
        assert!(matches!(chunks[..], [Ok(_), Err(CallError::Oversized)]));
    }

    #[tokio::test]
    async fn a_chunk_is_passed_on_before_the_next_is_written_and_a_cut_is_an_error() {
        let (chunks, mut socket) = begun().await;
        let mut chunks = pin!(chunks);
        assert_eq!(chunks.next().await.unwrap().unwrap(), "1");
        socket.write_all(b"2\n\n").await.unwrap();
        assert_eq!(chunks.next().await.unwrap().unwrap(), "2");
        socket.shutdown().await.unwrap();
        assert!(matches!(chunks.next().await, Some(Err(CallError::Unreachable(_)))));
    }
}
