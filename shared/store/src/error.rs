//! What can go wrong with stored artifacts, and whose fault it is.

use std::{
    io,
    path::{Path, PathBuf},
};

use tiltyard_domain::failure::{Failure, Fault};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Misconfigured(String),
    #[error("{0} is not in the store")]
    Missing(String),
    #[error("{0} holds what another installation or an earlier log stored")]
    Taken(String),
    #[error("the store asks for fewer requests, and refused to {0}")]
    RateLimited(String),
    #[error("the store's keys may not {action}: {detail}")]
    Forbidden { action: String, detail: String },
    #[error("the store has no room to {action}: {code}")]
    Full { action: String, code: String },
    #[error("the store refused to {action}: {detail}")]
    Refused { action: String, detail: String },
    #[error("the store failed to {action}: {detail}")]
    Unavailable { action: String, detail: String },
    #[error("cannot use {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{} {problem}", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error("the upload was cancelled")]
    Cancelled,
}

impl StoreError {
    pub(crate) fn disk(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Disk { path: path.to_owned(), cause }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        const MAKE_ROOM: &str = "The operator should tear down old submissions or raise the quota";
        const REBUILD: &str = "Resubmit the model, or quantize it again, to rebuild the artifact";
        let (fault, code, remedy) = match &error {
            StoreError::Cancelled => return Self::cancelled(),
            StoreError::Misconfigured(_) | StoreError::Refused { .. } => (
                Fault::Operator,
                "store_refused",
                "The operator should check the store's settings and keys",
            ),
            StoreError::Forbidden { .. } => (
                Fault::Operator,
                "store_refused",
                "The operator should allow them s3:GetObject, s3:PutObject, s3:DeleteObject and \
                 s3:AbortMultipartUpload on the objects, and s3:ListBucket and \
                 s3:ListBucketMultipartUploads on the buckets, as deploy/s3-policy.json does",
            ),
            StoreError::Taken(_) => {
                (Fault::Operator, "artifact_taken", "Resubmit the model, which gives it a free id")
            }
            StoreError::RateLimited(_) => (
                Fault::Passing,
                "store_rate_limited",
                "The operator should raise the store's rate limit",
            ),
            StoreError::Missing(_) => (Fault::Operator, "artifact_missing", REBUILD),
            StoreError::Damaged { .. } => (Fault::Operator, "artifact_damaged", REBUILD),
            StoreError::Full { .. } => (Fault::Operator, "store_full", MAKE_ROOM),
            StoreError::Unavailable { .. } => (
                Fault::Passing,
                "store_unavailable",
                "The operator should check that the store is up",
            ),
            StoreError::Disk { cause, .. } => return Self::of_disk(cause.kind(), &error),
        };
        Self::new(fault, code, error, remedy)
    }
}
