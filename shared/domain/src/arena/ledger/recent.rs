//! The latest battles that have a vote. It is all that stops repeats, and it has a fixed size: a
//! battle old enough to have been forgotten takes no vote at all.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::Voter;

const MICROS_PER_MINUTE: i64 = 60_000_000;

/// What is remembered of a vote. Older battles sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trace {
    /// When the battle was played, since 1970.
    pub micros: i64,
    /// A digest of its id.
    pub battle: u64,
    pub voter: Option<Voter>,
}

impl Trace {
    fn sitting(&self) -> Option<(Voter, i64)> {
        Some((self.voter?, self.micros.div_euclid(MICROS_PER_MINUTE)))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Recent {
    traces: BTreeSet<Trace>,
    battles: HashSet<u64>,
    /// The votes of each voter on the battles of each minute.
    sittings: HashMap<(Voter, i64), u32>,
    /// The time of the newest battle that has been forgotten.
    horizon: Option<i64>,
}

impl Recent {
    /// About five hours of the million votes a day that Chaiverse had, in about 15 MB.
    pub const CAPACITY: usize = 200_000;

    pub fn restore(traces: impl IntoIterator<Item = Trace>, horizon: Option<i64>) -> Self {
        let mut recent = Self { horizon, ..Self::default() };
        traces.into_iter().for_each(|trace| recent.remember(trace));
        recent
    }

    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        self.traces.iter()
    }

    pub fn horizon(&self) -> Option<i64> {
        self.horizon
    }

    pub(super) fn has(&self, trace: &Trace) -> bool {
        self.battles.contains(&trace.battle)
    }

    pub(super) fn may_have_forgotten(&self, trace: &Trace) -> bool {
        Some(trace.micros) <= self.horizon
    }

    /// The votes of this voter on battles of the same minute.
    pub(super) fn pace(&self, trace: &Trace) -> u32 {
        trace.sitting().and_then(|sitting| self.sittings.get(&sitting)).copied().unwrap_or(0)
    }

    pub(super) fn remember(&mut self, trace: Trace) {
        if !self.battles.insert(trace.battle) {
            return;
        }
        self.traces.insert(trace);
        if let Some(sitting) = trace.sitting() {
            *self.sittings.entry(sitting).or_default() += 1;
        }
        if self.traces.len() > Self::CAPACITY {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        let Some(oldest) = self.traces.pop_first() else { return };
        self.battles.remove(&oldest.battle);
        self.horizon = self.horizon.max(Some(oldest.micros));
        if let Some(sitting) = oldest.sitting()
            && let Some(votes) = self.sittings.remove(&sitting).filter(|votes| *votes > 1)
        {
            self.sittings.insert(sitting, votes - 1);
        }
    }
}
