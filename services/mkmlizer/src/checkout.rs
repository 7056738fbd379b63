//! A submitted model's files in a local folder: the submitter's own, or one that downloads fill.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tiltyard_domain::{
    failure::{Failure, Fault},
    spec::Source,
};
use tiltyard_engine::{
    ModelError,
    checkpoint::{CONFIG_FILE, Format, Header, file_names, open_file, size_limit},
};
use tiltyard_host::process::blocking;

use crate::{
    hub::{Hub, Interruption, Snapshot},
    sums::FileSums,
    task::{Task, disk_failure},
};

pub(crate) struct Checkout {
    pub(crate) folder: PathBuf,
    remote: Option<(Hub, Snapshot)>,
}

/// Tells a file from what it later becomes. Unlike the time of modification, no program can set these.
#[derive(PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) size: u64,
    /// The inode and when it last changed. A file at a commit of the Hub never does.
    identity: Option<(u64, i64, i64)>,
}

impl Checkout {
    /// For a Hub repository this fixes the commit, and downloads nothing yet.
    pub(crate) async fn open(
        hub: &Hub,
        source: &Source,
        revision: Option<&str>,
        downloads: &Path,
    ) -> Result<Self, Failure> {
        match source {
            Source::Folder(path) if Path::new(path).is_dir() => {
                Ok(Self { folder: path.into(), remote: None })
            }
            Source::Folder(path) => Err(Failure::new(
                Fault::Submitter,
                "folder_not_found",
                format!("there is no folder {path}"),
                "Give the folder that holds config.json, on the machine where Tiltyard runs",
            )),
            Source::Hub(repo) => {
                let snapshot = hub.snapshot(repo, revision.unwrap_or("main")).await?;
                let folder = downloads.join(repo).join(&snapshot.commit);
                tokio::fs::create_dir_all(&folder).await.map_err(disk_failure(&folder))?;
                Ok(Self { folder, remote: Some((hub.clone(), snapshot)) })
            }
        }
    }

    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        self.remote.as_ref().map(|(_, snapshot)| snapshot)
    }

    /// For one who is to be given its artifact without downloading anything.
    pub(crate) async fn check_access(&self) -> Result<(), Failure> {
        let Some((hub, snapshot)) = &self.remote else { return Ok(()) };
        Ok(hub.check_access(snapshot, CONFIG_FILE).await?)
    }

    /// The Hub repository and commit, as the manifest has them.
    pub(crate) fn origin(&self) -> Option<(String, String)> {
        self.snapshot().map(|snapshot| (snapshot.repo.clone(), snapshot.commit.clone()))
    }

    pub(crate) fn commit(&self) -> Option<String> {
        self.snapshot().map(|snapshot| snapshot.commit.clone())
    }

    pub(crate) async fn checksum(
        &self,
        name: &str,
        known: &FileSums,
        task: &Task,
    ) -> Result<String, Failure> {
        if let Some(file) = self.snapshot().and_then(|snapshot| snapshot.file(name)) {
            return Ok(file.checksum().to_owned());
        }
        let (file, _) = open_file(&self.folder, name)?;
        let (known, cancel) = (known.clone(), task.cancel.clone());
        let sum = blocking(move || known.of(&file, &cancel)).await;
        sum.map_err(ModelError::opening(&self.folder, name))?.ok_or_else(Failure::cancelled)
    }

    /// The files at the top of the repository.
    pub(crate) fn names(&self) -> Result<BTreeSet<String>, ModelError> {
        match self.snapshot() {
            Some(snapshot) => Ok(snapshot.files.iter().map(|file| file.path.clone()).collect()),
            None => file_names(&self.folder),
        }
    }

    pub(crate) fn stamp(&self, name: &str) -> Result<Stamp, ModelError> {
        if let Some(file) = self.snapshot().and_then(|snapshot| snapshot.file(name)) {
            return Ok(Stamp { size: file.size, identity: None });
        }
        let file = fs::metadata(self.folder.join(name))
            .map_err(ModelError::opening(&self.folder, name))?;
        Ok(Stamp {
            size: file.len(),
            identity: Some((file.ino(), file.ctime(), file.ctime_nsec())),
        })
    }

    /// Downloads no weights. `None` if that takes parts of a file, and the server sends only whole ones.
    pub(crate) async fn header(
        &self,
        format: Format,
        name: String,
        task: &Task,
    ) -> Result<Option<Header>, Failure> {
        let (folder, cancel) = (self.folder.clone(), task.cancel.child_token());
        // The reading thread would otherwise go on after this is dropped.
        let _stop = cancel.clone().drop_guard();
        let remote = self.remote.as_ref().filter(|_| !folder.join(&name).is_file()).and_then(
            |(hub, snapshot)| {
                snapshot.file(&name).map(|file| (hub.reader(snapshot, file, &cancel), file.size))
            },
        );
        blocking(move || {
            let Some((mut reader, size)) = remote else {
                let (file, size) = open_file(&folder, &name)?;
                return Ok(Some(Header::read(format, &name, size, file)?));
            };
            let header = Header::read(format, &name, size, &mut reader);
            match reader.interruption {
                None => Ok(Some(header?)),
                Some(Interruption::NoRanges) => Ok(None),
                Some(Interruption::Failed(error)) => Err(error.into()),
                Some(Interruption::Cancelled) => Err(Failure::cancelled()),
            }
        })
        .await
    }

    /// As [`fetch`](Self::fetch), for files that are read whole and so must be small.
    pub(crate) async fn fetch_small(&self, names: &[&str], task: &Task) -> Result<(), Failure> {
        let mut files = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.files);
        match files
            .find(|file| file.size > size_limit(&file.path) && names.contains(&file.path.as_str()))
        {
            Some(file) => Err(ModelError::Oversized {
                file: file.path.clone(),
                limit: size_limit(&file.path),
            }
            .into()),
            None => self.fetch(names, task).await,
        }
    }

    /// Brings those of the files that the repository has into the folder.
    pub(crate) async fn fetch(
        &self,
        names: &[impl AsRef<str>],
        task: &Task,
    ) -> Result<(), Failure> {
        let Some((hub, snapshot)) = &self.remote else { return Ok(()) };
        let files = || {
            snapshot.files.iter().filter(|file| names.iter().any(|name| name.as_ref() == file.path))
        };
        let mut meter = task
            .meter(format!("Downloading {}", snapshot.repo), files().map(|file| file.size).sum());
        for file in files().collect::<Vec<_>>() {
            hub.download(snapshot, file, &self.folder, &mut meter).await?;
        }
        Ok(())
    }
}
