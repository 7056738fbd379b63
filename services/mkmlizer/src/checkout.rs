//! A submitted model's files in a local folder: the submitter's own, or one that downloads fill.

use std::path::{Path, PathBuf};

use tiltyard_domain::{
    failure::{Failure, Fault},
    spec::Source,
};

use tiltyard_engine::{ModelError, checkpoint::SMALL_FILE_MAX_BYTES};

use crate::{
    hub::{Hub, Snapshot},
    task::{Task, disk_failure},
};

pub(crate) struct Checkout {
    pub(crate) folder: PathBuf,
    remote: Option<(Hub, Snapshot)>,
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
                let folder = downloads.join(&snapshot.commit);
                tokio::fs::create_dir_all(&folder).await.map_err(disk_failure(&folder))?;
                Ok(Self { folder, remote: Some((hub.clone(), snapshot)) })
            }
        }
    }

    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        self.remote.as_ref().map(|(_, snapshot)| snapshot)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        match self.snapshot() {
            Some(snapshot) => snapshot.files.iter().any(|file| file.path == name),
            None => self.folder.join(name).is_file(),
        }
    }

    /// As [`fetch`](Self::fetch), for files that are read whole and so must be small.
    pub(crate) async fn fetch_small(&self, names: &[&str], task: &Task) -> Result<(), Failure> {
        let mut files = self.snapshot().into_iter().flat_map(|snapshot| &snapshot.files);
        match files
            .find(|file| file.size > SMALL_FILE_MAX_BYTES && names.contains(&file.path.as_str()))
        {
            Some(file) => Err(ModelError::Oversized(file.path.clone()).into()),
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
