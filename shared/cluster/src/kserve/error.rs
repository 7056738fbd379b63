//! What can go wrong on Kubernetes, and whose fault it is.

use std::time::Duration;

use tiltyard_domain::{
    failure::{Failure, Fault},
    sharing::LOAD_FAILED,
    text::{excerpt, with_sources},
};
use tiltyard_host::process::PASSING_FAULT;

/// 128 and SIGKILL, which is how the kernel ends a container that is out of memory.
const KILLED: i64 = 137;

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    #[error("the Kubernetes API does not answer: {0}")]
    Unavailable(String),
    #[error("Kubernetes refused: {0}")]
    Refused(String),
    #[error("Kubernetes has no place for InferenceServices: {0}")]
    Missing(String),
    #[error("the cluster does not accept the InferenceService: {0}")]
    Invalid(String),
    #[error("the InferenceService {0} exists, and is not this submission's")]
    NameTaken(String),
    #[error("the InferenceService {0} was deleted while it was starting")]
    Deleted(String),
    #[error("the InferenceService {name} failed to load: {why}")]
    LoadFailed { name: String, why: String, exit_code: Option<i64> },
    #[error("the InferenceService {name} was not ready within {}s: {why}", limit.as_secs())]
    NotReady { name: String, limit: Duration, why: String },
    #[error("the InferenceService {name} is still there after {}s, held by {finalizers:?}", limit.as_secs())]
    DoesNotGo { name: String, limit: Duration, finalizers: Vec<String> },
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            return Self::Unavailable(excerpt(&with_sources(&error)));
        };
        let message = excerpt(&status.message);
        match status.code {
            401 | 403 => Self::Refused(message),
            404 => Self::Missing(message),
            400 | 413 | 422 => Self::Invalid(message),
            _ => Self::Unavailable(message),
        }
    }
}

impl From<KubeError> for Failure {
    fn from(error: KubeError) -> Self {
        use Fault::{Operator, Passing};
        let (fault, code, remedy) = match &error {
            KubeError::Unavailable(_) => (
                Passing,
                "cluster_unavailable",
                "The operator should check the API server and KServe's webhook",
            ),
            KubeError::Refused(_) => (
                Operator,
                "cluster_refused",
                "The operator should check the Role, the overlay, and the namespace's quotas and policies",
            ),
            KubeError::Missing(_) => (
                Operator,
                "kserve_missing",
                "The operator should install KServe, and create TILTYARD_NAMESPACE",
            ),
            KubeError::Invalid(_) => (
                Operator,
                "invalid_service",
                "The operator should read `tiltyard render` and correct the overlay; then redeploy",
            ),
            KubeError::NameTaken(_) => (
                Operator,
                "name_taken",
                "Resubmit the model, or have the operator delete that object",
            ),
            KubeError::Deleted(_) => (Passing, "predictor_killed", "Redeploy it"),
            KubeError::LoadFailed { exit_code: Some(KILLED), .. } => {
                (Passing, "predictor_killed", "The operator should raise its memory in the overlay")
            }
            KubeError::LoadFailed { exit_code, .. } if *exit_code == Some(PASSING_FAULT.into()) => {
                (
                    Passing,
                    "load_interrupted",
                    "The operator should check that pods can reach the store",
                )
            }
            KubeError::LoadFailed { .. } => {
                (Operator, LOAD_FAILED, "Put that right, then redeploy or resubmit")
            }
            KubeError::NotReady { .. } => (
                Passing,
                "not_ready",
                "The operator should check that a node can take its pod, or raise TILTYARD_READY_LIMIT",
            ),
            KubeError::DoesNotGo { .. } => (
                Passing,
                "service_stuck",
                "The operator should check KServe's controller; then tear down again",
            ),
        };
        Self::new(fault, code, error, remedy)
    }
}
