//! What can go wrong in starting or stopping a predictor, and whose fault it is.

use std::{
    io::{self, ErrorKind},
    path::PathBuf,
    process::ExitStatus,
};

use tiltyard_domain::{
    failure::{Failure, Fault},
    id::ServiceName,
    sharing::LOAD_FAILED,
};
use tiltyard_host::process::PASSING_FAULT;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("cannot run {}: {cause}", program.display())]
    CannotStart { program: PathBuf, cause: io::Error },
    #[error("the predictor stopped while loading ({status}): {}", last_words.as_deref().unwrap_or("its log is empty"))]
    Exited { status: ExitStatus, last_words: Option<String> },
    #[error("vLLM failed at its first request, with {0}")]
    VllmFailed(String),
    #[error("the predictor of {0} does not stop")]
    DoesNotStop(ServiceName),
    #[error("cannot keep track of the inference service: {0}")]
    Disk(#[from] io::Error),
}

impl From<ProcessError> for Failure {
    fn from(error: ProcessError) -> Self {
        let (fault, code, remedy) = match &error {
            ProcessError::CannotStart { .. } => (
                Fault::Operator,
                "predictor_missing",
                "The operator should install all of Tiltyard's binaries in one folder",
            ),
            // That code is the predictor's own verdict, and another start would repeat it.
            ProcessError::Exited { status, .. }
                if status
                    .code()
                    .is_some_and(|code| code != 0 && code != i32::from(PASSING_FAULT)) =>
            {
                (Fault::Operator, LOAD_FAILED, "Put that right, then redeploy or resubmit")
            }
            ProcessError::Exited { status, .. } if status.code() == Some(PASSING_FAULT.into()) => (
                Fault::Passing,
                "load_interrupted",
                "The operator should check that the store is up",
            ),
            ProcessError::Exited { .. } => (
                Fault::Passing,
                "predictor_killed",
                "The operator should check that there is memory for the model",
            ),
            ProcessError::VllmFailed(_) => {
                (Fault::Operator, LOAD_FAILED, "Put that right, then redeploy or resubmit")
            }
            ProcessError::DoesNotStop(_) => (
                Fault::Passing,
                "service_stuck",
                "The operator should end that process; then tear down again",
            ),
            // Its folder went while it was starting.
            ProcessError::Disk(cause) if cause.kind() == ErrorKind::NotFound => {
                (Fault::Passing, "predictor_killed", "Redeploy it")
            }
            ProcessError::Disk(cause) => return Self::of_disk(cause.kind(), &error),
        };
        Self::new(fault, code, error, remedy)
    }
}
