//! A model's one pool of KV cache, from which every running request takes its tokens.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::priority::Priority;

#[derive(Clone)]
pub(crate) struct Pool {
    tokens: u32,
    free: Arc<Semaphore>,
    /// Background requests pass this first. Together they get half of the pool, or one gets what it
    /// needs, so that a chat never waits behind a whole line of them.
    background: Arc<Semaphore>,
}

/// Tokens that go back to the pool when this is dropped.
pub(super) struct Lease {
    tokens: OwnedSemaphorePermit,
    background: OwnedSemaphorePermit,
}

impl Lease {
    /// So many of its tokens, or all that it has, as a lease of their own.
    pub(super) fn split_off(&mut self, tokens: usize) -> Self {
        let part = |whole: &mut OwnedSemaphorePermit| {
            whole.split(tokens.min(whole.num_permits())).expect("it has so many")
        };
        Self { tokens: part(&mut self.tokens), background: part(&mut self.background) }
    }
}

impl Pool {
    pub(crate) fn new(tokens: u32) -> Self {
        let semaphore = |tokens: u32| Arc::new(Semaphore::new(tokens as usize));
        Self { tokens, free: semaphore(tokens), background: semaphore(tokens.div_ceil(2)) }
    }

    pub(super) fn tokens(&self) -> usize {
        self.tokens as usize
    }

    /// Waits in order of arrival, so that a large request is not starved by small ones.
    pub(super) async fn lease(&self, tokens: usize, priority: Priority) -> Lease {
        let tokens = tokens.min(self.tokens()) as u32;
        let of_background = match priority {
            Priority::Normal => 0,
            Priority::Background => tokens.min(self.tokens.div_ceil(2)),
        };
        let take = async |from: &Arc<Semaphore>, count| {
            Arc::clone(from).acquire_many_owned(count).await.expect("nothing closes the pool")
        };
        Lease {
            background: take(&self.background, of_background).await,
            tokens: take(&self.free, tokens).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_request_waits_until_one_of_either_priority_gives_its_tokens_back() {
        let pool = Pool::new(100);
        let full = pool.lease(100, Priority::Background).await;
        let mut next = pin!(pool.lease(1, Priority::Normal));
        assert!(poll!(&mut next).is_pending());
        drop(full);
        assert!(poll!(&mut next).is_ready());
    }

    #[tokio::test]
    async fn background_requests_leave_half_of_the_pool_to_chats() {
        let pool = Pool::new(100);
        let _running = pool.lease(40, Priority::Background).await;
        let mut waiting = pin!(pool.lease(40, Priority::Background));
        assert!(poll!(&mut waiting).is_pending());
        assert!(pool.lease(60, Priority::Normal).now_or_never().is_some());
    }
}
