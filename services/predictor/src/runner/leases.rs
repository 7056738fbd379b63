//! Takes the room for one engine's requests, in which a prompt counts once however many have it.

use std::sync::{Arc, Weak};

use tiltyard_engine::generate::{Checked, Request};
use tokio::sync::Mutex;

use super::pool::{Lease, Pool};
use crate::priority::Priority;

pub(super) struct Leases {
    pool: Pool,
    priority: Priority,
    /// Of the requests that are running. The lock also keeps those that wait in order.
    prompts: Mutex<Vec<Weak<Prompt>>>,
}

struct Prompt {
    scope: String,
    tokens: Vec<u32>,
    _lease: Lease,
}

/// A request's room, which goes back to the pool when this is dropped.
pub(super) struct Room {
    _own: Lease,
    _prompt: Option<Arc<Prompt>>,
}

impl From<Lease> for Room {
    fn from(own: Lease) -> Self {
        Self { _own: own, _prompt: None }
    }
}

impl Leases {
    pub(super) fn new(pool: Pool, priority: Priority) -> Self {
        Self { pool, priority, prompts: Mutex::default() }
    }

    pub(super) async fn room_for(&self, checked: &Checked) -> Room {
        let Request { cache_scope, prompt, .. } = checked.request();
        self.take(cache_scope, prompt, checked.cache_tokens(), checked.shared_tokens()).await
    }

    /// It holds no tokens while it waits for more, so two engines cannot wait for each other.
    async fn take(&self, scope: &str, tokens: &[u32], all: usize, shared: usize) -> Room {
        let mut prompts = self.prompts.lock().await;
        if shared == 0 {
            return self.pool.lease(all, self.priority).await.into();
        }
        prompts.retain(|prompt| prompt.strong_count() > 0);
        let is_same = |it: Arc<Prompt>| it.scope == scope && it.tokens == tokens;
        if let Some(running) = prompts.iter().find(|it| it.upgrade().is_some_and(is_same)) {
            let own = self.pool.lease(all - shared, self.priority).await;
            if let Some(prompt) = running.upgrade() {
                return Room { _own: own, _prompt: Some(prompt) };
            }
        }
        let mut own = self.pool.lease(all, self.priority).await;
        let (scope, tokens) = (scope.to_owned(), tokens.to_vec());
        let prompt = Arc::new(Prompt { scope, tokens, _lease: own.split_off(shared) });
        prompts.push(Arc::downgrade(&prompt));
        Room { _own: own, _prompt: Some(prompt) }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_prompt_counts_once_within_its_scope_until_the_last_request_for_it_ends() {
        let leases = Leases::new(Pool::new(100), Priority::Normal);
        let take = |scope, token| leases.take(scope, token, 70, 60).now_or_never();
        let mut rooms = Vec::from_iter((0..4).map(|_| take("ada", &[1]).unwrap()));
        assert!(take("ada", &[1]).is_none());
        rooms.drain(..3);
        assert!(take("ada", &[2]).is_none() && take("bob", &[1]).is_none());
        rooms.clear();
        assert!(take("ada", &[2]).is_some());
    }

    #[tokio::test]
    async fn a_request_that_waits_until_its_prompt_is_gone_takes_room_for_all_of_it() {
        let pool = Pool::new(100);
        let leases = Leases::new(pool.clone(), Priority::Normal);
        let first = leases.take("", &[1], 90, 60).await;
        let mut second = pin!(leases.take("", &[1], 90, 60));
        assert!(poll!(&mut second).is_pending());
        drop(first);
        let _second = second.await;
        let is_free = |tokens| pool.lease(tokens, Priority::Normal).now_or_never().is_some();
        assert!(is_free(10) && !is_free(11));
    }
}
