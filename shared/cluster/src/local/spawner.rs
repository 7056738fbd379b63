//! Renders a launch as a child process, and sees it through its loading.

use std::{
    fs::File,
    path::PathBuf,
    process::Stdio,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tiltyard_domain::failure::{Failure, Fault};
use tiltyard_host::{process::TETHERED, vllm::VllmSettings};
use tiltyard_serving::PredictorClient;
use tiltyard_store::Store;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    error::ProcessError,
    process::{KEY_FILE, Locks, PID_FILE, Process, Size, URL_FILE},
    processes::Processes,
    vllm,
};
use crate::launch::Launch;

/// A predictor reads strangers' files, so it gets no secret that it does not need.
const SECRETS: [&str; 8] = [
    "HF_TOKEN",
    "TILTYARD_ADMIN_TOKEN",
    "TILTYARD_GUEST_KEY",
    "TILTYARD_HF_AUTH_TOKEN",
    "TILTYARD_JUDGE_KEY",
    "TILTYARD_NATS_PASSWORD",
    "TILTYARD_SECRETS_KEY",
    "TILTYARD_TOKEN",
];

pub(crate) struct Spawner {
    pub(super) processes: Processes,
    program: PathBuf,
    environment: Vec<(&'static str, String)>,
    store: Store,
    vllm: VllmSettings,
    /// The locks which show that its predictors have a deployer. That of one which crashed is kept too.
    owned: Mutex<Vec<(Process, File)>>,
    /// One task for each predictor that this process has started.
    children: TaskTracker,
    closing: CancellationToken,
}

/// A predictor that does not answer yet.
pub(super) struct Starting {
    // First, so that the folder is gone before the child is killed.
    folder: Unfinished,
    child: Child,
    key: String,
    can_write: bool,
}

/// Removes the folder when it is dropped, so that a start which fails or is given up looks like no crash.
struct Unfinished {
    process: Process,
    is_kept: bool,
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if !self.is_kept {
            self.process.remove().ok();
        }
    }
}

impl Spawner {
    pub(crate) fn new(
        processes: Processes,
        program: PathBuf,
        environment: Vec<(&'static str, String)>,
        store: Store,
        vllm: VllmSettings,
    ) -> Self {
        let (children, closing) = (TaskTracker::new(), CancellationToken::new());
        Self {
            processes,
            program,
            environment,
            store,
            vllm,
            owned: Mutex::default(),
            children,
            closing,
        }
    }

    /// From here on its memory counts. The predictor ends with this process.
    pub(super) fn spawn(&self, launch: &Launch, size: &Size) -> Result<Starting, Failure> {
        let uri = |model| self.store.locate(model).map(|location| self.store.uri(location));
        let [model, reward] =
            [&launch.model, &launch.reward].map(|it| it.as_ref().map(uri).transpose());
        let (folder, log, key) = self.prepare(launch, size)?;
        let mut command = Command::new(&self.program);
        command.args(launch.flags(model?.as_deref(), reward?.as_deref())).arg("--port=0");
        command.arg("--scratch").arg(&folder.process.folder).env("TILTYARD_PREDICTOR_KEY", &key);
        command.env(TETHERED, "1").envs(self.environment.clone()).envs(launch.environment());
        SECRETS.into_iter().for_each(|secret| _ = command.env_remove(secret));
        if let Some(plan) = launch.local_vllm()? {
            vllm::add_to(&mut command, self.vllm.program()?, launch, plan, &size.gpus);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true);
        let child = spawn(command)?;
        let pid = child.id().unwrap_or_default().to_string();
        folder.process.write(PID_FILE, &pid).map_err(ProcessError::from)?;
        Ok(Starting { folder, child, key, can_write: launch.model.is_some() })
    }

    /// A new predictor's folder, its locked log, and its key.
    fn prepare(
        &self,
        launch: &Launch,
        size: &Size,
    ) -> Result<(Unfinished, File, String), ProcessError> {
        let (process, Locks { log, owner }) =
            Process::create(&self.processes.root, &launch.service, size)?;
        self.own(process.clone(), owner);
        let (folder, key) =
            (Unfinished { process, is_kept: false }, uuid::Uuid::new_v4().simple().to_string());
        folder.process.write(KEY_FILE, &key)?;
        Ok((folder, log, key))
    }

    fn own(&self, process: Process, lock: File) {
        let mut owned = self.owned.lock().unwrap_or_else(PoisonError::into_inner);
        owned.retain(|(process, _)| process.folder.exists());
        owned.push((process, lock));
    }

    /// Returns once it has answered a real request.
    pub(super) async fn finish(
        &self,
        mut starting: Starting,
        limit: Duration,
    ) -> Result<(), Failure> {
        // `Child::wait` would close the pipe, which is the predictor's signal to stop.
        let tether = starting.child.stdin.take();
        timeout(limit, self.until_it_answers(&mut starting, limit)).await.unwrap_or_else(|_| {
            let service = &starting.folder.process.service;
            let cause = format!("{service} was not ready within {}s", limit.as_secs_f64());
            let remedy = "Use a smaller model, or have the operator raise TILTYARD_READY_LIMIT";
            Err(Failure::new(Fault::Passing, "not_ready", cause, remedy))
        })?;
        let Starting { mut folder, mut child, .. } = starting;
        folder.is_kept = true;
        let closing = self.closing.clone();
        self.children.spawn(async move {
            if closing.run_until_cancelled(child.wait()).await.is_none() {
                folder.process.stop().await.ok();
                child.kill().await.ok();
            }
            drop(tether);
        });
        Ok(())
    }

    async fn until_it_answers(
        &self,
        Starting { folder, child, key, can_write }: &mut Starting,
        limit: Duration,
    ) -> Result<(), Failure> {
        let process = &folder.process;
        let Some(url) = announced_url(child).await else {
            let status = child.wait().await.map_err(ProcessError::from)?;
            return Err(ProcessError::Exited { status, last_words: process.last_words() }.into());
        };
        let client =
            PredictorClient::new(self.processes.http.clone(), &url, &process.service, key)?;
        if let Err(error) = client.probe(*can_write, limit).await {
            let of_vllm = process.root_cause().map(ProcessError::VllmFailed);
            return Err(of_vllm.map_or(error.into(), Into::into));
        }
        Ok(process.write(URL_FILE, &url).map_err(ProcessError::from)?)
    }

    /// Its children would follow this process anyway. This way they are gone before it is.
    pub(super) async fn stop_own(&self) {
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
