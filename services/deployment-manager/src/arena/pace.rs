//! Limits how many battles a voter starts, since each one runs other people's models.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{Mutex, PoisonError},
};

use jiff::Timestamp;
use tiltyard_domain::arena::ledger::Voter;

/// This manager's count, for the present minute.
#[derive(Default)]
pub(super) struct Pace(Mutex<(i64, HashMap<Voter, u32>)>);

impl Pace {
    pub(super) fn allows(&self, voter: Voter, per_minute: NonZeroU32, now: Timestamp) -> bool {
        let (minute, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(minute, now.as_second() / 60) != *minute {
            counts.clear();
        }
        let count = counts.entry(voter).or_default();
        *count = count.saturating_add(1);
        *count <= per_minute.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_voter_has_a_count_of_their_own_for_each_minute() {
        let pace = Pace::default();
        let allowed =
            [("ada", 60), ("ada", 119), ("bob", 119), ("ada", 120)].map(|(name, second)| {
                pace.allows(
                    Voter::named(name),
                    NonZeroU32::MIN,
                    Timestamp::from_second(second).unwrap(),
                )
            });
        assert_eq!(allowed, [true, false, true, true]);
    }
}
