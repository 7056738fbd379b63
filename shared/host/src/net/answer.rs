//! The body of an answer, which tells its connection whether we or the reader are holding it up.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::body::{Body, Bytes};
use hyper::body::{Body as HttpBody, Frame, SizeHint};

use super::connections::Exchange;

/// It is asked for its next frame only when the reader has room, so until then it awaits them.
/// Over HTTP/2 nothing else shows that they have stopped reading.
pub(super) struct Answer {
    body: Body,
    exchange: Option<Arc<Exchange>>,
}

impl Answer {
    pub(super) fn new(body: Body, exchange: Option<Arc<Exchange>>) -> Self {
        exchange.iter().for_each(|exchange| exchange.set_awaits_reader(true));
        Self { body, exchange }
    }
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        if let Some(exchange) = &self.exchange {
            // That it was asked for shows that the reader is there, which restarts their time.
            exchange.set_awaits_reader(false);
            exchange.set_awaits_reader(frame.is_ready());
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
