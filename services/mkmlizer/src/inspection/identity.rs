//! Tells whether two inspections are of the same model.

use std::{io::Read, path::Path};

use sha2::{Digest, Sha256};
use tiltyard_domain::failure::{Failure, Fault};
use tiltyard_engine::{ModelError, checkpoint::open_file};
use tokio_util::sync::CancellationToken;

use super::Inspected;
use crate::{
    convert::CONVERTER_VERSION,
    task::{Task, blocking},
};

const PIECE_BYTES: usize = 1 << 20;

impl Inspected {
    /// A hex digest of all that the artifact depends on but the scheme, and the origin in its manifest.
    /// The Hub's listing has the sums of its weights; those of a folder are read in full.
    #[cfg_attr(not(test), expect(dead_code, reason = "for the cache of artifacts"))]
    pub(crate) async fn content_key(&self, task: &Task) -> Result<String, Failure> {
        let mut key = Sha256::new_with_prefix(format!(
            "{CONVERTER_VERSION} {:?} {}\0",
            self.role, self.shard_bytes
        ));
        for (name, bytes) in self.small_files.iter() {
            key.update(format!("{name}\0{}\0", hex::encode(Sha256::digest(bytes))));
        }
        for name in &self.weight_files.names {
            let sum = match self.checkout.snapshot().and_then(|snapshot| snapshot.file(name)) {
                Some(file) => file.checksum().to_owned(),
                None => {
                    let (folder, name, cancel) =
                        (self.folder().to_owned(), name.clone(), task.cancel.clone());
                    blocking(move || sum_of(&folder, &name, &cancel)).await?
                }
            };
            key.update(format!("{name}\0{sum}\0"));
        }
        self.check_is_unchanged()?;
        Ok(hex::encode(key.finalize()))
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
