//! Which service gives way when the memory budget is short.

use std::time::SystemTime;

pub(super) struct Loaded {
    pub(super) bytes: u64,
    pub(super) is_idle: bool,
    pub(super) is_draining: bool,
    pub(super) last_used: Option<SystemTime>,
}

/// The position of the next to unload, or `None` if `needed` more bytes fit. It is the idle one that
/// was used longest ago. If none is idle, one has to finish its requests, or a newcomer would starve.
pub(super) fn next_to_unload(loaded: &[Loaded], needed: u64, budget: u64) -> Option<usize> {
    let taken: u64 = loaded.iter().map(|one| one.bytes).sum();
    let is_short = taken.saturating_add(needed) > budget;
    (0..loaded.len())
        .filter(|_| is_short)
        .min_by_key(|&at| (!loaded[at].is_idle, !loaded[at].is_draining, loaded[at].last_used))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const DRAINING: u64 = 9;

    fn next(services: [(bool, u64); 3], needed: u64) -> Option<usize> {
        let loaded = services.map(|(is_idle, second)| Loaded {
            bytes: 3,
            is_idle,
            is_draining: second == DRAINING,
            last_used: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(second)),
        });
        next_to_unload(&loaded, needed, 10)
    }

    #[test]
    fn the_idle_one_that_was_used_longest_ago_gives_way_and_only_if_it_must() {
        let services = [(false, 1), (true, 3), (true, 2)];
        assert_eq!([next(services, 1), next(services, 2)], [None, Some(2)]);
    }

    #[test]
    fn a_busy_one_gives_way_if_none_is_idle() {
        assert_eq!(next([(false, 2), (false, 1), (false, 3)], 2), Some(1));
    }

    #[test]
    fn one_that_is_draining_stays_the_choice_until_another_is_idle() {
        assert_eq!(next([(false, 1), (false, DRAINING), (false, 3)], 2), Some(1));
        assert_eq!(next([(false, 1), (false, DRAINING), (true, 3)], 2), Some(2));
    }
}
