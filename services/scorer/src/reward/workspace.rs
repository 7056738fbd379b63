//! The folder that a judge is written to. Unless the judge is kept, nothing is left there.

use std::{
    fs::{self, File, TryLockError},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, ensure};
use tiltyard_engine::checkpoint::{CONFIG_FILE, file_names};

/// It is in the output folder, which is where there is room for a model. A training that was
/// killed leaves it, and the next one clears it.
const SCRATCH: &str = ".training";

pub(super) struct Workspace {
    out: PathBuf,
    existed: bool,
    _lock: File,
}

impl Workspace {
    pub(super) fn open(out: &Path) -> anyhow::Result<Self> {
        let (existed, name) = (out.exists(), out.display());
        let is_free =
            |mut all: fs::ReadDir| all.all(|it| it.is_ok_and(|it| it.file_name() == SCRATCH));
        ensure!(
            !existed || fs::read_dir(out).is_ok_and(is_free),
            "{name} is not empty; give --out a new or empty folder"
        );
        let unwritable = || format!("cannot write in {name}");
        let lock =
            fs::create_dir_all(out).and_then(|()| File::open(out)).with_context(unwritable)?;
        // Some network file systems cannot lock a folder, which is no reason to stop.
        ensure!(
            !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)),
            "another training is writing {name}; give --out another folder"
        );
        let workspace = Self { out: path::absolute(out)?, existed, _lock: lock };
        fs::remove_dir_all(workspace.scratch()).ok();
        fs::create_dir(workspace.scratch()).with_context(unwritable)?;
        Ok(workspace)
    }

    pub(super) fn scratch(&self) -> PathBuf {
        self.out.join(SCRATCH)
    }

    /// The config goes last, since nothing takes a folder for a model without it.
    pub(super) fn keep(self, folder: &Path) -> anyhow::Result<()> {
        let mut names = Vec::from_iter(file_names(folder)?);
        names.sort_by_key(|name| name == CONFIG_FILE);
        Ok(names.iter().try_for_each(|name| fs::rename(folder.join(name), self.out.join(name)))?)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        fs::remove_dir_all(self.scratch()).ok();
        if !self.existed {
            // That fails if a judge was kept.
            fs::remove_dir(&self.out).ok();
        }
    }
}
