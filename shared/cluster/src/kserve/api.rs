//! The few calls to the API server that everything else is built from.

use std::{path::Path, time::Duration};

use anyhow::Context;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, LogParams, Patch,
        PatchParams, Preconditions, WatchParams,
    },
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    error::KubeError,
    names::{DEPLOYMENT_LABEL, Namespace, SERVICE_LABEL},
    object::{Object, State, failed_run},
    template::vllm::CONTAINER,
};
use crate::vllm::root_cause;

const CALL_LIMIT: Duration = Duration::from_secs(30);
/// A watch can miss news, so it is never trusted for longer than this.
const WATCH_SECONDS: u32 = 5;
/// The cause of a failed start is near the beginning.
const LOG_MAX_BYTES: i64 = 2 << 20;
/// However busy an object is, or however quickly a watch fails.
const LOOK_INTERVAL_MIN: Duration = Duration::from_millis(250);
/// An API server that has just started refuses everyone, until it has read its roles and its CRDs.
const START_UP_DELAYS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];

/// Never reads the user's own kubeconfig, which may name any cluster.
pub(crate) async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            let options = KubeConfigOptions::default();
            let read = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
            read.await.with_context(|| format!("cannot use TILTYARD_KUBECONFIG, {}", path.display()))?
        }
        None => Config::incluster().context(
            "this is not a pod with a service account; set TILTYARD_KUBECONFIG, or use the local backend",
        )?,
    };
    Ok(Client::try_from(config)?)
}

pub(super) struct InferenceServices {
    services: Api<DynamicObject>,
    pods: Api<DynamicObject>,
    logs: Api<Pod>,
}

/// One name at one moment.
pub(super) struct Sighting {
    pub(super) object: Option<Object>,
    version: String,
}

impl InferenceServices {
    pub(super) fn new(client: Client, namespace: &Namespace) -> Self {
        let api = |group, version, kind| {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            Api::namespaced_with(client.clone(), &namespace.to_string(), &resource)
        };
        Self {
            services: api("serving.kserve.io", "v1beta1", "InferenceService"),
            pods: api("", "v1", "Pod"),
            logs: Api::namespaced(client.clone(), &namespace.to_string()),
        }
    }

    pub(super) async fn labelled(&self) -> Result<Vec<Object>, KubeError> {
        let ours = ListParams::default().labels(SERVICE_LABEL);
        Ok(call(|| self.services.list(&ours)).await?.items.into_iter().map(Into::into).collect())
    }

    /// By a list, because the 404 of a get could also mean that KServe is missing.
    pub(super) async fn look(&self, name: &str) -> Result<Sighting, KubeError> {
        let named = ListParams::default().fields(&selector(name));
        let mut list = call(|| self.services.list(&named)).await?;
        let version = list.metadata.resource_version.unwrap_or_default();
        Ok(Sighting { object: list.items.pop().map(Into::into), version })
    }

    /// What is wrong with one of its pods, to which KServe copies its labels.
    pub(super) async fn state_of_pods(&self, object: &Object) -> Option<State> {
        let (service, deployment) = object.service.as_ref().zip(object.deployment.as_ref())?;
        let own = ListParams::default()
            .labels(&format!("{SERVICE_LABEL}={service},{DEPLOYMENT_LABEL}={deployment}"));
        let pods = call(|| self.pods.list(&own))
            .await
            .inspect_err(|error| tracing::warn!("{error}"))
            .ok()?;
        let mut live = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let (pod, mut state) =
            live.find_map(|pod| Some((pod, State::of_pod(&pod.data["status"])?)))?;
        if let State::LoadFailed { why, .. } = &mut state
            && let Some(cause) = self.root_cause_of_vllm(pod).await
        {
            *why = format!("the container {CONTAINER}: {cause}");
        }
        Some(state)
    }

    /// A pod's status has only the end of the log, which says to look further up.
    async fn root_cause_of_vllm(&self, pod: &DynamicObject) -> Option<String> {
        let containers = pod.data["status"]["containerStatuses"].as_array()?;
        let (_, previous) = failed_run(containers.iter().find(|it| it["name"] == CONTAINER)?)?;
        let which = LogParams {
            container: Some(CONTAINER.to_owned()),
            previous,
            limit_bytes: Some(LOG_MAX_BYTES),
            ..LogParams::default()
        };
        let log =
            timeout(CALL_LIMIT, self.logs.logs(pod.metadata.name.as_ref()?, &which)).await.ok()?;
        root_cause(&log.inspect_err(|error| tracing::warn!(%error, "cannot read vLLM's log")).ok()?)
    }

    /// Returns when the object may have changed since it was seen.
    pub(super) async fn watch(&self, name: &str, since: Option<&Sighting>) {
        let earliest = Instant::now() + LOOK_INTERVAL_MIN;
        let named = WatchParams::default().fields(&selector(name)).timeout(WATCH_SECONDS);
        let news =
            async { self.services.watch(&named, &since?.version).await.ok()?.boxed().next().await };
        timeout(Duration::from_secs(WATCH_SECONDS.into()), Box::pin(news)).await.ok();
        sleep_until(earliest).await;
    }

    pub(super) async fn apply(&self, name: &str, manifest: &Value) -> Result<Object, KubeError> {
        let (how, patch) =
            (PatchParams::apply("tiltyard").force().validation_strict(), Patch::Apply(manifest));
        let apply = || async {
            self.services.patch(name, &how, &patch).await.map_err(|mut error| {
                // A field that the schema lacks gets a 500. A real fault of the server gives a reason.
                if let kube::Error::Api(status) = &mut error
                    && status.code == 500
                    && status.reason.is_empty()
                {
                    status.code = 422;
                }
                error
            })
        };
        Ok(call(apply).await?.into())
    }

    /// That very object, and not a later one of its name. It stays until its pods have gone.
    pub(super) async fn delete(&self, object: &Object) -> Result<(), KubeError> {
        let only = Preconditions { uid: Some(object.uid.clone()), resource_version: None };
        let how = DeleteParams::foreground().preconditions(only);
        let delete = || async {
            match self.services.delete(&object.name, &how).await {
                Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
                    Ok(())
                }
                result => result.map(drop),
            }
        };
        call(delete).await
    }
}

async fn call<T, F: Future<Output = kube::Result<T>>>(
    request: impl Fn() -> F,
) -> Result<T, KubeError> {
    let mut delays = START_UP_DELAYS.into_iter();
    loop {
        let silent =
            |_| KubeError::Unavailable(format!("no answer within {}s", CALL_LIMIT.as_secs()));
        let result = timeout(CALL_LIMIT, Box::pin(request()))
            .await
            .map_err(silent)?
            .map_err(KubeError::from);
        match (&result, delays.next()) {
            (Err(KubeError::Refused(_) | KubeError::Missing(_)), Some(delay)) => sleep(delay).await,
            _ => return result,
        }
    }
}

fn selector(name: &str) -> String {
    format!("metadata.name={name}")
}
