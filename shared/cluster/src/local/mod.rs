//! Inference services as child processes of the deployer.

mod error;
mod process;

use std::{fs, io::ErrorKind, path::PathBuf, process::Stdio, time::Duration};

use futures_util::future::try_join_all;
use tiltyard_domain::id::ServiceName;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::process::{KEY_FILE, PID_FILE, STOP_LIMIT, URL_FILE};
pub use self::{error::ProcessError, process::Process};
use crate::{CallError, Health, PredictorClient, ServiceSpec};

#[derive(Debug, Clone)]
pub struct Processes {
    root: PathBuf,
    http: reqwest::Client,
    /// One task for each predictor that this process has started.
    children: TaskTracker,
    closing: CancellationToken,
}

impl Processes {
    pub(crate) fn new(root: PathBuf, http: reqwest::Client) -> Self {
        Self { root, http, children: TaskTracker::new(), closing: CancellationToken::new() }
    }

    /// Starts `predictor`, waits until it has loaded the model, and then stops any earlier one.
    ///
    /// The predictor ends with this process, and at once if this future is dropped.
    pub async fn start(
        &self,
        service: &ServiceName,
        spec: &ServiceSpec,
        mut predictor: Command,
    ) -> Result<(), ProcessError> {
        let (instance, log) = Process::create(&self.root, service)?;
        let settings = serde_json::json!(spec.settings);
        let settings = instance.write("settings.json", &format!("{settings:#}\n"))?;
        let key = uuid::Uuid::new_v4().simple().to_string();
        instance.write(KEY_FILE, &key)?;

        predictor.args(["--name", service.as_str(), "--port", "0", "--model", &spec.model]);
        predictor.args(spec.reward.iter().flat_map(|reward| ["--reward", reward]));
        predictor.args(spec.fingerprints.iter().flat_map(|one| ["--fingerprint", one]));
        predictor.arg("--spec").arg(settings).arg("--scratch").arg(&instance.folder);
        predictor.env("TILTYARD_PREDICTOR_KEY", key);
        predictor.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true);
        let mut child = spawn(predictor)?;
        // `Child::wait` would close the pipe, which is the predictor's signal to stop.
        let tether = child.stdin.take();
        instance.write(PID_FILE, &child.id().unwrap_or_default().to_string())?;

        let Some(url) = announced_url(&mut child).await else {
            let status = child.wait().await?;
            return Err(ProcessError::Exited { status, last_words: instance.last_words() });
        };
        instance.write(URL_FILE, &url)?;
        // If two deployers have started one at the same moment, the later one stays.
        for rival in self.of(service)?.into_iter().filter(|rival| *rival < instance) {
            rival.stop().await?;
        }

        let closing = self.closing.clone();
        self.children.spawn(async move {
            closing.run_until_cancelled(child.wait()).await;
            drop(tether);
            timeout(STOP_LIMIT, child.wait()).await.ok();
        });
        Ok(())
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

    /// Oldest first.
    pub(crate) fn of(&self, service: &ServiceName) -> Result<Vec<Process>, ProcessError> {
        Ok(self.all()?.into_iter().filter(|instance| instance.service == *service).collect())
    }

    /// One that is still loading counts.
    pub(crate) fn is_running(&self, service: &ServiceName) -> Result<bool, ProcessError> {
        self.of(service)?.iter().try_fold(false, |any, one| Ok(any || one.is_running()?))
    }

    pub fn client(&self, service: &ServiceName) -> Result<PredictorClient, CallError> {
        let instances = self.of(service).unwrap_or_default();
        // A dead predictor's port may since have gone to some other program.
        let mut running = instances.iter().rev().filter(|one| one.is_running().unwrap_or(false));
        let (url, key) = running
            .find_map(|instance| instance.read(URL_FILE).zip(instance.read(KEY_FILE)))
            .ok_or_else(|| CallError::Down(service.clone()))?;
        Ok(PredictorClient::new(self.http.clone(), &url, service, &key))
    }

    pub(crate) async fn health(
        &self,
        services: &[ServiceName],
        limit: Duration,
    ) -> Result<Vec<Health>, ProcessError> {
        let health = async |service| {
            // One that another deployer is still loading has no address, and misses nothing.
            let is_silent = match self.client(service) {
                Ok(client) => client.ping(limit).await.is_err(),
                Err(_) => false,
            };
            Ok(if !self.is_running(service)? {
                let words = self.of(service)?.last().and_then(Process::last_words);
                let words =
                    words.map(|words| format!(", after logging: {words}")).unwrap_or_default();
                Health::Gone(format!("the predictor ended{words}"))
            } else if is_silent {
                Health::Silent("the predictor stopped answering".to_owned())
            } else {
                Health::Up
            })
        };
        try_join_all(services.iter().map(health)).await
    }

    /// Stops the services that this process started. They would follow it anyway; this way they
    /// are gone before it is.
    pub async fn stop_own(&self) {
        self.closing.cancel();
        self.children.close();
        self.children.wait().await;
    }
}

/// Consumes the command, and with it this process's share of the lock on the log.
fn spawn(mut command: Command) -> Result<Child, ProcessError> {
    command.spawn().map_err(|cause| ProcessError::CannotStart {
        program: command.as_std().get_program().into(),
        cause,
    })
}

/// The last word of the one line that a predictor prints when it is ready.
async fn announced_url(child: &mut Child) -> Option<String> {
    let line = BufReader::new(child.stdout.take()?).lines().next_line().await.ok()??;
    line.split_whitespace().last().map(str::to_owned)
}
