//! Keeps the services that the log says are up running.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use tiltyard_cluster::{Cluster, Health};
use tiltyard_domain::{
    event::Event,
    failure::Failure,
    id::ServiceName,
    submission::{Refusal, Submission},
};
use tiltyard_log::{Bus, LogError};

use crate::deployer::Deployer;

/// A process that misses this many pings in a row is taken to hang.
const MISSES_MAX: u32 = 3;
/// How many intervals one ping may take.
const PING_PATIENCE: u32 = 5;

pub(crate) struct Watchdog<'a> {
    pub(crate) deployer: &'a Deployer,
    pub(crate) bus: &'a Bus,
    pub(crate) interval: Duration,
}

impl Watchdog<'_> {
    /// Brings back the services that ended with an earlier deployer. That adds no fact, unless one
    /// cannot be started: it then goes through the stage again, with its retries and its failure.
    pub(crate) async fn restore(&self) -> anyhow::Result<()> {
        let Self { deployer, bus, .. } = self;
        // InferenceServices outlive their deployer.
        let Cluster::Local(processes) = &deployer.cluster else { return Ok(()) };
        for Submission { accepted, .. } in self.serving().await? {
            let (service, submission) =
                (accepted.id.service(), bus.events.submission(&accepted.id).await?);
            let answers = async { processes.client(&service)?.ping(self.interval).await };
            // Another deployer may have it.
            if !submission.is_serving() || answers.await.is_ok() {
                continue;
            }
            tracing::info!(%service, "restoring the inference service");
            let start =
                async { deployer.spawn(processes, &service, &deployer.spec(&submission)?).await };
            if let Err(failure) = start.await {
                self.report_loss(&submission, &failure.cause).await?;
            }
            // It may have been deactivated while it was loading.
            let is_unwanted = async {
                let is_active = bus.events.submission(&accepted.id).await?.is_active();
                if is_active { Err(Failure::cancelled()) } else { Ok(()) }
            };
            // Should that fail, the sweep will see to it.
            deployer.cluster.stop(&service, is_unwanted).await.ok();
        }
        Ok(())
    }

    pub(crate) async fn watch(&self) -> Infallible {
        let mut misses = BTreeMap::new();
        loop {
            tokio::time::sleep(self.interval).await;
            match self.round(&misses).await {
                Ok(now) => misses = now,
                Err(error) => tracing::warn!(%error, "cannot check the inference services"),
            }
        }
    }

    /// Takes and returns how many checks in a row each service has missed.
    async fn round(
        &self,
        before: &BTreeMap<ServiceName, u32>,
    ) -> anyhow::Result<BTreeMap<ServiceName, u32>> {
        let serving = self.serving().await?;
        let services = Vec::from_iter(serving.iter().map(|one| one.accepted.id.service()));
        let health = self.deployer.cluster.health(&services, self.interval * PING_PATIENCE).await?;
        let mut misses = BTreeMap::new();
        for ((submission, service), health) in serving.iter().zip(services).zip(health) {
            match health {
                Health::Up => {}
                Health::Gone(cause) => self.report_loss(submission, &cause).await?,
                Health::Silent(cause) => {
                    let missed = before.get(&service).map_or(1, |missed| missed + 1);
                    if missed >= self.misses_max() {
                        self.report_loss(submission, &cause).await?;
                    } else {
                        misses.insert(service, missed);
                    }
                }
            }
        }
        Ok(misses)
    }

    fn misses_max(&self) -> u32 {
        match self.deployer.cluster {
            Cluster::Local(_) => MISSES_MAX,
            // Kubernetes replaces a pod by itself, which takes as long as it did the first time.
            Cluster::KServe(_) => {
                self.deployer.limits.ready.div_duration_f64(self.interval).ceil() as u32
            }
        }
    }

    /// Says nothing if the submission has moved on since it was `seen`.
    async fn report_loss(&self, seen: &Submission, cause: &str) -> Result<(), LogError> {
        let reason = format!("the loss of its service: {cause}");
        let decide = |now: &Submission| {
            let is_same_service = now.deployment == seen.deployment;
            is_same_service
                .then(|| Event::ServiceLost { reason: reason.clone() })
                .ok_or(Refusal::OutOfTurn)
        };
        match self.bus.events.append(&seen.accepted.id, decide).await {
            Ok(_) | Err(LogError::Refused(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn serving(&self) -> Result<Vec<Submission>, LogError> {
        let serving = self
            .bus
            .catalog
            .read(|roster| roster.live.values().filter(|one| one.is_serving()).cloned().collect());
        Ok(serving.await?)
    }
}
