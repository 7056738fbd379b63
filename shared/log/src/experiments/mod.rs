//! What is kept of experiments: their facts for ever, their text until it is erased, and their progress.

mod facts;
mod progress;
mod transcripts;

pub use self::{
    facts::{Experiment, ExperimentLog, Experiments},
    progress::ProgressBoard,
    transcripts::Transcripts,
};
