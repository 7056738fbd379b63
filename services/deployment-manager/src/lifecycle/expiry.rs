//! When a failed or inactive submission is torn down, where the operator has asked for that.
//!
//! Nobody can tell a month's pause from a clock that is a month ahead. So the time at rest is not
//! read off the clock, but counted while the manager runs. Losing the count only delays a teardown.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tiltyard_domain::{
    id::SubmissionId,
    submission::{Status, Submission},
};
use tiltyard_host::{DataDir, settings::positive_duration};

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Limits {
    /// Tears a failed submission down after the platform has run so long [default: never]
    #[arg(long, env = "TILTYARD_KEEP_FAILED", value_name = "TIME", value_parser = positive_duration)]
    keep_failed: Option<Duration>,
    /// The same for an inactive one [default: never]
    #[arg(long, env = "TILTYARD_KEEP_INACTIVE", value_name = "TIME", value_parser = positive_duration)]
    keep_inactive: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Expiry {
    limits: Limits,
    file: PathBuf,
    count: Arc<Mutex<Count>>,
}

struct Count {
    taken: Instant,
    /// By id.
    rests: BTreeMap<String, Rest>,
}

#[derive(Serialize, Deserialize)]
struct Rest {
    /// The time of the submission's latest fact. Another starts the count again.
    since: Timestamp,
    length: Duration,
}

impl Count {
    fn rest_of(&self, submission: &Submission) -> Duration {
        let rest = self.rests.get(submission.accepted.id.as_str());
        let rest = rest.filter(|rest| rest.since == submission.updated_at);
        rest.map_or(Duration::ZERO, |rest| rest.length + self.taken.elapsed())
    }
}

impl Expiry {
    pub(crate) fn open(limits: Limits, data_dir: &DataDir) -> Self {
        let file = data_dir.expiry_file();
        let rests =
            serde_json::from_slice(&fs::read(&file).unwrap_or_default()).unwrap_or_default();
        Self { limits, file, count: Arc::new(Mutex::new(Count { taken: Instant::now(), rests })) }
    }

    /// How long it is kept; `None` for ever.
    pub(crate) fn limit(
        &self,
        submission: &Submission,
        promoted: Option<&SubmissionId>,
    ) -> Option<Duration> {
        let is_spared = submission.is_pinned || promoted == Some(&submission.accepted.id);
        match submission.status {
            _ if is_spared || submission.teardowns > 0 => None,
            Status::Failed => self.limits.keep_failed,
            Status::Inactive => self.limits.keep_inactive,
            Status::Pending | Status::Deployed | Status::TornDown => None,
        }
    }

    pub(crate) fn time_left(
        &self,
        submission: &Submission,
        promoted: Option<&SubmissionId>,
    ) -> Option<Duration> {
        let count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        Some(self.limit(submission, promoted)?.saturating_sub(count.rest_of(submission)))
    }

    /// Adds the time since the last call.
    pub(crate) fn count(&self, live: &[Submission], promoted: Option<&SubmissionId>) {
        let mut count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        let resting = live.iter().filter(|one| self.limit(one, promoted).is_some());
        let rests = BTreeMap::from_iter(resting.map(|one| {
            (
                one.accepted.id.to_string(),
                Rest { since: one.updated_at, length: count.rest_of(one) },
            )
        }));
        let is_news = !(rests.is_empty() && count.rests.is_empty());
        *count = Count { taken: Instant::now(), rests };
        if is_news && let Err(error) = self.save(&count) {
            tracing::warn!(%error, "cannot save how long submissions have been at rest");
        }
    }

    fn save(&self, count: &Count) -> std::io::Result<()> {
        let unplaced = self.file.with_extension("new");
        fs::write(&unplaced, serde_json::to_vec(&count.rests)?)?;
        fs::rename(unplaced, &self.file)
    }
}
