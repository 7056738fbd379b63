//! Finds a predictor on this machine, and has the deployer load it if it is not there.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use tiltyard_domain::id::ServiceName;
use tiltyard_log::{Bus, NO_ANSWER, Topic};
use tiltyard_serving::{CallError, Locator, PredictorClient, Target};
use tiltyard_wire::internal::{LoadAnswer, LoadQuestion};
use tokio::time::sleep;

use super::{
    error::ProcessError,
    process::{POLL, Process},
    processes::Processes,
};

/// The deployer answers within a few seconds, whether or not the service has loaded.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// The deployer has a limit for each load. This one is for a service that keeps losing its room.
const LOAD_LIMIT: Duration = Duration::from_hours(1);

pub(crate) struct OnDemand {
    processes: Processes,
    bus: Bus,
    /// Spares each request the search of the folders.
    last_found: Mutex<HashMap<ServiceName, Arc<Found>>>,
}

/// What does not change while a predictor lives.
struct Found {
    process: Process,
    client: PredictorClient,
    pool_tokens: u32,
}

impl Found {
    fn lease(&self, target: &Target) -> Option<PredictorClient> {
        let lease = (self.pool_tokens >= target.pool_tokens).then(|| self.process.lease())??;
        Some(self.client.clone().holding(lease))
    }
}

impl OnDemand {
    pub(crate) fn new(processes: Processes, bus: Bus) -> Self {
        Self { processes, bus, last_found: Mutex::default() }
    }

    fn last_found(&self) -> MutexGuard<'_, HashMap<ServiceName, Arc<Found>>> {
        self.last_found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, service: &ServiceName) -> Result<Option<Found>, ProcessError> {
        Ok(self.processes.of(service)?.pop().and_then(|process| {
            let (client, size) = (self.processes.client(&process)?, process.size()?);
            Some(Found { process, client, pool_tokens: size.pool_tokens })
        }))
    }

    fn lease(&self, target: &Target) -> Result<Option<PredictorClient>, ProcessError> {
        let known = self.last_found().get(&target.service).cloned();
        if let Some(client) = known.and_then(|found| found.lease(target)) {
            return Ok(Some(client));
        }
        let Some(found) = self.find(&target.service)? else { return Ok(None) };
        let client = found.lease(target);
        let mut last_found = self.last_found();
        last_found.retain(|_, other| other.process.takes_requests());
        last_found.insert(target.service.clone(), Arc::new(found));
        Ok(client)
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
