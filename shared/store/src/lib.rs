//! Where artifacts are kept: a directory, or S3.
//!
//! This is the only crate that speaks to S3.

mod bases;
mod directory;
mod error;
mod manifest;
mod owner;
mod s3;
mod settings;

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
};

use tiltyard_domain::{artifact::Location, event::StoredModel};
use tokio_util::sync::CancellationToken;

pub use self::{
    bases::{BaseCache, HeldBase},
    directory::check_free_space,
    error::StoreError,
    manifest::{check_fingerprint, describe_file, read_manifest, verify},
    owner::OWNER_FILE,
    settings::{Buckets, StoreSettings},
};
use self::{directory::Directory, s3::S3};

/// The object with which [`Store::check_room`] tries a prefix. A crash can leave it there.
pub const PROBE_FILE: &str = ".probe";

#[derive(Clone)]
pub struct Store(Backend);

/// What is under one prefix.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub names: Vec<String>,
    pub unfinished_uploads: usize,
}

/// Every call to S3 is boxed. Its futures are so large that those of the callers would outgrow a stack.
#[derive(Clone)]
enum Backend {
    Directory(Directory),
    S3(S3),
}

impl Store {
    /// Buckets are the folders of `root`.
    pub fn directory(root: PathBuf) -> Self {
        Self(Backend::Directory(Directory { root }))
    }

    /// As the log records it.
    pub fn kind(&self) -> &'static str {
        match self.0 {
            Backend::Directory(_) => "directory",
            Backend::S3(_) => "s3",
        }
    }

    /// Where a model is, unless it went into another kind of store than this.
    pub fn locate<'a>(&self, model: &'a StoredModel) -> Result<&'a Location, StoreError> {
        if model.store == self.kind() {
            return Ok(&model.location);
        }
        let (then, now) = (&model.store, self.kind());
        Err(StoreError::Misconfigured(format!(
            "the model is in the {then} store, and the platform now uses the {now} store (see TILTYARD_S3_ENDPOINT)"
        )))
    }

    /// What a predictor is given to find the artifact: a folder, or `s3://bucket/prefix/`.
    pub fn uri(&self, location: &Location) -> String {
        match &self.0 {
            Backend::Directory(directory) => format!("{}/", directory.folder(location).display()),
            Backend::S3(_) => Self::s3_uri(location),
        }
    }

    /// Where its files can be read in place, if anywhere.
    pub fn folder(&self, location: &Location) -> Option<PathBuf> {
        match &self.0 {
            Backend::Directory(directory) => Some(directory.folder(location)),
            Backend::S3(_) => None,
        }
    }

    pub fn s3_uri(location: &Location) -> String {
        format!("s3://{}/{}", location.bucket(), location.prefix())
    }

    /// The reverse of [`s3_uri`](Self::s3_uri); `None` for anything else.
    pub fn parse_s3_uri(uri: &str) -> Option<Location> {
        let (bucket, prefix) = uri.strip_prefix("s3://")?.split_once('/')?;
        Location::new(bucket, prefix.trim_end_matches('/'))
    }

    /// Returns whether the bucket had to be created.
    pub async fn ensure_bucket(&self, bucket: &str) -> Result<bool, StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.ensure_bucket(bucket).await,
            Backend::S3(s3) => Box::pin(s3.ensure_bucket(bucket)).await,
        }
    }

    /// Fails if it is already plain that `bytes` cannot be stored here. S3 does not say how much
    /// room it has, so there a small object is tried.
    pub async fn check_room(&self, location: &Location, bytes: u64) -> Result<(), StoreError> {
        match &self.0 {
            Backend::Directory(directory) => check_free_space(&directory.root, bytes),
            Backend::S3(s3) => {
                Box::pin(s3.put_small(location, PROBE_FILE, vec![0])).await?;
                Box::pin(s3.delete(location, PROBE_FILE)).await
            }
        }
    }

    /// Every prefix of a bucket, without its slash.
    pub async fn holdings(&self, bucket: &str) -> Result<BTreeMap<String, Holding>, StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.holdings(bucket).await,
            Backend::S3(s3) => Box::pin(s3.holdings(bucket)).await,
        }
    }

    /// Stores a file whole or not at all. Await it even after `cancel`: it has an upload to abort.
    /// The file must not be written to afterwards, since a directory store may only link to it.
    pub async fn put(
        &self,
        location: &Location,
        name: &str,
        file: &Path,
        cancel: &CancellationToken,
    ) -> Result<(), StoreError> {
        if cancel.is_cancelled() {
            return Err(StoreError::Cancelled);
        }
        match &self.0 {
            Backend::Directory(directory) => directory.put(location, name, file).await,
            Backend::S3(s3) => Box::pin(s3.put(location, name, file, cancel)).await,
        }
    }

    pub async fn get(
        &self,
        location: &Location,
        name: &str,
        file: &Path,
    ) -> Result<(), StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.get(location, name, file).await,
            Backend::S3(s3) => Box::pin(s3.get(location, name, file)).await,
        }
    }

    /// Those bytes of a file, which must have them all. The range is not empty.
    pub async fn read(
        &self,
        location: &Location,
        name: &str,
        range: Range<u64>,
    ) -> Result<Vec<u8>, StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.read(location, name, range).await,
            Backend::S3(s3) => Box::pin(s3.read(location, name, range)).await,
        }
    }

    /// The files under the prefix, sorted. A bucket that does not exist has none.
    pub async fn list(&self, location: &Location) -> Result<Vec<String>, StoreError> {
        let mut names = self.names(location).await?;
        names.retain(|name| name != OWNER_FILE);
        names.sort();
        Ok(names)
    }

    async fn names(&self, location: &Location) -> Result<Vec<String>, StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.list(location).await,
            Backend::S3(s3) => Box::pin(s3.list(location)).await,
        }
    }

    /// Succeeds if the key is already gone.
    pub async fn delete(&self, location: &Location, name: &str) -> Result<(), StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.delete(location, name).await,
            Backend::S3(s3) => Box::pin(s3.delete(location, name)).await,
        }
    }

    /// Discards uploads under the prefix that were begun and not finished. Returns how many.
    pub async fn abort_uploads(&self, location: &Location) -> Result<usize, StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.abort_uploads(location).await,
            Backend::S3(s3) => Box::pin(s3.abort_uploads(location)).await,
        }
    }
}
