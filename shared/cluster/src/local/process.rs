//! One run of a predictor, and the folder through which the platform's services find it.
//!
//! The predictor's standard error is a locked file there, and the kernel drops that lock when the
//! process ends, however it ends. A held lock therefore proves that the recorded process id is
//! still the predictor's. No folder is used twice, so a deployer that wakes from a long pause
//! cannot write over its successor's.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tiltyard_domain::{id::ServiceName, text::excerpt};
use tokio::time::{sleep, timeout};

use super::ProcessError;

pub(super) const PID_FILE: &str = "pid";
pub(super) const URL_FILE: &str = "url";
pub(super) const KEY_FILE: &str = "key";
pub(super) const STOP_LIMIT: Duration = Duration::from_secs(5);
const LOG_FILE: &str = "predictor.log";
const STOP_POLL: Duration = Duration::from_millis(10);

/// Those of one service are in the order in which they were started.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub service: ServiceName,
    pub(super) folder: PathBuf,
}

impl Process {
    /// With the locked log, which is to be the predictor's standard error.
    pub(super) fn create(root: &Path, service: &ServiceName) -> io::Result<(Self, File)> {
        let folder = root.join(format!("{service}.{}", uuid::Uuid::now_v7().simple()));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let log = File::options().create(true).append(true).open(folder.join(LOG_FILE))?;
        log.lock()?;
        Ok((Self { service: service.clone(), folder }, log))
    }

    pub(super) fn at(folder: PathBuf) -> Option<Self> {
        let service = ServiceName::parse(folder.file_stem()?.to_str()?)?;
        uuid::Uuid::try_parse(folder.extension()?.to_str()?).ok()?;
        Some(Self { service, folder })
    }

    pub fn is_running(&self) -> Result<bool, ProcessError> {
        match File::open(self.folder.join(LOG_FILE)).map(|log| log.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error.into()),
        }
    }

    pub fn last_words(&self) -> Option<String> {
        Some(excerpt(self.read(LOG_FILE)?.lines().last()?.trim_start_matches("error: ")))
    }

    /// Returns once the process has ended and its folder is gone. Safe to repeat.
    ///
    /// A predictor logs only trouble, so a log with anything in it is kept, as `<service>.log`.
    pub async fn stop(&self) -> Result<(), ProcessError> {
        if !self.end_with(Signal::TERM).await? && !self.end_with(Signal::KILL).await? {
            return Err(ProcessError::DoesNotStop(self.service.clone()));
        }
        let log = self.folder.join(LOG_FILE);
        if fs::metadata(&log).is_ok_and(|log| log.len() > 0) {
            fs::rename(log, self.folder.with_extension("log")).ok();
        }
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(name)).ok()
    }

    /// Another process never reads half of it.
    pub(super) fn write(&self, name: &str, text: &str) -> io::Result<PathBuf> {
        let path = self.folder.join(name);
        let unfinished = path.with_extension("new");
        fs::write(&unfinished, text)?;
        fs::rename(unfinished, &path).map(|()| path)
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
                sleep(STOP_POLL).await;
            }
            Ok(true)
        };
        timeout(STOP_LIMIT, ended).await.unwrap_or(Ok(false))
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.read(PID_FILE)?.parse().ok().filter(|pid| *pid > 0)?)
    }
}
