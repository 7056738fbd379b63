//! The SHA-256 of large files. A sweep over settings asks for the same ones again and again.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

const PIECE_BYTES: usize = 1 << 20;
const REMEMBERED_MAX: usize = 4096;
/// A file's times are coarse, so one that has just changed could change again and keep them.
const AGE_MIN: Duration = Duration::from_secs(2);

/// Tells a file from what it later becomes. Unlike the time of modification, no program can set these.
#[derive(PartialEq, Eq, Hash)]
struct Version {
    device: u64,
    inode: u64,
    bytes: u64,
    changed: Duration,
}

impl From<Metadata> for Version {
    fn from(file: Metadata) -> Self {
        let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        Self { device: file.dev(), inode: file.ino(), bytes: file.len(), changed }
    }
}

#[derive(Clone, Default)]
pub(crate) struct FileSums(Arc<Mutex<HashMap<Version, String>>>);

impl FileSums {
    /// In hex. `None` if it was cancelled.
    pub(crate) fn of(&self, file: &File, cancel: &CancellationToken) -> io::Result<Option<String>> {
        let version = Version::from(file.metadata()?);
        if let Some(sum) = self.remembered().get(&version) {
            return Ok(Some(sum.clone()));
        }
        let is_settled =
            SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now > version.changed + AGE_MIN);
        let (mut rest, mut sum, mut piece) =
            (file.take(version.bytes), Sha256::new(), vec![0; PIECE_BYTES]);
        while let count @ 1.. = rest.read(&mut piece)? {
            if cancel.is_cancelled() {
                return Ok(None);
            }
            sum.update(&piece[..count]);
        }
        let sum = hex::encode(sum.finalize());
        if is_settled {
            let mut remembered = self.remembered();
            if remembered.len() >= REMEMBERED_MAX {
                remembered.clear();
            }
            remembered.insert(version, sum.clone());
        }
        Ok(Some(sum))
    }

    fn remembered(&self) -> MutexGuard<'_, HashMap<Version, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
