//! Inference services: starting, finding, calling and stopping them.
//!
//! This is the only crate that speaks to Kubernetes.

mod client;
mod completion;
pub mod kserve;
pub mod local;
mod settings;

use std::time::Duration;

use serde::Serialize;
use tiltyard_domain::{
    failure::Failure,
    id::ServiceName,
    prompt::Templates,
    spec::{GenerationParams, Settings},
};

pub use self::{
    client::{CallError, PredictorClient},
    completion::Completion,
    settings::ClusterSettings,
};

/// All that it takes to run one submission's predictor.
#[derive(Debug, Clone, PartialEq)]
pub struct ServiceSpec {
    /// Where the artifacts are: a folder, or `s3://bucket/prefix/`.
    pub model: String,
    pub reward: Option<String>,
    /// Those that the log has for them, in that order.
    pub fingerprints: Vec<String>,
    pub settings: PredictorSettings,
}

/// The part of a spec that a predictor reads.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PredictorSettings {
    formatter: Templates,
    reward_formatter: Templates,
    generation_params: GenerationParams,
}

impl From<Settings> for PredictorSettings {
    fn from(settings: Settings) -> Self {
        Self {
            formatter: settings.formatter.templates().clone(),
            reward_formatter: settings.reward_formatter.templates().clone(),
            generation_params: settings.generation,
        }
    }
}

/// Where predictors run. Starting one differs so much that each kind has its own way.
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

/// How a service is that the log says is up. A text says what is wrong.
pub enum Health {
    Up,
    /// It may come back by itself.
    Silent(String),
    Gone(String),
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

    pub async fn client(&self, service: &ServiceName) -> Result<PredictorClient, CallError> {
        match self {
            Self::Local(processes) => processes.client(service),
            Self::KServe(kserve) => kserve.client(service).await,
        }
    }

    /// One that is still loading counts.
    pub async fn is_running(&self, service: &ServiceName) -> Result<bool, Failure> {
        Ok(match self {
            Self::Local(processes) => processes.is_running(service)?,
            Self::KServe(kserve) => kserve.own(service).await?.is_some(),
        })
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

    /// Stops what there is of the service now, if `permission` is then given, and returns once it
    /// is gone. One who wakes from a long pause thus cannot stop what a successor has started
    /// since. Safe to repeat.
    pub async fn stop(
        &self,
        service: &ServiceName,
        permission: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        match self {
            Self::Local(processes) => {
                let found = processes.of(service)?;
                permission.await?;
                for process in found {
                    process.stop().await?;
                }
            }
            Self::KServe(kserve) => {
                let found = kserve.own(service).await?;
                permission.await?;
                if let Some(object) = found {
                    kserve.remove(&object).await?;
                }
            }
        }
        Ok(())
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
