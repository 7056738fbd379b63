//! How often each of many callers may do something.

use std::{
    hash::Hash,
    num::NonZeroU32,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use governor::{
    Quota, RateLimiter,
    clock::{Clock, MonotonicClock},
    middleware::NoOpMiddleware,
    state::keyed::HashMapStateStore,
};

/// At this many, the callers who have their whole allowance back are forgotten.
const CALLERS_MAX: usize = 100_000;

type Table<K, C> = RateLimiter<K, HashMapStateStore<K>, C, NoOpMiddleware<<C as Clock>::Instant>>;

/// A minute's allowance can be spent at once, and comes back evenly.
pub struct RateLimit<K: Hash + Eq + Clone, C: Clock = MonotonicClock> {
    pub per_minute: NonZeroU32,
    table: Mutex<Table<K, C>>,
}

impl<K: Hash + Eq + Clone, C: Clock + Clone + Default> RateLimit<K, C> {
    pub fn new(per_minute: NonZeroU32) -> Self {
        Self { per_minute, table: Self::empty_table(per_minute, C::default()).into() }
    }

    /// The error is how long the caller has to wait.
    pub fn charge(&self, caller: &K) -> Result<(), Duration> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if table.len() >= CALLERS_MAX {
            table.retain_recent();
            // Rather than turn everyone away, or sweep on every request, let a crowd start afresh.
            if table.len() >= CALLERS_MAX / 2 {
                *table = Self::empty_table(self.per_minute, table.clock().clone());
            }
        }
        table.check_key(caller).map_err(|refusal| refusal.wait_time_from(table.clock().now()))
    }

    fn empty_table(per_minute: NonZeroU32, clock: C) -> Table<K, C> {
        RateLimiter::hashmap_with_clock(Quota::per_minute(per_minute), clock)
    }
}

#[cfg(test)]
mod tests {
    use governor::clock::FakeRelativeClock;

    use super::*;

    #[test]
    fn each_callers_allowance_is_spent_at_once_and_comes_back_evenly() {
        let limit = RateLimit::<_, FakeRelativeClock>::new(6.try_into().unwrap());
        let wait_after = |seconds| {
            limit.table.lock().unwrap().clock().advance(Duration::from_secs(seconds));
            limit.charge(&"ada").err().map(|wait| wait.as_secs())
        };
        assert_eq!([0; 6].map(wait_after), [None; 6]);
        assert_eq!([0, 4, 6, 0].map(wait_after), [Some(10), Some(6), None, Some(10)]);
        assert_eq!(limit.charge(&"bob"), Ok(()));
    }
}
