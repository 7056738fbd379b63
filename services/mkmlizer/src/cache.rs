//! Artifacts that were built before, kept by what they were built from.
//!
//! Files go in and out as hard links, so an entry can be evicted while a submission still uses its
//! files. Nothing is locked: an entry appears by one rename, and a taker verifies what it took.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

#[derive(Clone)]
pub(crate) struct ArtifactCache {
    pub(crate) root: PathBuf,
    pub(crate) limit_bytes: u64,
}

impl ArtifactCache {
    /// Fills the empty folder `into`, and counts as a use of the entry.
    pub(crate) fn take(&self, key: &str, into: &Path) -> io::Result<()> {
        if self.limit_bytes == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let entry = self.root.join(key);
        link_files(&entry, into)?;
        File::open(entry)?.set_modified(SystemTime::now())
    }

    /// Makes room by evicting what was used longest ago. What could never fit evicts nothing.
    pub(crate) fn keep(&self, key: &str, artifact: &Path) -> io::Result<()> {
        let entry = self.root.join(key);
        if folder_bytes(artifact) > self.limit_bytes || entry.exists() {
            return Ok(());
        }
        fs::create_dir_all(&self.root)?;
        // Should this be left behind, it is evicted like any entry.
        let unplaced = tempfile::tempdir_in(&self.root)?;
        link_files(artifact, unplaced.path())?;
        fs::rename(unplaced.path(), entry)?;
        self.trim();
        Ok(())
    }

    pub(crate) fn discard(&self, key: &str) {
        fs::remove_dir_all(self.root.join(key)).ok();
    }

    pub(crate) fn trim(&self) {
        let mut entries = Vec::from_iter(
            paths_in(&self.root)
                .map(|path| (path.metadata().and_then(|it| it.modified()).ok(), path)),
        );
        entries.sort();
        let mut total = 0;
        for (_, entry) in entries.iter().rev() {
            total += folder_bytes(entry);
            if total > self.limit_bytes {
                fs::remove_dir_all(entry).ok();
            }
        }
    }
}

pub(crate) fn folder_bytes(folder: &Path) -> u64 {
    paths_in(folder).filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Across disks it has to copy.
fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    for file in fs::read_dir(from)? {
        let file = file?;
        let (source, target) = (file.path(), to.join(file.file_name()));
        fs::hard_link(&source, &target).or_else(|_| fs::copy(source, target).map(drop))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first_and_its_takers_keep_their_files() {
        let scratch = tempfile::tempdir().unwrap();
        let cache = ArtifactCache { root: scratch.path().join("cache"), limit_bytes: 25 };
        let folder = || tempfile::tempdir_in(&scratch).unwrap().keep();
        let keep = |key: &str, bytes| {
            let artifact = folder();
            fs::write(artifact.join("weights"), vec![0; bytes]).unwrap();
            cache.keep(key, &artifact).unwrap();
        };
        let kept = || ["a", "b", "c", "huge"].map(|key| cache.root.join(key).exists());
        let taken = folder();
        keep("a", 10);
        keep("b", 10);
        cache.take("b", &taken).unwrap();
        for (key, seconds) in [("a", 1), ("b", 2)] {
            let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(cache.root.join(key)).unwrap().set_modified(long_ago).unwrap();
        }
        cache.take("a", &folder()).unwrap();
        keep("huge", 26);
        assert_eq!(kept(), [true, true, false, false]);
        keep("c", 10);
        assert_eq!((kept(), folder_bytes(&taken)), ([true, false, true, false], 10));
    }
}
