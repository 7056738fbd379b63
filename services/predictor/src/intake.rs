//! Bounds the memory of the requests themselves, in a service that has reserved its memory.
//!
//! A body takes up to a hundred times its size while it is parsed and tokenized, and a reported
//! log-probability about a kilobyte while the answer is written.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) const BODY_MAX_BYTES: usize = 1 << 20;
/// The largest body, and room for ordinary chats beside it.
const BODIES_MAX_BYTES: usize = BODY_MAX_BYTES * 3 / 2;
/// More than fit the largest answer that the platform passes on.
const LOGPROBS_MAX: usize = 80_000;

pub(crate) struct Intake {
    pub(crate) body_bytes: Allowance,
    pub(crate) logprobs: Allowance,
}

/// Requests wait for their part of it in order of arrival.
pub(crate) struct Allowance {
    pub(crate) total: usize,
    free: Arc<Semaphore>,
}

impl Intake {
    pub(crate) fn bounded() -> Self {
        Self {
            body_bytes: Allowance::new(BODIES_MAX_BYTES),
            logprobs: Allowance::new(LOGPROBS_MAX),
        }
    }

    /// For a predictor that faces strangers, whose slow uploads would otherwise hold up the rest.
    pub(crate) fn unbounded() -> Self {
        let unbounded = || Allowance::new(Semaphore::MAX_PERMITS);
        Self { body_bytes: unbounded(), logprobs: unbounded() }
    }
}

impl Allowance {
    fn new(total: usize) -> Self {
        Self { total, free: Arc::new(Semaphore::new(total)) }
    }

    pub(crate) async fn take(&self, amount: usize) -> OwnedSemaphorePermit {
        let amount = amount.min(self.total).try_into().unwrap_or(u32::MAX);
        Arc::clone(&self.free).acquire_many_owned(amount).await.expect("nothing closes it")
    }
}
