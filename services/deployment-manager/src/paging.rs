//! What every list of submissions needs.

use tiltyard_domain::{id::SubmissionId, submission::Submission};
use tiltyard_log::{Bus, LogError};

const PAGE_DEFAULT: usize = 100;
const PAGE_MAX: usize = 1000;
pub(crate) const CONCURRENT_READS: usize = 16;

pub(crate) fn page_size(asked: u32) -> usize {
    if asked == 0 { PAGE_DEFAULT } else { PAGE_MAX.min(asked as usize) }
}

/// `None` for one that only a newer Tiltyard can read.
pub(crate) async fn readable(bus: &Bus, id: &SubmissionId) -> Result<Option<Submission>, LogError> {
    match bus.events.submission(id).await {
        Err(LogError::Parked { .. }) => Ok(None),
        submission => submission.map(Some),
    }
}
