//! What long work needs from whoever started it: somewhere to report, and word of when to stop.

use std::{
    io,
    path::Path,
    time::{Duration, Instant},
};

use tiltyard_domain::{failure::Failure, progress::Report};
use tiltyard_log::worker::Reporter;
use tokio_util::sync::CancellationToken;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) report: Reporter,
    pub(crate) cancel: CancellationToken,
}

impl Task {
    pub(crate) fn log(&self, text: impl Into<String>) {
        (self.report)(Report::info(text));
    }

    pub(crate) fn warn(&self, text: impl Into<String>) {
        (self.report)(Report::warning(text));
    }

    pub(crate) fn meter(&self, name: String, total_bytes: u64) -> Meter<'_> {
        Meter { task: self, name, done_bytes: 0, total_bytes, reported: Instant::now() }
    }
}

/// Reports progress, no more often than anyone can read it.
pub(crate) struct Meter<'a> {
    task: &'a Task,
    name: String,
    done_bytes: u64,
    total_bytes: u64,
    reported: Instant,
}

impl Meter<'_> {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.done_bytes += bytes as u64;
        if self.reported.elapsed() >= PROGRESS_INTERVAL {
            self.reported = Instant::now();
            let Self { done_bytes, total_bytes, .. } = *self;
            (self.task.report)(Report::Progress {
                task: self.name.clone(),
                done_bytes,
                total_bytes,
            });
        }
    }
}

pub(crate) fn disk_failure(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::of_disk(error.kind(), format!("cannot use {}: {error}", path.display()))
}
