//! Tells whether two inspections are of the same model.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use tiltyard_domain::{
    artifact::Role,
    failure::{Failure, Fault},
};
use tiltyard_engine::{ModelError, checkpoint::open_file};
use tiltyard_host::process::blocking;

use super::Inspected;
use crate::{sums::FileSums, task::Task};

/// Raise it with any change that gives a checkpoint other bytes, so that the old ones are not shared.
const CONVERTER_VERSION: u32 = 2;

/// A hex digest of all that an artifact depends on but the scheme, and the origin in its manifest.
pub(crate) fn content_key(role: Role, shard_bytes: usize, sums: BTreeMap<&str, String>) -> String {
    hex::encode(Sha256::digest(format!("{CONVERTER_VERSION} {role:?} {shard_bytes} {sums:?}")))
}

impl Inspected {
    /// For a folder, whose weights it reads in full.
    pub(crate) async fn content_key(
        &self,
        known: &FileSums,
        task: &Task,
    ) -> Result<String, Failure> {
        let small = self.small_files.iter();
        let mut sums = BTreeMap::from_iter(
            small.map(|(name, bytes)| (name, hex::encode(Sha256::digest(bytes)))),
        );
        for name in &self.weight_files.names {
            let (file, _) = open_file(self.folder(), name)?;
            let (known, cancel) = (known.clone(), task.cancel.clone());
            let sum = blocking(move || known.of(&file, &cancel)).await;
            sums.insert(
                name,
                sum.map_err(ModelError::opening(self.folder(), name))?
                    .ok_or_else(Failure::cancelled)?,
            );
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
