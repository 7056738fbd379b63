//! Logs the loss of a service that dies or hangs, for each submission that it answers for.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use tiltyard_cluster::{Health, Launcher};
use tiltyard_domain::{id::ServiceName, submission::Submission};
use tiltyard_log::{Bus, LogError};

use crate::losses;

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
                    if let Err(error) = self.launcher.give_up_on(&service).await {
                        tracing::warn!(%error, %service, "cannot stop a service that hangs");
                    }
                    cause
                }
                Health::Gone(cause) => cause,
            };
            for submission in serving.iter().filter(|one| one.service() == service) {
                losses::report(self.bus, submission, &cause).await?;
            }
        }
        Ok(misses)
    }

    async fn serving(&self) -> Result<Vec<Submission>, LogError> {
        let serving = self
            .bus
            .catalog
            .read(|roster| roster.live.values().filter(|one| one.is_serving()).cloned().collect());
        Ok(serving.await?)
    }
}
