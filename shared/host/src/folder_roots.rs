//! The folders from which developers may have models read.

use std::{
    fs,
    path::{Path, PathBuf},
};

#[derive(Clone, clap::Args)]
pub struct FolderRoots {
    /// Where developers may submit folders from, separated by colons [default: nowhere]
    #[arg(long, env = "TILTYARD_FOLDER_ROOTS", value_name = "DIRS", value_delimiter = ':')]
    folder_roots: Vec<PathBuf>,
}

impl FolderRoots {
    /// The same whether or not the folder exists, so that it shows nothing of the disk.
    pub const REFUSAL: &str =
        "is not a folder that developers may submit (see TILTYARD_FOLDER_ROOTS)";

    /// Links are followed, the folder's and its files' alike.
    pub fn hold(&self, folder: &Path) -> bool {
        let roots =
            Vec::from_iter(self.folder_roots.iter().filter_map(|root| root.canonicalize().ok()));
        let is_inside = |path: &Path| {
            path.canonicalize().is_ok_and(|path| roots.iter().any(|root| path.starts_with(root)))
        };
        is_inside(folder)
            && fs::read_dir(folder).is_ok_and(|mut entries| {
                entries.all(|entry| entry.is_ok_and(|entry| is_inside(&entry.path())))
            })
    }
}
