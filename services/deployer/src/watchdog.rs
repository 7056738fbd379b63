//! Logs the loss of a service that dies or hangs, for each submission that it answers for.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use tiltyard_cluster::{Health, Launcher};
use tiltyard_domain::{
    event::Event,
    id::ServiceName,
    submission::{Refusal, Submission},
};
use tiltyard_log::{Bus, LogError};

/// How many intervals one ping may take.
const PING_INTERVALS: u32 = 5;

pub(crate) struct Watchdog<'a> {
    pub(crate) launcher: &'a Launcher,
    pub(crate) bus: &'a Bus,
    pub(crate) interval: Duration,
}

impl Watchdog<'_> {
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
        let services = Vec::from_iter(BTreeSet::from_iter(serving.iter().map(Submission::service)));
        let health =
            self.launcher.cluster.health(&services, self.interval * PING_INTERVALS).await?;
        let mut misses = BTreeMap::new();
        for (service, health) in services.into_iter().zip(health) {
            let missed = before.get(&service).map_or(1, |missed| missed + 1);
            let cause = match health {
                Health::Up => continue,
                Health::Silent(_) if missed < self.launcher.misses_max(self.interval) => {
                    misses.insert(service, missed);
                    continue;
                }
                Health::Silent(cause) => {
                    self.launcher.give_up_on(&service).await.map(|()| cause)?
                }
                Health::Gone(cause) => cause,
            };
            for submission in serving.iter().filter(|one| one.service() == service) {
                self.report_loss(submission, &cause).await?;
            }
        }
        Ok(misses)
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
