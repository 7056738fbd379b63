//! The life of an experiment. This one table guards appends and drives replay.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It has an id, under which its chats and its submissions are being stored.
    Created,
    Running,
    Finished,
    Failed,
    Erasing,
    Erased,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// For the first time, or again with what it has gathered.
    Start,
    Conclude,
    Fail,
    RequestErasure,
    Erase,
}

impl Phase {
    /// `None` when the step cannot follow.
    pub fn after(self, step: Step) -> Option<Self> {
        use {Phase::*, Step::*};
        Some(match (self, step) {
            (Created | Running | Finished | Failed, Start) => Running,
            (Running, Conclude) => Finished,
            (Running, Fail) => Failed,
            // Even once it is erased, since text may have been on its way meanwhile.
            (_, RequestErasure) => Erasing,
            (Erasing, Erase) => Erased,
            (_, Start | Conclude | Fail | Erase) => return None,
        })
    }

    pub fn is_torn_down(self) -> bool {
        matches!(self, Self::Erasing | Self::Erased)
    }
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, Step::*};

    #[test]
    fn work_that_ends_after_a_teardown_does_not_revive_the_experiment() {
        for phase in [Erasing, Erased] {
            assert_eq!([Start, Conclude, Fail].map(|step| phase.after(step)), [None; 3]);
        }
    }
}
