//! The weights of adapters' bases, kept on this machine so that each is downloaded once.
//!
//! A base's folder is locked while it is filled or read. Whether somebody may use it is not decided
//! here: the Hub is asked at each use.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::Duration,
};

use sha2::{Digest, Sha256};
use tiltyard_domain::{event::Base, sharing::Live};

const LOCK_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct BaseCache(pub PathBuf);

/// Keeps a base's folder from everyone else until it is dropped.
pub struct HeldBase {
    pub folder: PathBuf,
    _lock: File,
}

impl BaseCache {
    pub fn folder(&self, Base { source, commit }: &Base) -> PathBuf {
        let commit = commit.as_deref().unwrap_or_default();
        self.0.join(hex::encode(&Sha256::digest(format!("{source}@{commit}"))[..16]))
    }

    pub async fn hold(&self, base: &Base) -> io::Result<HeldBase> {
        let folder = self.folder(base);
        loop {
            fs::create_dir_all(&folder)?;
            match lock(folder.clone()) {
                Ok(Some(held)) => return Ok(held),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => tokio::time::sleep(LOCK_POLL).await,
            }
        }
    }

    /// The folders that a submission still refers to.
    pub fn referred_to<'a>(&self, live: impl Live<'a>) -> BTreeSet<PathBuf> {
        let commits = live.filter(|it| it.takes_room()).filter_map(|it| it.commits.as_ref());
        commits.flat_map(|it| it.bases()).map(|base| self.folder(base)).collect()
    }

    /// Deletes the others, unless they are held. Returns how many there were.
    pub fn keep_only(&self, kept: &BTreeSet<PathBuf>) -> usize {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|it| it.path());
        let unwanted = folders.filter(|it| !kept.contains(it)).filter_map(|it| lock(it).ok()?);
        unwanted.filter(|held| fs::remove_dir_all(&held.folder).is_ok()).count()
    }
}

/// `None` if it is held, or was deleted by whoever held it.
fn lock(folder: PathBuf) -> io::Result<Option<HeldBase>> {
    let lock = File::open(&folder)?;
    match lock.try_lock() {
        Ok(()) => {
            let is_still_there = lock.metadata()?.ino() == fs::metadata(&folder)?.ino();
            Ok(is_still_there.then_some(HeldBase { folder, _lock: lock }))
        }
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_base_that_nobody_refers_to_goes_once_it_is_no_longer_held() {
        let root = tempfile::tempdir().unwrap();
        let cache = BaseCache(root.path().join("bases"));
        let base =
            |name: &str| Base { source: name.parse().unwrap(), commit: Some("c".to_owned()) };
        let kept = [cache.hold(&base("a/kept")).await.unwrap().folder].into();
        let held = cache.hold(&base("a/other")).await.unwrap();
        assert_eq!(cache.keep_only(&kept), 0);
        drop(held);
        assert_eq!(cache.keep_only(&kept), 1);
        assert!(cache.folder(&base("a/kept")).exists() && !cache.folder(&base("a/other")).exists());
    }
}
