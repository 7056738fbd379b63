//! Inference services as KServe's InferenceServices.

mod addresses;
mod api;
mod error;
mod names;
mod object;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::Value;
use tiltyard_domain::{failure::Failure, id::ServiceName};
use tokio::time::Instant;

pub(crate) use self::api::connect;
use self::{
    addresses::Addresses,
    api::{InferenceServices, Sighting},
    object::State,
};
pub use self::{error::KubeError, names::Namespace, object::Object};
use crate::{CallError, Health, PredictorClient};

/// Marks an object as Tiltyard's, and says whose it is.
pub const SERVICE_LABEL: &str = "tiltyard/service";
/// Tells one deployment of a service from the next.
pub const DEPLOYMENT_LABEL: &str = "tiltyard/deployment";

const PROBE_LIMIT: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub struct KServe {
    api: Arc<InferenceServices>,
    namespace: Namespace,
    http: reqwest::Client,
    key: String,
    delete_limit: Duration,
    addresses: Addresses,
}

#[derive(Clone, Copy)]
pub struct StartLimits {
    pub ready: Duration,
    /// How long after a container first failed its failure is believed.
    pub load_grace: Duration,
}

impl KServe {
    pub(crate) fn new(
        client: kube::Client,
        namespace: Namespace,
        http: reqwest::Client,
        key: String,
        delete_limit: Duration,
    ) -> Self {
        let api = Arc::new(InferenceServices::new(client, &namespace));
        Self { api, namespace, http, key, delete_limit, addresses: Addresses::default() }
    }

    /// Applies `manifest`, and returns once its predictor has answered a real request.
    ///
    /// An object that an earlier attempt at this deployment left is taken over, so that a model
    /// goes on loading through a restart of the deployer. Any other goes first, on `permission`.
    pub async fn start(
        &self,
        service: &ServiceName,
        manifest: &Value,
        limits: StartLimits,
        permission: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let name = self.namespace.object_name(service);
        let found = self.api.look(&name).await?.object;
        permission.await?;
        if let Some(found) = found {
            if found.service.as_ref() != Some(service) {
                return Err(KubeError::NameTaken(name).into());
            }
            let deployment = manifest["metadata"]["labels"][DEPLOYMENT_LABEL].as_str();
            let is_sound =
                matches!(found.state, State::Ready | State::Unready(_)) && !found.is_being_deleted;
            if !is_sound || found.deployment.as_deref() != deployment {
                self.remove(&found).await?;
            }
        }
        let applied = self.api.apply(&name, manifest).await?;
        Ok(self.until_it_answers(service, &applied, limits).await?)
    }

    /// KServe reports no failure for a pod that never starts, so the deadline is our own.
    async fn until_it_answers(
        &self,
        service: &ServiceName,
        applied: &Object,
        limits: StartLimits,
    ) -> Result<(), KubeError> {
        let (name, deadline) = (applied.name.clone(), Instant::now() + limits.ready);
        let mut first_failure = None;
        loop {
            let sighting = self.api.look(&name).await;
            let is_late = Instant::now() >= deadline;
            let mut is_believed = || {
                is_late
                    || first_failure.get_or_insert_with(Instant::now).elapsed() >= limits.load_grace
            };
            let state = match sighting {
                Ok(ref sighting) => self.examine(service, applied, sighting).await?,
                Err(error) if is_late => return Err(error),
                Err(ref error) => State::Unready(error.to_string()),
            };
            match state {
                State::Ready => return Ok(()),
                State::Invalid(why) => return Err(KubeError::Invalid(why)),
                State::PodRefused(why) if is_believed() => return Err(KubeError::Refused(why)),
                State::LoadFailed { why, exit_code } if is_believed() => {
                    return Err(KubeError::LoadFailed { name, why, exit_code });
                }
                State::Unready(why) if is_late => {
                    return Err(KubeError::NotReady { name, limit: limits.ready, why });
                }
                _ => self.api.watch(&name, sighting.as_ref().ok()).await,
            }
        }
    }

    /// KServe's verdict, checked against the pods and against a real request.
    async fn examine(
        &self,
        service: &ServiceName,
        applied: &Object,
        sighting: &Sighting,
    ) -> Result<State, KubeError> {
        let same =
            sighting.object.as_ref().filter(|it| it.uid == applied.uid && !it.is_being_deleted);
        let object = same.ok_or_else(|| KubeError::Deleted(applied.name.clone()))?;
        Ok(match (&object.state, &object.address) {
            (State::Ready, None) => State::Unready("KServe gives it no address".to_owned()),
            (State::Ready, Some(url)) => match self.at(url, service).probe(PROBE_LIMIT).await {
                Ok(()) => State::Ready,
                Err(error) => State::Unready(format!("KServe calls it ready, but {error}")),
            },
            (State::Unready(_), _) => {
                self.api.state_of_pods(object).await.unwrap_or(object.state.clone())
            }
            (other, _) => other.clone(),
        })
    }

    pub(crate) async fn delete(&self, object: &Object) -> Result<(), KubeError> {
        self.api.delete(object).await
    }

    /// Returns once the object is gone, and its pods with it.
    pub(crate) async fn remove(&self, object: &Object) -> Result<(), KubeError> {
        self.api.delete(object).await?;
        let (limit, started) = (self.delete_limit, Instant::now());
        loop {
            let sighting = self.api.look(&object.name).await?;
            let Some(left) = sighting.object.as_ref().filter(|left| left.uid == object.uid) else {
                return Ok(());
            };
            if started.elapsed() >= limit {
                let Object { name, finalizers, .. } = left.clone();
                return Err(KubeError::DoesNotGo { name, limit, finalizers });
            }
            self.api.watch(&object.name, Some(&sighting)).await;
        }
    }

    pub(crate) async fn own(&self, service: &ServiceName) -> Result<Option<Object>, KubeError> {
        let found = self.api.look(&self.namespace.object_name(service)).await?.object;
        Ok(found.filter(|object| object.service.as_ref() == Some(service)))
    }

    pub(crate) async fn all(&self) -> Result<Vec<(ServiceName, Object)>, KubeError> {
        let labelled = self.api.labelled().await?.into_iter();
        Ok(labelled.filter_map(|object| Some((object.service.clone()?, object))).collect())
    }

    pub(crate) async fn health(
        &self,
        services: &[ServiceName],
        limit: Duration,
    ) -> Result<Vec<Health>, KubeError> {
        let all = self.api.labelled().await?;
        let by_name = HashMap::<_, _>::from_iter(all.iter().map(|object| (&object.name, object)));
        let health = async |service| {
            let found = by_name.get(&self.namespace.object_name(service));
            let Some(object) = found.filter(|object| !object.is_being_deleted) else {
                return Health::Gone("its InferenceService was deleted".to_owned());
            };
            match (object.state.trouble(), &object.address) {
                (None, _) => Health::Up,
                // KServe also calls it unready while a further pod waits for a node.
                (_, Some(url)) if self.at(url, service).ping(limit).await.is_ok() => Health::Up,
                (Some(why), _) => {
                    Health::Silent(format!("its InferenceService stayed unready: {why}"))
                }
            }
        };
        Ok(join_all(services.iter().map(health)).await)
    }

    pub(crate) async fn client(&self, service: &ServiceName) -> Result<PredictorClient, CallError> {
        let url = match self.addresses.get(service) {
            None => self.look_up(service).await.map_err(CallError::Unlocated)?,
            Some((url, is_due)) => {
                if is_due {
                    let (kserve, service) = (self.clone(), service.clone());
                    tokio::spawn(async move { kserve.look_up(&service).await });
                }
                Some(url)
            }
        };
        url.map(|url| self.at(&url, service)).ok_or_else(|| CallError::Down(service.clone()))
    }

    async fn look_up(&self, service: &ServiceName) -> Result<Option<String>, KubeError> {
        let url = self.own(service).await?.and_then(|object| object.address);
        self.addresses.set(service, url.clone());
        Ok(url)
    }

    fn at(&self, url: &str, service: &ServiceName) -> PredictorClient {
        PredictorClient::new(self.http.clone(), url.trim_end_matches('/'), service, &self.key)
    }
}
