//! Why a request is not carried out, and how gRPC says so.

use tiltyard_domain::{
    failure::{Failure, Fault},
    id::{Developer, SubmissionId},
    spec::Problems,
};
use tiltyard_log::{LogError, Unavailable};
use tonic::{Response, Status};

#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error(transparent)]
    Rejected(#[from] Problems),
    #[error(
        "{developer} has the {quota} models that the quota allows, inactive ones included; tear one down, or have the operator raise TILTYARD_MODEL_QUOTA"
    )]
    OverQuota { developer: Developer, quota: usize },
    #[error(
        "that takes {needed} new submissions, and the quota leaves room for {room}; compare fewer, tear some down, or have the operator raise TILTYARD_MODEL_QUOTA"
    )]
    NoRoomInQuota { needed: usize, room: usize },
    #[error(
        "{developer} has the {quota} experiments that the quota allows, finished ones included; tear one down, or have the operator raise TILTYARD_EXPERIMENT_QUOTA"
    )]
    OverExperimentQuota { developer: Developer, quota: usize },
    #[error(
        "that is another developer's; use their key, or an admin token, which an admin makes with `tiltyard keys create NAME --admin`"
    )]
    NotYours,
    /// As another service reported it.
    #[error("{}: {}", .0.code, .0)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Log(#[from] LogError),
}

impl From<Unavailable> for RequestError {
    fn from(error: Unavailable) -> Self {
        Self::Log(error.into())
    }
}

impl From<RequestError> for Status {
    fn from(error: RequestError) -> Self {
        let status = match &error {
            RequestError::Rejected(_) => Self::invalid_argument,
            RequestError::OverQuota { .. }
            | RequestError::NoRoomInQuota { .. }
            | RequestError::OverExperimentQuota { .. } => Self::resource_exhausted,
            RequestError::NotYours => Self::permission_denied,
            RequestError::Failed(failure) => match failure.fault {
                Fault::Submitter => Self::invalid_argument,
                Fault::Operator => Self::failed_precondition,
                Fault::Passing => Self::unavailable,
            },
            RequestError::Log(LogError::NotFound(_)) => Self::not_found,
            RequestError::Log(LogError::Refused(_) | LogError::Parked { .. }) => {
                Self::failed_precondition
            }
            RequestError::Log(LogError::Unavailable(_)) => Self::unavailable,
            RequestError::Log(LogError::Contended(_)) => Self::aborted,
        };
        status(error.to_string())
    }
}

pub(crate) fn to_status(error: impl Into<RequestError>) -> Status {
    error.into().into()
}

pub(crate) type Answer<T> = Result<Response<T>, Status>;

pub(crate) fn parse_id(id: &str) -> Result<SubmissionId, Status> {
    id.parse().map_err(|error| Status::invalid_argument(format!("{error}")))
}
