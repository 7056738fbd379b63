//! An InferenceService as the API server has it, and what its status means.

use kube::api::DynamicObject;
use serde_json::Value;
use tiltyard_domain::{failure::excerpt, id::ServiceName};

use super::{DEPLOYMENT_LABEL, SERVICE_LABEL};

#[derive(Debug, Clone)]
pub struct Object {
    pub(super) name: String,
    pub(super) uid: String,
    /// `None` for one that is not Tiltyard's.
    pub(super) service: Option<ServiceName>,
    pub(super) deployment: Option<String>,
    pub(super) finalizers: Vec<String>,
    pub(super) is_being_deleted: bool,
    /// Inside the cluster.
    pub(super) address: Option<String>,
    pub(super) state: State,
}

/// Each text is the cluster's own account.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum State {
    Ready,
    Unready(String),
    /// KServe says so after one error of a container, and the next start may go well.
    LoadFailed {
        why: String,
        exit_code: Option<i64>,
    },
    Invalid(String),
}

impl From<DynamicObject> for Object {
    fn from(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let mut labels = metadata.labels.unwrap_or_default();
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            service: labels.get(SERVICE_LABEL).and_then(|name| ServiceName::parse(name)),
            deployment: labels.remove(DEPLOYMENT_LABEL),
            finalizers: metadata.finalizers.unwrap_or_default(),
            is_being_deleted: metadata.deletion_timestamp.is_some(),
            address: data["status"]["address"]["url"].as_str().map(str::to_owned),
            state: State::of(&data["status"]),
        }
    }
}

impl State {
    /// `UpToDate` is the schema's default, and `observedGeneration` is a child's, so neither is read.
    fn of(status: &Value) -> Self {
        let conditions = status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
        let condition = |kind| conditions.iter().find(|condition| condition["type"] == kind);
        let failure = &status["modelStatus"]["lastFailureInfo"];
        let accounts = [Some(failure), condition("PredictorReady"), condition("Ready")];
        let mut accounts = accounts.into_iter().flatten().filter(|it| it["status"] != "True");
        let why = accounts.find_map(account).unwrap_or_else(|| match conditions {
            [] => "KServe's controller has not given it a status".to_owned(),
            _ => "KServe gives no reason".to_owned(),
        });
        match status["modelStatus"]["transitionStatus"].as_str() {
            Some("InvalidSpec") => Self::Invalid(why),
            _ if condition("Ready").is_some_and(|ready| ready["status"] == "True") => Self::Ready,
            Some("BlockedByFailedLoad") => {
                Self::LoadFailed { why, exit_code: failure["exitCode"].as_i64() }
            }
            _ => Self::Unready(why),
        }
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        match self {
            Self::Ready => None,
            Self::Unready(why) | Self::LoadFailed { why, .. } | Self::Invalid(why) => Some(why),
        }
    }
}

/// A container's message is the end of its log, whose last line says most.
fn account(of: &Value) -> Option<String> {
    let parts = [&of["reason"], &of["message"]].map(|part| part.as_str()?.trim().lines().last());
    let parts =
        Vec::from_iter(parts.into_iter().flatten().map(|part| part.trim_start_matches("error: ")));
    (!parts.is_empty()).then(|| excerpt(&parts.join(": ")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_schemas_default_of_up_to_date_is_not_readiness() {
        let state = State::of(&json!({"modelStatus": {"transitionStatus": "UpToDate"}}));
        assert!(matches!(state, State::Unready(why) if why.contains("controller")));
    }

    #[test]
    fn a_copy_that_fails_beside_a_ready_one_leaves_the_service_ready() {
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "modelStatus": {"transitionStatus": "BlockedByFailedLoad"},
        });
        assert_eq!(State::of(&status), State::Ready);
    }

    #[test]
    fn a_ready_predictor_does_not_hide_why_its_route_is_not() {
        let status = json!({"conditions": [
            {"type": "PredictorReady", "status": "True", "reason": "NewReplicaSetAvailable"},
            {"type": "Ready", "status": "False", "reason": "NoIngress", "message": "no class"},
        ]});
        assert_eq!(State::of(&status), State::Unready("NoIngress: no class".to_owned()));
    }
}
