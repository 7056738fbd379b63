//! Reads server-sent events, each of a bounded size.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt};

#[derive(Debug, thiserror::Error)]
pub enum EventError<E> {
    #[error(transparent)]
    Transport(E),
    #[error("an event has more than {0} bytes")]
    Oversized(usize),
    #[error("it is no stream of events")]
    Malformed,
}

/// The data of each event.
pub fn server_sent_events<E>(
    bytes: impl Stream<Item = Result<impl AsRef<[u8]>, E>>,
    max_bytes: usize,
) -> impl Stream<Item = Result<String, EventError<E>>> {
    async_stream::try_stream! {
        // The parser keeps an unfinished event in memory, however long it grows.
        let unfinished = AtomicUsize::new(0);
        let bytes = bytes.map(|bytes| {
            let bytes = bytes.map_err(EventError::Transport)?;
            let is_within = unfinished.fetch_add(bytes.as_ref().len(), Relaxed) <= max_bytes;
            if is_within { Ok(bytes) } else { Err(EventError::Oversized(max_bytes)) }
        });
        for await event in bytes.eventsource() {
            unfinished.store(0, Relaxed);
            match event {
                Ok(event) => yield event.data,
                Err(EventStreamError::Transport(error)) => Err(error)?,
                Err(_) => Err(EventError::Malformed)?,
            }
        }
    }
}
