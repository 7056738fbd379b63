//! A fold of a whole stream, which catches up with the stream's end whenever it is read.
//!
//! So nothing runs in the background, and nothing is stale.

use std::pin::pin;

use async_nats::jetstream::message::StreamMessage;
use futures_util::{StreamExt, TryStreamExt};
use tiltyard_domain::event::Sequence;

use crate::stream::{Stream, Unavailable};

pub(crate) trait Fold: Default {
    /// Whether a message that is erased or damaged is passed over. Otherwise it is an error.
    const SKIPS_GAPS: bool = false;

    fn apply(&mut self, message: &StreamMessage);
}

/// The last message that was folded. If the stream has another there, it is not the one that was read.
#[derive(Default)]
pub(crate) struct Cursor {
    pub(crate) position: Sequence,
    pub(crate) payload: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Projection<F> {
    pub(crate) state: F,
    pub(crate) cursor: Cursor,
    /// How many messages the stream lacked. When one more is erased, the fold must forget it.
    gaps: u64,
}

impl<F: Fold> Projection<F> {
    pub(crate) fn resume(state: F, cursor: Cursor) -> Self {
        Self { state, cursor, gaps: 0 }
    }

    /// Afterwards the state has every message that was stored before this call.
    pub(crate) async fn catch_up(&mut self, stream: &Stream) -> Result<(), Unavailable> {
        let is_same_stream = stream.has(self.cursor.position, &self.cursor.payload);
        let (is_same_stream, end) = tokio::try_join!(is_same_stream, stream.state())?;
        let gaps = if F::SKIPS_GAPS { end.last_sequence - end.messages } else { 0 };
        if gaps != self.gaps {
            *self = Self { gaps, ..Self::default() };
        } else if !is_same_stream {
            let stream = stream.name();
            tracing::warn!(
                stream,
                "the log has lost its end, or is another log; reading it afresh"
            );
            *self = Self { gaps, ..Self::default() };
        }
        self.read_to(stream, end.last_sequence).await
    }

    pub(crate) async fn read_to(
        &mut self,
        stream: &Stream,
        last: Sequence,
    ) -> Result<(), Unavailable> {
        let mut messages = pin!(if F::SKIPS_GAPS {
            stream.remaining(self.cursor.position, last).left_stream()
        } else {
            stream.scan(self.cursor.position, last).right_stream()
        });
        while let Some(message) = messages.try_next().await? {
            self.state.apply(&message);
            self.cursor.position = message.sequence;
            message.payload[..].clone_into(&mut self.cursor.payload);
        }
        Ok(())
    }
}
