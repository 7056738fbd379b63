//! Tells whether two inspections are of the same model.

use std::{collections::BTreeMap, io::Read, path::Path};

use sha2::{Digest, Sha256};
use tiltyard_domain::{
    artifact::Role,
    failure::{Failure, Fault},
};
use tiltyard_engine::{ModelError, checkpoint::open_file};
use tiltyard_host::process::blocking;
use tokio_util::sync::CancellationToken;

use super::Inspected;
use crate::{convert::CONVERTER_VERSION, task::Task};

const PIECE_BYTES: usize = 1 << 20;

/// A hex digest of all that an artifact depends on but the scheme, and the origin in its manifest.
pub(crate) fn content_key(role: Role, shard_bytes: usize, sums: BTreeMap<&str, String>) -> String {
    hex::encode(Sha256::digest(format!("{CONVERTER_VERSION} {role:?} {shard_bytes} {sums:?}")))
}

impl Inspected {
    /// For a folder, whose weights it reads in full.
    pub(crate) async fn content_key(&self, task: &Task) -> Result<String, Failure> {
        let small = self.small_files.iter();
        let mut sums = BTreeMap::from_iter(
            small.map(|(name, bytes)| (name, hex::encode(Sha256::digest(bytes)))),
        );
        for name in &self.weight_files.names {
            let (folder, file, cancel) =
                (self.folder().to_owned(), name.clone(), task.cancel.clone());
            sums.insert(name, blocking(move || sum_of(&folder, &file, &cancel)).await?);
        }
        self.check_is_unchanged()?;
        Ok(content_key(self.role, self.shard_bytes, sums))
    }

    /// Weights that changed since the inspection would make an artifact that belies its key.
    pub(crate) fn check_is_unchanged(&self) -> Result<(), Failure> {
        for (name, stamp) in self.weight_files.names.iter().zip(&self.stamps) {
            if !self.checkout.stamp(name).is_ok_and(|now| now == *stamp) {
                let cause = format!("{name} changed while it was being read");
                return Err(Failure::new(
                    Fault::Passing,
                    "source_changed",
                    cause,
                    "Try again once nothing is writing to the folder",
                ));
            }
        }
        Ok(())
    }
}

fn sum_of(folder: &Path, name: &str, cancel: &CancellationToken) -> Result<String, Failure> {
    let (file, size) = open_file(folder, name)?;
    let (mut file, mut sum, mut piece) = (file.take(size), Sha256::new(), vec![0; PIECE_BYTES]);
    while !cancel.is_cancelled() {
        match file.read(&mut piece).map_err(ModelError::opening(folder, name))? {
            0 => return Ok(hex::encode(sum.finalize())),
            count => sum.update(&piece[..count]),
        }
    }
    Err(Failure::cancelled())
}
