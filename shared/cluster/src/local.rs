//! Inference services as child processes of the deployer.
//!
//! Each has a folder that any service on the machine can read. The predictor's standard error is a
//! locked file there, and the kernel drops that lock when the process ends, however it ends. A held
//! lock therefore proves that the recorded process id is still the predictor's.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tiltyard_domain::{
    failure::{Failure, Fault, excerpt},
    id::ServiceName,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{sleep, timeout},
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{CallError, PredictorClient, ServiceSpec};

const LOG_FILE: &str = "predictor.log";
const PID_FILE: &str = "pid";
const URL_FILE: &str = "url";
const SETTINGS_FILE: &str = "settings.json";

const STOP_LIMIT: Duration = Duration::from_secs(5);
const STOP_POLL: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("cannot run {}: {cause}", program.display())]
    CannotStart { program: PathBuf, cause: io::Error },
    #[error("the predictor stopped while loading ({status}): {last_words}")]
    Exited { status: ExitStatus, last_words: String },
    #[error("the predictor of {0} does not stop")]
    DoesNotStop(ServiceName),
    #[error("cannot keep track of the inference service: {0}")]
    Disk(#[from] io::Error),
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        let (fault, code, remedy) = match &error {
            ClusterError::CannotStart { .. } => (
                Fault::Operator,
                "predictor_missing",
                "The operator should install all of Tiltyard's binaries in one folder",
            ),
            // An exit code is the predictor's own verdict, and another start would repeat it.
            ClusterError::Exited { status, .. } if status.code().is_some() => {
                (Fault::Operator, "load_failed", "Put that right, then redeploy or resubmit")
            }
            ClusterError::Exited { .. } => (
                Fault::Passing,
                "predictor_killed",
                "The operator should check that there is memory for the model",
            ),
            ClusterError::DoesNotStop(_) => (
                Fault::Passing,
                "service_stuck",
                "The operator should end that process; then tear down again",
            ),
            ClusterError::Disk(cause) => return Self::of_disk(cause.kind(), &error),
        };
        Self::new(fault, code, error, remedy)
    }
}

#[derive(Debug, Clone)]
pub struct Cluster {
    root: PathBuf,
    /// One task for each predictor that this process has started.
    children: TaskTracker,
    closing: CancellationToken,
}

impl Cluster {
    pub fn local(root: PathBuf) -> Self {
        Self { root, children: TaskTracker::new(), closing: CancellationToken::new() }
    }

    /// Starts `predictor` in place of any earlier one, and waits until it has loaded the model.
    ///
    /// The predictor ends with this process, and at once if this future is dropped.
    pub async fn start(
        &self,
        service: &ServiceName,
        spec: &ServiceSpec,
        mut predictor: Command,
    ) -> Result<(), ClusterError> {
        self.stop(service).await?;

        let folder = self.folder(service);
        fs::create_dir_all(&folder)?;
        let settings = serde_json::json!({
            "formatter": spec.formatter,
            "reward_formatter": spec.reward_formatter,
            "generation_params": spec.generation_params,
        });
        fs::write(folder.join(SETTINGS_FILE), format!("{settings:#}\n"))?;
        let log = File::create(folder.join(LOG_FILE))?;
        log.lock()?;

        predictor.args(["--name", service.as_str(), "--port", "0", "--model", &spec.model]);
        predictor.args(spec.reward.iter().flat_map(|reward| ["--reward", reward]));
        predictor.arg("--spec").arg(folder.join(SETTINGS_FILE)).arg("--scratch").arg(&folder);
        predictor.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true);
        let mut child = spawn(predictor)?;
        // `Child::wait` would close the pipe, which is the predictor's signal to stop.
        let tether = child.stdin.take();
        write_whole(&folder.join(PID_FILE), &child.id().unwrap_or_default().to_string())?;

        let Some(url) = announced_url(&mut child).await else {
            let status = child.wait().await?;
            let log = fs::read_to_string(folder.join(LOG_FILE)).unwrap_or_default();
            let last_words =
                excerpt(log.lines().last().unwrap_or_default().trim_start_matches("error: "));
            return Err(ClusterError::Exited { status, last_words });
        };
        write_whole(&folder.join(URL_FILE), &url)?;
        let closing = self.closing.clone();
        self.children.spawn(async move {
            closing.run_until_cancelled(child.wait()).await;
            drop(tether);
            timeout(STOP_LIMIT, child.wait()).await.ok();
        });
        Ok(())
    }

    pub fn is_running(&self, service: &ServiceName) -> Result<bool, ClusterError> {
        match File::open(self.folder(service).join(LOG_FILE)).map(|log| log.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error.into()),
        }
    }

    pub fn client(&self, service: &ServiceName) -> Result<PredictorClient, CallError> {
        // A dead predictor's port may since have gone to some other program.
        match (self.is_running(service), fs::read_to_string(self.folder(service).join(URL_FILE))) {
            (Ok(true), Ok(url)) => PredictorClient::new(&url, service),
            _ => Err(CallError::Unreachable(format!("{service} is not running"))),
        }
    }

    /// Returns once the process has ended and its folder is gone. Safe to repeat.
    ///
    /// A predictor logs only trouble, so a log with anything in it is kept, as `<service>.log`.
    pub async fn stop(&self, service: &ServiceName) -> Result<(), ClusterError> {
        if !self.end_with(Signal::TERM, service).await?
            && !self.end_with(Signal::KILL, service).await?
        {
            return Err(ClusterError::DoesNotStop(service.clone()));
        }
        let log = self.folder(service).join(LOG_FILE);
        if fs::metadata(&log).is_ok_and(|log| log.len() > 0) {
            fs::rename(log, self.root.join(format!("{service}.log"))).ok();
        }
        match fs::remove_dir_all(self.folder(service)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Stops the services that this process started. They would follow it anyway; this way they
    /// are gone before it is.
    pub async fn stop_own(&self) {
        self.closing.cancel();
        self.children.close();
        self.children.wait().await;
    }

    /// Returns whether the process ended in time.
    async fn end_with(&self, signal: Signal, service: &ServiceName) -> Result<bool, ClusterError> {
        let ended = async {
            let mut signalled = false;
            while self.is_running(service)? {
                // The id is written just after the process starts, so it may not be there yet.
                if !signalled && let Some(pid) = self.pid(service) {
                    signalled = kill_process(pid, signal).is_ok();
                }
                sleep(STOP_POLL).await;
            }
            Ok(true)
        };
        timeout(STOP_LIMIT, ended).await.unwrap_or(Ok(false))
    }

    fn pid(&self, service: &ServiceName) -> Option<Pid> {
        let text = fs::read_to_string(self.folder(service).join(PID_FILE)).ok()?;
        Pid::from_raw(text.parse().ok().filter(|pid| *pid > 0)?)
    }

    fn folder(&self, service: &ServiceName) -> PathBuf {
        self.root.join(service.as_str())
    }
}

/// Consumes the command, and with it this process's share of the lock on the log.
fn spawn(mut command: Command) -> Result<Child, ClusterError> {
    command.spawn().map_err(|cause| ClusterError::CannotStart {
        program: command.as_std().get_program().into(),
        cause,
    })
}

/// The last word of the one line that a predictor prints when it is ready.
async fn announced_url(child: &mut Child) -> Option<String> {
    let line = BufReader::new(child.stdout.take()?).lines().next_line().await.ok()??;
    line.split_whitespace().last().map(str::to_owned)
}

/// So that another process never reads half of it.
fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let unfinished = path.with_extension("new");
    fs::write(&unfinished, text)?;
    fs::rename(unfinished, path)
}
