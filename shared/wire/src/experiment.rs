//! The words for where an experiment stands.

use tiltyard_domain::experiment::{Outcome, Phase};

use crate::experiments;

impl From<Phase> for experiments::Phase {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Created => Self::Created,
            Phase::Running => Self::Running,
            Phase::Finished => Self::Finished,
            Phase::Failed => Self::Failed,
            Phase::Erasing => Self::Erasing,
            Phase::Erased => Self::Erased,
        }
    }
}

impl From<Outcome> for experiments::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Winner => Self::Winner,
            Outcome::Tie => Self::Tie,
            Outcome::Undecided => Self::Undecided,
        }
    }
}
