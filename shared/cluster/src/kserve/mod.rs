//! Inference services as KServe's InferenceServices.

mod addresses;
mod api;
mod error;
mod names;
mod object;
pub(crate) mod template;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, join_all};
use tiltyard_domain::{failure::Failure, id::ServiceName};
use tiltyard_serving::{CallError, Locator, PredictorClient, Target};
use tokio::time::Instant;

use self::template::Templater;

pub(crate) use self::api::connect;
use self::{
    addresses::Addresses,
    api::{InferenceServices, Sighting},
    object::State,
};
pub use self::{error::KubeError, names::Namespace, object::Object};
use crate::{health::Health, launch::Launch};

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
pub(crate) struct StartLimits {
    pub(crate) ready: Duration,
    /// How long after a container first failed its failure is believed.
    pub(crate) load_grace: Duration,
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

    /// Applies the launch, and returns once its predictor has answered a real request.
    ///
    /// An object that is in use, or that was made for this deployment, is taken over. So a model
    /// goes on loading through a restart of the deployer. Any other goes first, on `permission`.
    pub(crate) async fn start(
        &self,
        launch: &Launch,
        templater: &Templater,
        limits: StartLimits,
        permission: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let (name, mut launch) = (self.namespace.object_name(&launch.service), launch.clone());
        let found = self.api.look(&name).await?.object;
        permission.await?;
        if let Some(found) = found {
            if found.service.as_ref() != Some(&launch.service) {
                return Err(KubeError::NameTaken(name).into());
            }
            match found.deployment_to_keep(launch.deployment, launch.is_in_use) {
                // Another label would replace its pods.
                Some(deployment) => launch.deployment = deployment,
                None => self.remove(&found).await?,
            }
        }
        let applied = self.api.apply(&name, &templater.render(&launch)?).await?;
        Ok(self.until_it_answers(&launch, &applied, limits).await?)
    }

    /// Applies the launch if its object is there and is larger. KServe then replaces the pods in turn.
    pub(crate) async fn shrink(
        &self,
        launch: &Launch,
        templater: &Templater,
    ) -> Result<(), Failure> {
        let Some(found) = self.own(&launch.service).await? else { return Ok(()) };
        if found.needed_tokens > Some(launch.caches.needed_tokens)
            && let Some(deployment) = found.deployment_to_keep(launch.deployment, true)
        {
            let object = templater.render(&Launch { deployment, ..launch.clone() })?;
            self.api.apply(&found.name, &object).await?;
        }
        Ok(())
    }

    /// KServe reports no failure for a pod that never starts, so the deadline is our own.
    async fn until_it_answers(
        &self,
        launch: &Launch,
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
                Ok(ref sighting) => self.examine(launch, applied, sighting).await?,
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
        launch: &Launch,
        applied: &Object,
        sighting: &Sighting,
    ) -> Result<State, KubeError> {
        let same =
            sighting.object.as_ref().filter(|it| it.uid == applied.uid && !it.is_being_deleted);
        let object = same.ok_or_else(|| KubeError::Deleted(applied.name.clone()))?;
        Ok(match (&object.state, &object.address) {
            (State::Ready, None) => State::Unready("KServe gives it no address".to_owned()),
            (State::Ready, Some(url)) => match self.probe(url, launch).await {
                Ok(true) => State::Ready,
                Ok(false) => {
                    State::Unready("its pods have not yet been replaced by larger ones".to_owned())
                }
                Err(error) => State::Unready(format!("KServe calls it ready, but {error}")),
            },
            (State::Unready(_), _) => {
                self.api.state_of_pods(object).await.unwrap_or(object.state.clone())
            }
            (other, _) => other.clone(),
        })
    }

    /// Returns whether the pod that answered is large enough.
    async fn probe(&self, url: &str, launch: &Launch) -> Result<bool, CallError> {
        let client = self.at(url, &launch.service)?;
        let needed_tokens = client.needed_tokens(PROBE_LIMIT).await?;
        // With other submissions' requests in its queue, it may have no place for this one.
        if !launch.is_in_use {
            client.probe(launch.model.is_some(), PROBE_LIMIT).await?;
        }
        Ok(needed_tokens.is_none_or(|tokens| tokens >= launch.caches.needed_tokens.into()))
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
                (_, Some(url))
                    if async { self.at(url, service)?.ping(limit).await }.await.is_ok() =>
                {
                    Health::Up
                }
                (Some(why), _) => {
                    Health::Silent(format!("its InferenceService stayed unready: {why}"))
                }
            }
        };
        Ok(join_all(services.iter().map(health)).await)
    }

    async fn client(&self, service: &ServiceName) -> Result<PredictorClient, CallError> {
        let url = match self.addresses.get(service) {
            None => {
                self.look_up(service).await.map_err(|error| CallError::Unavailable(error.into()))?
            }
            Some((url, is_due)) => {
                if is_due {
                    let (kserve, service) = (self.clone(), service.clone());
                    tokio::spawn(async move { kserve.look_up(&service).await });
                }
                Some(url)
            }
        };
        self.at(&url.ok_or_else(|| CallError::Down(service.clone()))?, service)
    }

    async fn look_up(&self, service: &ServiceName) -> Result<Option<String>, KubeError> {
        let url = self.own(service).await?.and_then(|object| object.address);
        self.addresses.set(service, url.clone());
        Ok(url)
    }

    fn at(&self, url: &str, service: &ServiceName) -> Result<PredictorClient, CallError> {
        PredictorClient::new(self.http.clone(), url, service, &self.key)
    }
}

impl Locator for KServe {
    fn locate<'a>(
        &'a self,
        target: &'a Target,
    ) -> BoxFuture<'a, Result<PredictorClient, CallError>> {
        Box::pin(self.client(&target.service))
    }

    fn is_loaded(&self, _: &Target) -> bool {
        true
    }
}
