//! What can go wrong with the Hub, and whose fault it is.

use std::{io, path::PathBuf, time::Duration};

use reqwest::{Response, StatusCode};
use tiltyard_domain::{
    failure::{Failure, Fault},
    text::excerpt,
};

use super::token::Holder;

/// The Hub counts requests in windows of five minutes.
const WAIT_MAX: Duration = Duration::from_mins(6);
/// Where a mirror does not say how long.
const WAIT_GUESS: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum HubError {
    #[error("the Hub does not have {what}, or it is private ({status})")]
    NotFound { what: String, status: StatusCode },
    #[error("{what} is gated")]
    Gated { what: String },
    #[error("the Hub token has characters that no token has")]
    MalformedToken(Holder),
    #[error("the Hub does not accept the token: {1}")]
    DeadToken(Holder, String),
    #[error("the Hub does not let the token do that: {1}")]
    NarrowToken(Holder, String),
    #[error("the Hub's allowance of downloads is spent: {1}")]
    AllowanceSpent(Holder, String),
    #[error("the Hub takes no more requests for {}s", .0.as_secs())]
    RateLimited(Duration),
    #[error("the Hub is unavailable: {0}")]
    Unavailable(String),
    #[error("{0} arrived with the wrong size or checksum")]
    Corrupted(String),
    #[error("cannot save {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
}

impl HubError {
    /// Of an answer that is no success. `holder` is that of the token, if one was sent.
    pub(super) fn of(response: &Response, what: &str, holder: Option<Holder>) -> Self {
        let header = |name| response.headers().get(name)?.to_str().ok();
        let (what, status) = (what.to_owned(), response.status());
        match (status.as_u16(), holder, header("x-error-message").map(excerpt)) {
            (429, ..) => Self::RateLimited(wait(header("ratelimit"), header("retry-after"))),
            // Without a token, the allowance is that of the machine's address.
            (402, _, said) => {
                Self::AllowanceSpent(holder.unwrap_or(Holder::Operator), said.unwrap_or(what))
            }
            (401 | 403, ..) if header("x-error-code") == Some("GatedRepo") => Self::Gated { what },
            (401, Some(holder), Some(said)) => Self::DeadToken(holder, said),
            (403, Some(holder), Some(said)) => Self::NarrowToken(holder, said),
            // Without a token the Hub answers 401 for a repository that does not exist.
            (401 | 403 | 404, ..) => Self::NotFound { what, status },
            _ => Self::Unavailable(format!("it answered {status} for {what}")),
        }
    }
}

/// From `RateLimit: "api";r=0;t=55`, or from `Retry-After: 55`.
fn wait(rate_limit: Option<&str>, retry_after: Option<&str>) -> Duration {
    let reset = rate_limit
        .and_then(|it| it.split([';', ',']).find_map(|part| part.trim().strip_prefix("t=")));
    let seconds = reset.or(retry_after).and_then(|seconds| seconds.trim().parse().ok());
    seconds.map_or(WAIT_GUESS, Duration::from_secs).clamp(Duration::from_secs(1), WAIT_MAX)
}

impl From<HubError> for Failure {
    fn from(error: HubError) -> Self {
        let of_token = |holder: &Holder, code, mend: &str| match holder {
            Holder::Submitter => (Fault::Submitter, code, format!("Give {mend} as hf_auth_token")),
            Holder::Operator => (
                Fault::Operator,
                code,
                format!("The operator should give {mend} as HF_TOKEN, or to `hf auth login`"),
            ),
        };
        let (fault, code, remedy) = match &error {
            HubError::NotFound { .. } => (
                Fault::Submitter,
                "repo_not_found",
                "Check the spelling of the name and the revision; a private repository needs hf_auth_token in the spec, or for an admin HF_TOKEN where Tiltyard runs".to_owned(),
            ),
            HubError::Gated { .. } => (
                Fault::Submitter,
                "repo_gated",
                "Accept its terms on the Hub, and give that account's token as hf_auth_token in the spec, or for an admin as HF_TOKEN where Tiltyard runs".to_owned(),
            ),
            HubError::MalformedToken(holder) | HubError::DeadToken(holder, _) => {
                of_token(holder, "invalid_token", "a valid token from the Hub's settings")
            }
            HubError::NarrowToken(holder, _) => {
                of_token(holder, "token_too_narrow", "a token that may read this repository")
            }
            HubError::AllowanceSpent(holder, _) => {
                of_token(holder, "hub_allowance_spent", "the token of an account that has some left")
            }
            HubError::RateLimited(_) => (
                Fault::Passing,
                "hub_rate_limited",
                "Try again then; with a token the limit is higher".to_owned(),
            ),
            HubError::Unavailable(_) => (
                Fault::Passing,
                "hub_unavailable",
                "Check the network and HF_ENDPOINT, then try again".to_owned(),
            ),
            HubError::Corrupted(_) => {
                (Fault::Passing, "download_corrupted", "Try again, or use another mirror".to_owned())
            }
            HubError::Disk { cause, .. } => return Self::of_disk(cause.kind(), &error),
        };
        Self::new(fault, code, error, &remedy)
    }
}
