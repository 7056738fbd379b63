//! Finding and stopping inference services, on either back end.

use std::{sync::Arc, time::Duration};

use tiltyard_domain::{failure::Failure, id::ServiceName, sharing};
use tiltyard_log::{Catalog, Service, Unavailable};
use tiltyard_serving::{EndpointSettings, Locator, Router};

use crate::{health::Health, kserve, local};

/// Where predictors run.
#[derive(Clone)]
pub enum Cluster {
    Local(local::Processes),
    KServe(kserve::KServe),
}

/// One run of a service, as it was found.
pub enum Instance {
    Process(local::Process),
    Object(kserve::KServe, Box<kserve::Object>),
}

impl Cluster {
    /// How many jobs that mostly wait on predictors may run at once: `local` on one machine, where
    /// they compete for its cores, and `kserve` where each predictor has its own.
    pub fn slots(&self, local: usize, kserve: usize) -> usize {
        match self {
            Self::Local(_) => local,
            Self::KServe(_) => kserve,
        }
    }

    pub async fn router(
        &self,
        service: &Service,
        endpoints: EndpointSettings,
    ) -> Result<Router, Unavailable> {
        let locator: Arc<dyn Locator> = match self {
            Self::Local(processes) => {
                Arc::new(local::OnDemand::new(processes.clone(), service.bus.clone()))
            }
            Self::KServe(kserve) => Arc::new(kserve.clone()),
        };
        Router::open(locator, service, endpoints).await
    }

    /// Whether it is gone although nobody has stopped it.
    pub async fn is_lost(&self, service: &ServiceName) -> Result<bool, Failure> {
        Ok(match self {
            Self::Local(processes) => processes.crash_of(service)?.is_some(),
            Self::KServe(kserve) => kserve.own(service).await?.is_none(),
        })
    }

    /// One that is still loading counts.
    pub async fn is_running(&self, service: &ServiceName) -> Result<bool, Failure> {
        Ok(match self {
            Self::Local(processes) => processes.is_running(service)?,
            Self::KServe(kserve) => kserve.own(service).await?.is_some(),
        })
    }

    /// Deletes the log of a service that has stopped. A pod's goes with the pod.
    pub fn delete_log(&self, service: &ServiceName) -> Result<(), Failure> {
        match self {
            Self::Local(processes) => Ok(processes.delete_log(service)?),
            Self::KServe(_) => Ok(()),
        }
    }

    /// In the order of `services`. A predictor has `limit` in which to answer.
    pub async fn health(
        &self,
        services: &[ServiceName],
        limit: Duration,
    ) -> Result<Vec<Health>, Failure> {
        Ok(match self {
            Self::Local(processes) => processes.health(services, limit).await?,
            Self::KServe(kserve) => kserve.health(services, limit).await?,
        })
    }

    /// Running or not, of every service.
    pub async fn instances(&self) -> Result<Vec<(ServiceName, Instance)>, Failure> {
        Ok(match self {
            Self::Local(processes) => {
                let all = processes.all()?.into_iter();
                all.map(|one| (one.service.clone(), Instance::Process(one))).collect()
            }
            Self::KServe(kserve) => {
                let all = kserve.all().await?.into_iter();
                all.map(|(service, one)| (service, Instance::Object(kserve.clone(), one.into())))
                    .collect()
            }
        })
    }

    /// Stops what there is of the service, unless a submission uses it, and returns whether it is
    /// gone. The log and `permission` are asked after the service was found, so a worker that wakes
    /// from a long pause cannot stop what has been started since. Safe to repeat.
    pub async fn stop_if_unused(
        &self,
        service: &ServiceName,
        catalog: &Catalog,
        permission: impl Future<Output = Result<(), Failure>>,
    ) -> Result<bool, Failure> {
        let found = match self {
            Self::Local(processes) => {
                Vec::from_iter(processes.of(service)?.into_iter().map(Instance::Process))
            }
            Self::KServe(kserve) => {
                let object = kserve.own(service).await?;
                Vec::from_iter(object.map(|it| Instance::Object(kserve.clone(), it.into())))
            }
        };
        permission.await?;
        if catalog.read(|roster| sharing::is_used(roster.live.values(), service)).await? {
            return Ok(false);
        }
        for instance in found {
            match instance {
                Instance::Process(process) => process.stop().await?,
                Instance::Object(kserve, object) => kserve.remove(&object).await?,
            }
        }
        Ok(true)
    }
}

impl Instance {
    /// Leaves a later run of the same service alone. Kubernetes may take a while to finish.
    pub async fn discard(&self) -> Result<(), Failure> {
        match self {
            Self::Process(process) => Ok(process.stop().await?),
            Self::Object(kserve, object) => Ok(kserve.delete(object).await?),
        }
    }
}
