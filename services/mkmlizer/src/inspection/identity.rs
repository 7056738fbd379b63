//! Tells whether two inspections are of the same model.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use tiltyard_domain::{
    artifact::Role,
    failure::{Failure, Fault},
};

use super::{Adaptation, Inspected};
use crate::{
    checkout::{Checkout, Stamp},
    sums::FileSums,
    task::Task,
};

/// Raise it with any change that gives a checkpoint other bytes, so that the old ones are not shared.
const CONVERTER_VERSION: u32 = 3;

/// A hex digest of all that an artifact depends on but the scheme, and the origin in its manifest.
pub(crate) fn content_key(role: Role, shard_bytes: usize, sums: BTreeMap<&str, String>) -> String {
    hex::encode(Sha256::digest(format!("{CONVERTER_VERSION} {role:?} {shard_bytes} {sums:?}")))
}

impl Inspected {
    /// The large files of a folder are read in full. Those of the Hub have their sums in its listing.
    pub(crate) async fn content_key(
        &self,
        known: &FileSums,
        task: &Task,
    ) -> Result<String, Failure> {
        let small = self.small_files.iter();
        let mut sums = BTreeMap::from_iter(
            small.map(|(name, bytes)| (name, hex::encode(Sha256::digest(bytes)))),
        );
        for (checkout, name, _) in Vec::from_iter(self.other_files()) {
            sums.insert(name, checkout.checksum(name, known, task).await?);
        }
        self.check_is_unchanged()?;
        Ok(content_key(self.role, self.shard_bytes, sums))
    }

    /// Weights that changed since the inspection would make an artifact that belies its key.
    pub(crate) fn check_is_unchanged(&self) -> Result<(), Failure> {
        for (checkout, name, stamp) in self.other_files() {
            if !checkout.stamp(name).is_ok_and(|now| now == *stamp) {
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

    /// All that it is made from besides its small files.
    fn other_files(&self) -> impl Iterator<Item = (&Checkout, &str, &Stamp)> {
        let own = self.weight_files.names.iter().zip(&self.stamps);
        let adapters = self.adaptation.iter().flat_map(|Adaptation { adapter, .. }| {
            adapter.files.iter().map(|(name, stamp)| (&adapter.checkout, *name, stamp))
        });
        own.map(|(name, stamp)| (&self.checkout, name.as_str(), stamp)).chain(adapters)
    }
}
