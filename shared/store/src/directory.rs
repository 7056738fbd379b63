//! The store as a folder on this machine.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use tiltyard_domain::{artifact::Location, text::size};
use tokio::{
    fs,
    io::{AsyncReadExt, AsyncSeekExt},
};

use crate::{Holding, StoreError};

/// Starts the name of a file that is still being written.
const UNFINISHED: &str = ".upload-";

#[derive(Clone)]
pub(crate) struct Directory {
    pub(crate) root: PathBuf,
}

impl Directory {
    pub(crate) fn folder(&self, location: &Location) -> PathBuf {
        self.root.join(location.bucket()).join(location.prefix().trim_end_matches('/'))
    }

    pub(crate) async fn ensure_bucket(&self, bucket: &str) -> Result<bool, StoreError> {
        let path = self.root.join(bucket);
        let existed = path.is_dir();
        fs::create_dir_all(&path).await.map_err(StoreError::disk(&path))?;
        Ok(!existed)
    }

    pub(crate) async fn put(
        &self,
        location: &Location,
        name: &str,
        file: &Path,
    ) -> Result<(), StoreError> {
        let folder = self.folder(location);
        let target = folder.join(name);
        let write = async {
            let unfinished = unfinished_file_in(&folder).await?;
            fs::remove_file(&unfinished).await?;
            // Across disks it has to copy.
            if fs::hard_link(file, &unfinished).await.is_err() {
                fs::copy(file, &unfinished).await?;
            }
            fs::File::open(&unfinished).await?.sync_all().await?;
            // Renaming onto another link to the same file leaves both, so this one is dropped after.
            fs::rename(&unfinished, &target).await?;
            drop(unfinished);
            fs::File::open(&folder).await?.sync_all().await
        };
        write.await.map_err(StoreError::disk(&target))
    }

    /// Does nothing if the name is there.
    pub(crate) async fn put_new(
        &self,
        location: &Location,
        name: &str,
        text: &str,
    ) -> Result<(), StoreError> {
        let folder = self.folder(location);
        let target = folder.join(name);
        let write = async {
            let unfinished = unfinished_file_in(&folder).await?;
            fs::write(&unfinished, text).await?;
            fs::File::open(&unfinished).await?.sync_all().await?;
            io::Result::Ok(unfinished.persist_noclobber(&target)?)
        };
        match write.await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.map_err(StoreError::disk(&target)),
        }
    }

    pub(crate) async fn read_small(
        &self,
        location: &Location,
        name: &str,
    ) -> Result<Option<String>, StoreError> {
        let path = self.folder(location).join(name);
        match fs::read_to_string(&path).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            text => text.map(Some).map_err(StoreError::disk(&path)),
        }
    }

    pub(crate) async fn get(
        &self,
        location: &Location,
        name: &str,
        file: &Path,
    ) -> Result<(), StoreError> {
        let source = self.folder(location).join(name);
        // It can be deleted at any moment, so only opening it tells whether it is there.
        let opened = fs::File::open(&source).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {
                StoreError::Missing(location.key(name))
            }
            _ => StoreError::disk(&source)(error),
        })?;
        let (mut opened, target) = (opened.into_std().await, file.to_owned());
        let copy = move || io::copy(&mut opened, &mut std::fs::File::create(target)?);
        let copied = tokio::task::spawn_blocking(copy).await.expect("copying does not panic");
        copied.map(drop).map_err(StoreError::disk(file))
    }

    pub(crate) async fn read(
        &self,
        location: &Location,
        name: &str,
        range: Range<u64>,
    ) -> Result<Vec<u8>, StoreError> {
        let path = self.folder(location).join(name);
        let read = async {
            let mut file = fs::File::open(&path).await?;
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.seek(SeekFrom::Start(range.start)).await?;
            file.read_exact(&mut bytes).await.map(|_| bytes)
        };
        read.await.map_err(StoreError::disk(&path))
    }

    pub(crate) async fn list(&self, location: &Location) -> Result<Vec<String>, StoreError> {
        let mut names = entries(&self.folder(location)).await?;
        names.retain(|name| !name.starts_with(UNFINISHED));
        Ok(names)
    }

    pub(crate) async fn delete(&self, location: &Location, name: &str) -> Result<(), StoreError> {
        let path = self.folder(location).join(name);
        match fs::remove_file(&path).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(StoreError::disk(&path)(error));
            }
            _ => self.forget_if_empty(location).await,
        }
        Ok(())
    }

    pub(crate) async fn abort_uploads(&self, location: &Location) -> Result<usize, StoreError> {
        let mut unfinished = entries(&self.folder(location)).await?;
        unfinished.retain(|name| name.starts_with(UNFINISHED));
        for name in &unfinished {
            self.delete(location, name).await?;
        }
        self.forget_if_empty(location).await;
        Ok(unfinished.len())
    }

    pub(crate) async fn holdings(
        &self,
        bucket: &str,
    ) -> Result<BTreeMap<String, Holding>, StoreError> {
        let (bucket, mut holdings) = (self.root.join(bucket), BTreeMap::new());
        for prefix in entries(&bucket).await? {
            let (unfinished, names): (Vec<_>, _) = entries(&bucket.join(&prefix))
                .await?
                .into_iter()
                .partition(|name| name.starts_with(UNFINISHED));
            holdings.insert(prefix, Holding { names, unfinished_uploads: unfinished.len() });
        }
        Ok(holdings)
    }

    /// As in S3, a prefix exists only while something is under it.
    async fn forget_if_empty(&self, location: &Location) {
        fs::remove_dir(self.folder(location)).await.ok();
    }
}

/// Fails, as a write would, unless the disk that has `path` or will have it has `bytes` free.
pub fn check_free_space(path: &Path, bytes: u64) -> Result<(), StoreError> {
    let disk = path.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok());
    match disk.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)) {
        Some(free) if free < bytes => {
            let cause = format!("{} is needed, and its disk has {} free", size(bytes), size(free));
            Err(StoreError::disk(path)(io::Error::new(ErrorKind::StorageFull, cause)))
        }
        _ => Ok(()),
    }
}

async fn unfinished_file_in(folder: &Path) -> io::Result<tempfile::TempPath> {
    fs::create_dir_all(folder).await?;
    Ok(tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder)?.into_temp_path())
}

/// What is no folder has none.
async fn entries(folder: &Path) -> Result<Vec<String>, StoreError> {
    let read = async {
        let (mut entries, mut names) = (fs::read_dir(folder).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
        io::Result::Ok(names)
    };
    match read.await {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        result => result.map_err(StoreError::disk(folder)),
    }
}
