//! Holds an artifact's files to its manifest.

use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::Path,
};

use sha2::{Digest, Sha256};
use tiltyard_domain::artifact::{
    FORMAT_VERSION, Location, MANIFEST_FILE, Manifest, ManifestFile, is_plain_name,
};

use crate::{Store, StoreError};

const READ_BYTES: usize = 256 << 10;

impl Store {
    /// Copies what the artifact's manifest names into `folder`. It is for [`verify`] to check.
    pub async fn download(&self, location: &Location, folder: &Path) -> Result<(), StoreError> {
        self.get(location, MANIFEST_FILE, &folder.join(MANIFEST_FILE)).await?;
        for file in read_manifest(folder)?.files {
            self.get(location, &file.name, &folder.join(&file.name)).await?;
        }
        Ok(())
    }

    /// `None` unless a whole artifact was stored there, and its manifest can still be read.
    pub async fn manifest(&self, location: &Location) -> Result<Option<Manifest>, StoreError> {
        if !self.names(location).await?.iter().any(|name| name == MANIFEST_FILE) {
            return Ok(None);
        }
        let folder = tempfile::tempdir().map_err(StoreError::disk(&env::temp_dir()))?;
        match self.get(location, MANIFEST_FILE, &folder.path().join(MANIFEST_FILE)).await {
            Err(StoreError::Missing(_)) => Ok(None),
            fetched => fetched.map(|()| read_manifest(folder.path()).ok()),
        }
    }
}

pub fn read_manifest(folder: &Path) -> Result<Manifest, StoreError> {
    let path = folder.join(MANIFEST_FILE);
    let damaged = |problem: String| StoreError::Damaged { path: path.clone(), problem };
    let bytes = fs::read(&path).map_err(missing_or_disk(&path))?;
    let manifest: Manifest = serde_json::from_slice(&bytes)
        .map_err(|error| damaged(format!("is not a manifest: {error}")))?;
    if manifest.format_version > FORMAT_VERSION {
        return Err(damaged(format!(
            "has format {}, which needs a newer Tiltyard",
            manifest.format_version
        )));
    }
    if let Some(file) = manifest.files.iter().find(|file| !is_plain_name(&file.name)) {
        return Err(damaged(format!("names {:?}, which is outside its folder", file.name)));
    }
    Ok(manifest)
}

/// That the artifact in `folder` is the one that the log names, and not another in its place.
pub fn check_fingerprint(folder: &Path, fingerprint: &str) -> Result<(), StoreError> {
    if read_manifest(folder)?.has_fingerprint(fingerprint) {
        return Ok(());
    }
    let problem = "describes another model than the one that was stored here".to_owned();
    Err(StoreError::Damaged { path: folder.join(MANIFEST_FILE), problem })
}

/// Reads every file of the artifact in `folder`, and compares its size and sum.
pub fn verify(folder: &Path) -> Result<Manifest, StoreError> {
    let manifest = read_manifest(folder)?;
    for expected in &manifest.files {
        let found = describe_file(folder, &expected.name)?;
        if found != *expected {
            let problem = format!(
                "has {} bytes with SHA-256 {}, but the manifest says {} bytes with {}",
                found.bytes, found.sha256, expected.bytes, expected.sha256
            );
            return Err(StoreError::Damaged { path: folder.join(&expected.name), problem });
        }
    }
    Ok(manifest)
}

pub fn describe_file(folder: &Path, name: &str) -> Result<ManifestFile, StoreError> {
    let path = folder.join(name);
    let read = || {
        let mut file = File::open(&path)?;
        let (mut sum, mut bytes, mut buffer) = (Sha256::new(), 0, vec![0; READ_BYTES]);
        loop {
            let count = file.read(&mut buffer)?;
            if count == 0 {
                return Ok(ManifestFile {
                    name: name.to_owned(),
                    bytes,
                    sha256: hex::encode(sum.finalize()),
                });
            }
            sum.update(&buffer[..count]);
            bytes += count as u64;
        }
    };
    read().map_err(missing_or_disk(&path))
}

fn missing_or_disk(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| match error.kind() {
        ErrorKind::NotFound => {
            StoreError::Damaged { path: path.to_owned(), problem: "is missing".to_owned() }
        }
        _ => StoreError::disk(path)(error),
    }
}
