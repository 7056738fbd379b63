//! An InferenceService as the API server has it, and what its status means.

use kube::api::DynamicObject;
use serde_json::Value;
use tiltyard_domain::{event::Sequence, id::ServiceName, text::excerpt};

use super::names::{DEPLOYMENT_LABEL, SERVICE_LABEL};
use crate::launch::NEEDED_TOKENS_FLAG;

#[derive(Debug, Clone)]
pub struct Object {
    pub(super) name: String,
    pub(super) uid: String,
    /// `None` for one that is not Tiltyard's.
    pub(super) service: Option<ServiceName>,
    pub(super) deployment: Option<String>,
    /// What its predictor was launched for. One that 0.1.0 made does not say.
    pub(super) needed_tokens: Option<u32>,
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
    /// No pod can be made, as over a quota.
    PodRefused(String),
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
            needed_tokens: needed_tokens(&data["spec"]["predictor"]),
            finalizers: metadata.finalizers.unwrap_or_default(),
            is_being_deleted: metadata.deletion_timestamp.is_some(),
            address: data["status"]["address"]["url"].as_str().map(str::to_owned),
            state: State::of(&data["status"]),
        }
    }
}

impl Object {
    /// Its own label, if it may stay for a launch of that deployment.
    pub(super) fn deployment_to_keep(&self, wanted: Sequence, is_in_use: bool) -> Option<Sequence> {
        let own = self.deployment.as_ref()?.parse().ok().filter(|_| !self.is_being_deleted)?;
        let is_sound = matches!(self.state, State::Ready | State::Unready(_));
        (is_in_use || (is_sound && own >= wanted)).then_some(own)
    }
}

impl State {
    /// `UpToDate` is the schema's default, and `observedGeneration` is a child's, so neither is read.
    fn of(status: &Value) -> Self {
        let conditions = status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
        let condition = |kind| conditions.iter().find(|condition| condition["type"] == kind);
        let transition = status["modelStatus"]["transitionStatus"].as_str();
        // It is never cleared, so at other times it may be long out of date.
        let is_current = matches!(transition, Some("InvalidSpec" | "BlockedByFailedLoad"));
        let failure = &status["modelStatus"]["lastFailureInfo"];
        let accounts =
            [is_current.then_some(failure), condition("PredictorReady"), condition("Ready")];
        let mut accounts = accounts.into_iter().flatten().filter(|it| it["status"] != "True");
        let why = accounts.find_map(account).unwrap_or_else(|| match conditions {
            [] => "KServe's controller has not given it a status".to_owned(),
            _ => "KServe gives no reason".to_owned(),
        });
        match transition {
            Some("InvalidSpec") => Self::Invalid(why),
            _ if condition("Ready").is_some_and(|ready| ready["status"] == "True") => Self::Ready,
            Some("BlockedByFailedLoad") => {
                Self::LoadFailed { why, exit_code: failure["exitCode"].as_i64() }
            }
            _ if condition("PredictorReady").is_some_and(|it| it["reason"] == "FailedCreate") => {
                Self::PodRefused(why)
            }
            _ => Self::Unready(why),
        }
    }

    /// KServe reports on one container of a pod, and late. The pod itself says more, and at once.
    pub(super) fn of_pod(status: &Value) -> Option<Self> {
        let list = |field: &str| status[field].as_array().into_iter().flatten();
        let containers = || list("initContainerStatuses").chain(list("containerStatuses"));
        let failed = containers().find_map(|container| {
            let (end, _) = failed_run(container)?;
            let why = format!("the container {}: {}", container["name"].as_str()?, account(end)?);
            Some(Self::LoadFailed { why, exit_code: end["exitCode"].as_i64() })
        });
        let unscheduled = list("conditions").filter(|it| it["type"] == "PodScheduled");
        let held_up =
            containers().map(|container| &container["state"]["waiting"]).chain(unscheduled);
        failed.or_else(|| {
            held_up.filter(|it| it["message"].is_string()).find_map(account).map(Self::Unready)
        })
    }

    pub(super) fn trouble(&self) -> Option<&str> {
        match self {
            Self::Ready => None,
            Self::Unready(why)
            | Self::LoadFailed { why, .. }
            | Self::PodRefused(why)
            | Self::Invalid(why) => Some(why),
        }
    }
}

/// How a container ended, if it failed, and whether that is the run before its present one.
pub(super) fn failed_run(container: &Value) -> Option<(&Value, bool)> {
    let is_backing_off = container["state"]["waiting"]["reason"] == "CrashLoopBackOff";
    let end = &container[if is_backing_off { "lastState" } else { "state" }]["terminated"];
    end["exitCode"].as_i64().filter(|&code| code != 0).map(|_| (end, is_backing_off))
}

fn needed_tokens(predictor: &Value) -> Option<u32> {
    let containers = predictor["containers"].as_array()?.iter();
    let mut flags = containers.filter_map(|container| container["command"].as_array()).flatten();
    flags.find_map(|flag| flag.as_str()?.strip_prefix(NEEDED_TOKENS_FLAG)?.parse().ok())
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
    fn an_old_failure_does_not_hide_the_present_reason() {
        let status = json!({
            "conditions": [{"type": "Ready", "status": "False", "reason": "Present"}],
            "modelStatus": {"transitionStatus": "InProgress", "lastFailureInfo": {"message": "old"}},
        });
        assert_eq!(State::of(&status), State::Unready("Present".to_owned()));
    }

    #[test]
    fn a_pod_names_the_container_that_crashed_or_the_image_that_it_lacks() {
        let pod = |vllm| {
            json!({
                "initContainerStatuses": [{"name": "fetch", "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}],
                "containerStatuses": [vllm],
            })
        };
        let ended = json!({"terminated": {"exitCode": 1, "reason": "Error", "message": "a\nCUDA out of memory\n"}});
        let crashed = json!({"name": "vllm", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended});
        let why = "the container vllm: Error: CUDA out of memory".to_owned();
        assert_eq!(
            State::of_pod(&pod(crashed)),
            Some(State::LoadFailed { why, exit_code: Some(1) })
        );
        assert_eq!(
            State::of_pod(&pod(json!({"state": {"running": {}}, "lastState": ended}))),
            None
        );
        let unpulled =
            json!({"state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}});
        assert_eq!(
            State::of_pod(&pod(unpulled)),
            Some(State::Unready("ErrImagePull: not found".to_owned()))
        );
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
