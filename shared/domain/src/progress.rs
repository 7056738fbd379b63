//! What running work tells the people who watch it. None of it is a fact.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// Kept in the submission's log.
    Line { level: Level, text: String },
    /// Shown to whoever is watching now, and not kept.
    Progress { task: String, done_bytes: u64, total_bytes: u64 },
}

/// A line from one of our programs that works for another: reports, and then what came of the work.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Said<T> {
    Report(Report),
    Result { result: T },
}

impl Report {
    pub fn info(text: impl Into<String>) -> Self {
        Self::Line { level: Level::Info, text: text.into() }
    }

    pub fn warning(text: impl Into<String>) -> Self {
        Self::Line { level: Level::Warning, text: text.into() }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self::Line { level: Level::Error, text: text.into() }
    }
}
