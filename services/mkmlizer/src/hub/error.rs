//! What can go wrong with the Hub, and whose fault it is.

use std::{io, path::PathBuf};

use reqwest::StatusCode;
use tiltyard_domain::failure::{Failure, Fault};

#[derive(Debug, thiserror::Error)]
pub(crate) enum HubError {
    #[error("the Hub does not have {what}, or it is private ({status})")]
    NotFound { what: String, status: StatusCode },
    #[error("{what} is gated")]
    Gated { what: String },
    #[error("the Hub token has characters that no token has")]
    MalformedToken,
    #[error("the Hub is unavailable: {0}")]
    Unavailable(String),
    #[error("{0} arrived with the wrong size or checksum")]
    Corrupted(String),
    #[error("cannot save {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
}

impl From<HubError> for Failure {
    fn from(error: HubError) -> Self {
        let (fault, code, remedy) = match &error {
            HubError::NotFound { .. } => (
                Fault::Submitter,
                "repo_not_found",
                "Check the spelling of the name and the revision; a private repository needs hf_auth_token in the spec, or HF_TOKEN where Tiltyard runs",
            ),
            HubError::Gated { .. } => (
                Fault::Submitter,
                "repo_gated",
                "Accept its terms on the Hub, and give that account's token as hf_auth_token in the spec, or as HF_TOKEN where Tiltyard runs",
            ),
            HubError::MalformedToken => (
                Fault::Submitter,
                "invalid_token",
                "Copy it from the Hub's settings again, into hf_auth_token or HF_TOKEN",
            ),
            HubError::Unavailable(_) => (
                Fault::Passing,
                "hub_unavailable",
                "Check the network and HF_ENDPOINT, then try again",
            ),
            HubError::Corrupted(_) => {
                (Fault::Passing, "download_corrupted", "Try again, or use another mirror")
            }
            HubError::Disk { cause, .. } => return Self::of_disk(cause.kind(), &error),
        };
        Self::new(fault, code, error, remedy)
    }
}
