//! One run of a predictor, and the folder through which the platform's services find it.
//!
//! The predictor's standard error is a locked file there, and the kernel drops that lock when the
//! process ends, however it ends. A held lock therefore proves that the recorded process id is
//! still the predictor's. No folder is used twice, so a deployer that wakes from a long pause
//! cannot write over its successor's. A predictor's vLLM logs to the same file, so it counts as
//! running for the moment that vLLM takes to follow it, and to give its GPUs back.
//!
//! Each request holds a shared lock on another file there, and touches it. So the deployer can tell
//! whether the service is idle and since when, whichever process made the request.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tiltyard_domain::{id::ServiceName, text::excerpt};
use tokio::time::{sleep, timeout};

use super::error::ProcessError;
use crate::vllm::root_cause;

pub(super) const PID_FILE: &str = "pid";
pub(super) const URL_FILE: &str = "url";
pub(super) const KEY_FILE: &str = "key";
const STOP_LIMIT: Duration = Duration::from_secs(5);
const SIZE_FILE: &str = "size";
const LEASE_FILE: &str = "lease";
/// It takes no more requests, and its end is no crash.
const STOPPING_FILE: &str = "stopping";
/// It takes no more requests for now, so that it can give way to another.
const DRAINING_FILE: &str = "draining";
/// The deployer that started it keeps this locked. The predictor ends with that deployer.
const OWNER_FILE: &str = "owner";
const LOG_FILE: &str = "predictor.log";
pub(super) const POLL: Duration = Duration::from_millis(10);

/// What a predictor was launched for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Size {
    pub(super) pool_tokens: u32,
    pub(super) memory_bytes: u64,
    /// The GPUs that its vLLM runs on, and what it takes of each.
    pub(super) gpus: Vec<u32>,
    pub(super) gpu_bytes: u64,
}

/// Those of one service are in the order in which they were started.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub service: ServiceName,
    pub(super) folder: PathBuf,
}

/// The locked files of a new folder.
pub(super) struct Locks {
    /// For the predictor's standard error.
    pub(super) log: File,
    /// For the deployer to hold as long as the folder is there.
    pub(super) owner: File,
}

/// Keeps new requests from a predictor until it is dropped.
pub(super) struct Draining(pub(super) Process);

impl Drop for Draining {
    fn drop(&mut self) {
        fs::remove_file(self.0.folder.join(DRAINING_FILE)).ok();
    }
}

impl Process {
    pub(super) fn create(
        root: &Path,
        service: &ServiceName,
        size: &Size,
    ) -> io::Result<(Self, Locks)> {
        let folder = root.join(format!("{service}.{}", uuid::Uuid::now_v7().simple()));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let process = Self { service: service.clone(), folder };
        let owner = process.create_locked(OWNER_FILE)?;
        process.write(SIZE_FILE, &serde_json::json!(size).to_string())?;
        process.write(LEASE_FILE, "")?;
        let log = process.create_locked(LOG_FILE)?;
        Ok((process, Locks { log, owner }))
    }

    /// Nobody ever finds it unlocked, which would look like the end of a process.
    fn create_locked(&self, name: &str) -> io::Result<File> {
        let unlocked = self.folder.join("unlocked");
        let file = File::options().create(true).append(true).open(&unlocked)?;
        file.lock()?;
        fs::rename(unlocked, self.folder.join(name))?;
        Ok(file)
    }

    pub(super) fn at(folder: PathBuf) -> Option<Self> {
        let service = ServiceName::parse(folder.file_stem()?.to_str()?)?;
        uuid::Uuid::try_parse(folder.extension()?.to_str()?).ok()?;
        Some(Self { service, folder })
    }

    pub fn is_running(&self) -> Result<bool, ProcessError> {
        self.is_locked(LOG_FILE)
    }

    fn is_locked(&self, name: &str) -> Result<bool, ProcessError> {
        match File::open(self.folder.join(name)).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error.into()),
        }
    }

    /// Whether it has ended by itself. The order of the looks mirrors that of [`Self::remove`].
    pub(super) fn has_crashed(&self) -> Result<bool, ProcessError> {
        Ok(!self.is_running()? && !self.is_stopping() && self.folder.join(LOG_FILE).exists())
    }

    pub(super) fn size(&self) -> Option<Size> {
        serde_json::from_str(&self.read(SIZE_FILE)?).ok()
    }

    /// Whether it takes requests that need so large a pool, or will once it has loaded.
    pub(super) fn serves(&self, pool_tokens: u32) -> bool {
        self.takes_requests() && self.size().is_some_and(|size| size.pool_tokens >= pool_tokens)
    }

    pub(super) fn takes_requests(&self) -> bool {
        // A dead predictor's port may since have gone to some other program.
        self.is_running().unwrap_or(false) && !self.is_stopping() && !self.is_draining()
    }

    /// `None` while it is loading.
    pub(super) fn ready_since(&self) -> Option<SystemTime> {
        self.modified(URL_FILE)
    }

    pub(super) fn last_used(&self) -> Option<SystemTime> {
        self.modified(LEASE_FILE)
    }

    /// Keeps it from being unloaded while the file is open. `None` if it takes no requests.
    pub(super) fn lease(&self) -> Option<File> {
        let lease = File::open(self.folder.join(LEASE_FILE)).ok()?;
        lease.lock_shared().ok()?;
        lease.set_modified(SystemTime::now()).ok();
        // Only now: a deployer that has begun to drain it sees the lease, or is seen here.
        self.takes_requests().then_some(lease)
    }

    /// Whether no request holds a lease.
    pub(super) fn is_idle(&self) -> bool {
        !File::open(self.folder.join(LEASE_FILE)).is_ok_and(|lease| lease.try_lock().is_err())
    }

    /// Whether it was told to stop, or has lost its deployer.
    pub(super) fn is_stopping(&self) -> bool {
        self.folder.join(STOPPING_FILE).exists() || !self.is_locked(OWNER_FILE).unwrap_or(true)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.folder.join(DRAINING_FILE).exists()
    }

    pub(super) fn drain(self) -> Draining {
        self.mark(DRAINING_FILE);
        Draining(self)
    }

    fn mark(&self, name: &str) {
        // A second name takes no room, so this works on a full disk.
        fs::hard_link(self.folder.join(LOG_FILE), self.folder.join(name)).ok();
    }

    pub fn last_words(&self) -> Option<String> {
        let log = self.log()?;
        let of_vllm = root_cause(&log).map(|cause| format!("vLLM failed with {cause}"));
        of_vllm.or_else(|| Some(excerpt(log.lines().last()?.trim_start_matches("error: "))))
    }

    pub(super) fn root_cause(&self) -> Option<String> {
        root_cause(&self.log()?)
    }

    fn log(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.folder.join(LOG_FILE)).ok()?).into_owned())
    }

    /// Returns once the process has ended and its folder is gone. Safe to repeat.
    pub async fn stop(&self) -> Result<(), ProcessError> {
        self.mark(STOPPING_FILE);
        if !self.end_with(Signal::TERM).await? {
            self.kill().await?;
        }
        Ok(self.remove()?)
    }

    /// Leaves it as a crash would.
    pub(super) async fn kill(&self) -> Result<(), ProcessError> {
        let has_ended = self.end_with(Signal::KILL).await?;
        has_ended.then_some(()).ok_or_else(|| ProcessError::DoesNotStop(self.service.clone()))
    }

    /// Our engine logs only trouble, so a log with anything in it is kept, as `<service>.log`.
    pub(super) fn remove(&self) -> io::Result<()> {
        let log = self.folder.join(LOG_FILE);
        if fs::metadata(&log).is_ok_and(|log| log.len() > 0) {
            fs::rename(&log, self.folder.with_extension("log")).ok();
        }
        fs::remove_file(log).ok();
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn modified(&self, name: &str) -> Option<SystemTime> {
        fs::metadata(self.folder.join(name)).and_then(|file| file.modified()).ok()
    }

    pub(super) fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(name)).ok()
    }

    /// Another process never reads half of it.
    pub(super) fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let path = self.folder.join(name);
        let unfinished = path.with_extension("new");
        fs::write(&unfinished, text)?;
        fs::rename(unfinished, path)
    }

    /// Returns whether the process ended in time.
    async fn end_with(&self, signal: Signal) -> Result<bool, ProcessError> {
        let ended = async {
            let mut signalled = false;
            while self.is_running()? {
                // The id is written just after the process starts, so it may not be there yet.
                if !signalled && let Some(pid) = self.pid() {
                    signalled = kill_process(pid, signal).is_ok();
                }
                sleep(POLL).await;
            }
            Ok(true)
        };
        timeout(STOP_LIMIT, ended).await.unwrap_or(Ok(false))
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.read(PID_FILE)?.parse().ok().filter(|pid| *pid > 0)?)
    }
}
