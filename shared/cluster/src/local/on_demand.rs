//! Finds a predictor on this machine, and has the deployer load it if it is not there.

use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tiltyard_log::{Bus, NO_ANSWER, Topic};
use tiltyard_serving::{CallError, Locator, PredictorClient, Target};
use tiltyard_wire::internal::{LoadAnswer, LoadQuestion};
use tokio::time::sleep;

use super::{error::ProcessError, process::POLL, processes::Processes};

/// The deployer answers within a few seconds, whether or not the service has loaded.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// The deployer has a limit for each load. This one is for a service that keeps losing its room.
const LOAD_LIMIT: Duration = Duration::from_hours(1);

pub(crate) struct OnDemand {
    processes: Processes,
    bus: Bus,
}

impl OnDemand {
    pub(crate) fn new(processes: Processes, bus: Bus) -> Self {
        Self { processes, bus }
    }

    fn lease(&self, target: &Target) -> Result<Option<PredictorClient>, ProcessError> {
        Ok(self.processes.of(&target.service)?.pop().and_then(|process| {
            let (client, lease) = (self.processes.client(&process)?, process.lease()?);
            process.serves(target.pool_tokens).then(|| client.holding(lease))
        }))
    }

    async fn load_and_lease(&self, target: &Target) -> Result<PredictorClient, CallError> {
        let started = Instant::now();
        while started.elapsed() < LOAD_LIMIT {
            let client =
                self.lease(target).map_err(|error| CallError::Unavailable(error.into()))?;
            if let Some(client) = client {
                return Ok(client);
            }
            let question = LoadQuestion { submission_id: target.id.to_string() };
            let answer = self.bus.ask::<LoadAnswer>(Topic::Loader, &question, ANSWER_LIMIT).await;
            answer.map_err(|failure| match failure.code.as_str() {
                NO_ANSWER => CallError::Down(target.service.clone()),
                _ => CallError::Unavailable(failure),
            })?;
            sleep(POLL).await;
        }
        Err(CallError::TimedOut(LOAD_LIMIT))
    }
}

impl Locator for OnDemand {
    fn locate<'a>(
        &'a self,
        target: &'a Target,
    ) -> BoxFuture<'a, Result<PredictorClient, CallError>> {
        Box::pin(self.load_and_lease(target))
    }

    fn is_loaded(&self, target: &Target) -> bool {
        let latest = self.processes.of(&target.service).unwrap_or_default().pop();
        latest.is_some_and(|process| process.serves(target.pool_tokens))
    }
}
