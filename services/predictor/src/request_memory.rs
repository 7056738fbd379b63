//! Bounds the memory of the requests themselves, in a service that has reserved its memory.
//!
//! A body takes up to a hundred times its size while it is parsed and tokenized, and a reported
//! log-probability about a kilobyte while the answer is written.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::PredictError;

pub(crate) const BODY_MAX_BYTES: usize = 1 << 20;
/// A body of up to this size is an ordinary chat, and never waits behind a larger one.
const SMALL_BODY_MAX_BYTES: usize = 64 << 10;
const SMALL_BODIES_MAX_BYTES: usize = 512 << 10;
const LOGPROBS_MAX: usize = 80_000;
/// The most that the gateway passes on.
const ANSWER_TEXT_MAX_BYTES: usize = 4 << 20;
/// A request that waits has only its connection's buffers.
const WAITING_MAX: usize = 64;

pub(crate) struct RequestMemory {
    small_bodies: Quota,
    large_bodies: Quota,
    pub(crate) logprobs: Quota,
    pub(crate) answer_text_max_bytes: usize,
}

/// Requests wait for their part of it in order of arrival.
pub(crate) struct Quota {
    pub(crate) total: usize,
    free: Arc<Semaphore>,
    waiting: Semaphore,
}

impl RequestMemory {
    pub(crate) fn bounded() -> Self {
        Self {
            small_bodies: Quota::new(SMALL_BODIES_MAX_BYTES),
            large_bodies: Quota::new(BODY_MAX_BYTES),
            logprobs: Quota::new(LOGPROBS_MAX),
            answer_text_max_bytes: ANSWER_TEXT_MAX_BYTES,
        }
    }

    /// For a predictor that faces strangers, whose slow uploads would otherwise hold up the rest.
    pub(crate) fn unbounded() -> Self {
        let [small_bodies, large_bodies, logprobs] = [Semaphore::MAX_PERMITS; 3].map(Quota::new);
        Self { small_bodies, large_bodies, logprobs, answer_text_max_bytes: usize::MAX }
    }

    pub(crate) async fn for_body(
        &self,
        bytes: usize,
    ) -> Result<OwnedSemaphorePermit, PredictError> {
        let quota =
            if bytes <= SMALL_BODY_MAX_BYTES { &self.small_bodies } else { &self.large_bodies };
        quota.take(bytes.min(BODY_MAX_BYTES)).await
    }
}

impl Quota {
    fn new(total: usize) -> Self {
        Self { total, free: Arc::new(Semaphore::new(total)), waiting: Semaphore::new(WAITING_MAX) }
    }

    pub(crate) async fn take(&self, amount: usize) -> Result<OwnedSemaphorePermit, PredictError> {
        let amount = amount.min(self.total).try_into().unwrap_or(u32::MAX);
        if let Ok(part) = Arc::clone(&self.free).try_acquire_many_owned(amount) {
            return Ok(part);
        }
        let _place = self.waiting.try_acquire().map_err(|_| PredictError::Overloaded)?;
        Ok(Arc::clone(&self.free).acquire_many_owned(amount).await.expect("nothing closes it"))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn large_bodies_wait_for_each_other_in_a_bounded_line_and_hold_up_no_chat() {
        let memory = RequestMemory::bounded();
        let _first = memory.for_body(BODY_MAX_BYTES).await.unwrap();
        let mut line = Vec::from_iter((0..WAITING_MAX).map(|_| Box::pin(memory.for_body(100_000))));
        for waiting in &mut line {
            // Tokio would otherwise make the later ones yield, whatever is free.
            assert!(poll!(tokio::task::unconstrained(waiting)).is_pending());
        }
        let [large, chat] = [100_000, 10_000].map(|bytes| memory.for_body(bytes).now_or_never());
        assert!(matches!((large, chat), (Some(Err(PredictError::Overloaded)), Some(Ok(_)))));
    }
}
