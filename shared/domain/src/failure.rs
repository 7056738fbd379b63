//! Why work did not succeed, in the form that the log keeps and people read.

use std::{fmt, io::ErrorKind};

/// Who can put a failure right. Only `Passing` faults are retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Submitter,
    Operator,
    Passing,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}. {remedy}")]
pub struct Failure {
    pub fault: Fault,
    /// Stable, for programs to match on.
    pub code: String,
    pub cause: String,
    pub remedy: String,
}

impl Failure {
    pub fn new(fault: Fault, code: &str, cause: impl fmt::Display, remedy: &str) -> Self {
        let cause = cause.to_string().trim_end_matches(['.', ' ', '\n']).to_owned();
        Self { fault, code: code.to_owned(), cause, remedy: remedy.to_owned() }
    }

    /// For an error of this machine's own disk.
    pub fn of_disk(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        let (code, remedy) = match kind {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                ("disk_full", "The operator should free some space")
            }
            _ => ("disk_error", "The operator should check that the path exists and may be used"),
        };
        Self::new(Fault::Operator, code, cause, remedy)
    }

    /// Whether a stage waits for this to clear, with no cost in attempts, rather than failing.
    pub fn is_waited_out(&self) -> bool {
        const CODES: [&str; 9] = [
            "disk_full",
            "store_full",
            "storage_budget_full",
            "memory_budget_full",
            "service_down",
            "cluster_unavailable",
            "hub_rate_limited",
            "store_rate_limited",
            "member_pending",
        ];
        CODES.contains(&self.code.as_str())
    }

    /// What work returns when it stops because it was told to.
    pub fn cancelled() -> Self {
        Self::new(Fault::Passing, "cancelled", "the work was cancelled", "Start it again")
    }
}
