//! Bounds the memory of the requests themselves, in a service that has reserved its memory.
//!
//! A body takes up to a hundred times its size while it is parsed and tokenized, and a reported
//! log-probability about a kilobyte while the answer is written.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

pub(crate) const BODY_MAX_BYTES: usize = 1 << 20;
/// A body of up to this size is an ordinary chat, and never waits behind a larger one.
const SMALL_BODY_MAX_BYTES: usize = 64 << 10;
const SMALL_BODIES_MAX_BYTES: usize = 512 << 10;
const LOGPROBS_MAX: usize = 80_000;
/// The most that the gateway passes on.
const ANSWER_TEXT_MAX_BYTES: usize = 4 << 20;
/// Requests whose bodies are being read, or wait to be parsed. Each takes only the size of its body.
const ARRIVALS_MAX: usize = 48;

pub(crate) struct RequestMemory {
    arrivals: Semaphore,
    small_bodies: Quota,
    large_bodies: Quota,
    pub(crate) logprobs: Quota,
    pub(crate) answer_text_max_bytes: usize,
}

/// Leave to read one body.
pub(crate) struct Arrival<'a> {
    memory: &'a RequestMemory,
    _place: SemaphorePermit<'a>,
}

/// Requests wait for their part of it in order of arrival.
pub(crate) struct Quota {
    pub(crate) total: usize,
    free: Arc<Semaphore>,
}

impl RequestMemory {
    pub(crate) fn bounded() -> Self {
        Self {
            arrivals: Semaphore::new(ARRIVALS_MAX),
            small_bodies: Quota::new(SMALL_BODIES_MAX_BYTES),
            large_bodies: Quota::new(BODY_MAX_BYTES),
            logprobs: Quota::new(LOGPROBS_MAX),
            answer_text_max_bytes: ANSWER_TEXT_MAX_BYTES,
        }
    }

    /// For a predictor that faces strangers, whose slow uploads would otherwise hold up the rest.
    pub(crate) fn unbounded() -> Self {
        let [small_bodies, large_bodies, logprobs] = [Semaphore::MAX_PERMITS; 3].map(Quota::new);
        let arrivals = Semaphore::new(Semaphore::MAX_PERMITS);
        Self { arrivals, small_bodies, large_bodies, logprobs, answer_text_max_bytes: usize::MAX }
    }

    /// `None` if too many are waiting.
    pub(crate) fn arrive(&self) -> Option<Arrival<'_>> {
        Some(Arrival { memory: self, _place: self.arrivals.try_acquire().ok()? })
    }
}

impl Arrival<'_> {
    pub(crate) async fn room_to_parse(self, bytes: usize) -> OwnedSemaphorePermit {
        let RequestMemory { small_bodies, large_bodies, .. } = self.memory;
        if bytes <= SMALL_BODY_MAX_BYTES { small_bodies } else { large_bodies }.take(bytes).await
    }
}

impl Quota {
    fn new(total: usize) -> Self {
        Self { total, free: Arc::new(Semaphore::new(total)) }
    }

    pub(crate) async fn take(&self, amount: usize) -> OwnedSemaphorePermit {
        let amount = amount.min(self.total).try_into().unwrap_or(u32::MAX);
        Arc::clone(&self.free).acquire_many_owned(amount).await.expect("nothing closes it")
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn large_bodies_wait_for_each_other_and_hold_up_no_chat() {
        let memory = RequestMemory::bounded();
        let room = |bytes| memory.arrive().unwrap().room_to_parse(bytes).now_or_never();
        let first = room(BODY_MAX_BYTES).unwrap();
        assert!(room(100_000).is_none() && room(10_000).is_some());
        drop(first);
        assert!(room(100_000).is_some());
    }

    #[test]
    fn only_so_many_bodies_are_held_unparsed() {
        let memory = RequestMemory::bounded();
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| memory.arrive())).len(), ARRIVALS_MAX);
    }
}
