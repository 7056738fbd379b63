//! The predictors of one machine, as any of its services finds them.

use std::{fs, io::ErrorKind, path::PathBuf, time::Duration};

use futures_util::future::try_join_all;
use tiltyard_domain::id::ServiceName;
use tiltyard_serving::PredictorClient;

use super::{
    error::ProcessError,
    process::{KEY_FILE, Process, URL_FILE},
};
use crate::health::Health;

#[derive(Debug, Clone)]
pub struct Processes {
    pub(super) root: PathBuf,
    pub(super) http: reqwest::Client,
}

impl Processes {
    pub(crate) fn new(root: PathBuf, http: reqwest::Client) -> Self {
        Self { root, http }
    }

    /// Running or not, of every service.
    pub(crate) fn all(&self) -> Result<Vec<Process>, ProcessError> {
        let entries = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut all =
            Vec::from_iter(entries.flatten().filter_map(|entry| Process::at(entry.path())));
        all.sort();
        Ok(all)
    }

    /// That which [`Process::remove`] kept.
    pub(crate) fn delete_log(&self, service: &ServiceName) -> Result<(), ProcessError> {
        match fs::remove_file(self.root.join(format!("{service}.log"))) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Oldest first.
    pub(crate) fn of(&self, service: &ServiceName) -> Result<Vec<Process>, ProcessError> {
        Ok(self.all()?.into_iter().filter(|instance| instance.service == *service).collect())
    }

    /// One that is still loading counts.
    pub(crate) fn is_running(&self, service: &ServiceName) -> Result<bool, ProcessError> {
        self.of(service)?.iter().try_fold(false, |any, one| Ok(any || one.is_running()?))
    }

    pub(crate) fn crash_of(&self, service: &ServiceName) -> Result<Option<Process>, ProcessError> {
        let Some(latest) = self.of(service)?.pop() else { return Ok(None) };
        Ok(latest.has_crashed()?.then_some(latest))
    }

    /// `None` while it is loading.
    pub(super) fn client(&self, process: &Process) -> Option<PredictorClient> {
        let (url, key) = (process.read(URL_FILE)?, process.read(KEY_FILE)?);
        PredictorClient::new(self.http.clone(), &url, &process.service, &key).ok()
    }

    pub(crate) async fn health(
        &self,
        services: &[ServiceName],
        limit: Duration,
    ) -> Result<Vec<Health>, ProcessError> {
        let health = async |service| {
            let latest = self.of(service)?.pop().filter(|it| it.is_running().unwrap_or(false));
            let is_silent = match latest.as_ref().and_then(|process| self.client(process)) {
                Some(client) => client.ping(limit).await.is_err(),
                None => false,
            };
            Ok(if let Some(crashed) = self.crash_of(service)? {
                let words = crashed.last_words().map(|words| format!(", after logging: {words}"));
                Health::Gone(format!("the predictor ended{}", words.unwrap_or_default()))
            } else if is_silent && latest.is_some_and(|it| it.is_running().unwrap_or(false)) {
                Health::Silent("the predictor stopped answering".to_owned())
            } else {
                Health::Up
            })
        };
        try_join_all(services.iter().map(health)).await
    }

    pub(crate) async fn kill(&self, service: &ServiceName) -> Result<(), ProcessError> {
        try_join_all(self.of(service)?.iter().map(Process::kill)).await.map(drop)
    }
}
