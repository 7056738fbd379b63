//! The layout of the data directory.

use std::{
    io,
    path::{Path, PathBuf},
};

use tiltyard_domain::{failure::Failure, id::ServiceName, text::size};

/// With less, the log is about to be refused a write.
const FREE_BYTES_MIN: u64 = 16_000_000;

/// The folder that holds all of one installation's state.
#[derive(Debug, Clone)]
pub struct DataDir(PathBuf);

impl DataDir {
    pub fn new(path: &Path) -> io::Result<Self> {
        std::path::absolute(path).map(Self)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn check_room(&self) -> Result<(), Failure> {
        match rustix::fs::statvfs(&self.0).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)) {
            Ok(free) if free < FREE_BYTES_MIN => Err(Failure::of_disk(
                io::ErrorKind::StorageFull,
                format!("the disk of the data directory is full, with {} free", size(free)),
            )),
            _ => Ok(()),
        }
    }

    /// The artifact store, unless that is S3.
    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// One folder for each local inference service.
    pub fn services(&self) -> PathBuf {
        self.0.join("services")
    }

    /// One folder for each submission that is being quantized.
    fn model_caches(&self) -> PathBuf {
        self.0.join("model-cache")
    }

    /// Those that have a [`model_cache`](Self::model_cache) here.
    pub fn cached_services(&self) -> Vec<ServiceName> {
        let entries = std::fs::read_dir(self.model_caches()).into_iter().flatten().flatten();
        entries.filter_map(|entry| ServiceName::parse(entry.file_name().to_str()?)).collect()
    }

    /// A submission's downloads and quantized files, kept from one attempt to the next.
    pub fn model_cache(&self, service: &ServiceName) -> PathBuf {
        self.model_caches().join(service.as_str())
    }

    /// The weights of adapters' bases.
    pub fn bases(&self) -> PathBuf {
        self.0.join("bases")
    }

    /// Where version 0.1.0 kept further copies of artifacts.
    pub fn old_artifact_cache(&self) -> PathBuf {
        self.0.join("artifact-cache")
    }

    /// One folder for each dry run that is under way.
    pub fn dry_runs(&self) -> PathBuf {
        self.0.join("dry-runs")
    }

    /// The scorer's classifiers.
    pub fn judges(&self) -> PathBuf {
        self.0.join("judges")
    }

    /// How long each submission that can expire has been at rest.
    pub fn expiry_file(&self) -> PathBuf {
        self.0.join("expiry.json")
    }

    /// Summaries of the log. Deleting them costs only time.
    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }
}
