//! What a developer may have. Admins are held to none of it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tiltyard_domain::{
    event::Sequence,
    spec::{Problems, Source, Spec},
    submission::Submission,
};
use tiltyard_log::Catalog;

use crate::{access::Caller, error::RequestError};

#[derive(Clone, clap::Args)]
pub(crate) struct Allowance {
    /// How many models one developer may have pending or stored
    #[arg(long, env = "TILTYARD_MODEL_QUOTA", default_value_t = 5)]
    model_quota: usize,
    /// Where developers may submit folders from, separated by colons [default: nowhere]
    #[arg(long, env = "TILTYARD_FOLDER_ROOTS", value_name = "DIRS", value_delimiter = ':')]
    folder_roots: Vec<PathBuf>,
}

impl Allowance {
    /// Whether the caller may have one more model of those that `count`. The answer holds only while
    /// the log ends at the position that is returned, so the append must be made on that condition.
    pub(crate) async fn admit(
        &self,
        caller: &Caller,
        catalog: &Catalog,
        counts: fn(&Submission) -> bool,
    ) -> Result<Option<Sequence>, RequestError> {
        if caller.is_admin {
            return Ok(None);
        }
        let count = catalog.read(|roster| {
            let live = roster.live.values().filter(|one| counts(one));
            (live.filter(|one| one.accepted.developer == caller.name).count(), roster.position)
        });
        match count.await? {
            (live, position) if live < self.model_quota => Ok(Some(position)),
            _ => Err(RequestError::OverQuota {
                developer: caller.name.clone(),
                quota: self.model_quota,
            }),
        }
    }

    /// The message is the same whether or not the folder exists, so that it shows nothing of the disk.
    pub(crate) fn check_folders(&self, caller: &Caller, spec: &Spec, problems: &mut Problems) {
        for (field, source) in
            [("model_repo", Some(&spec.model)), ("reward_repo", spec.reward.as_ref())]
        {
            if let Some(Source::Folder(folder)) = source
                && !caller.is_admin
                && !self.holds(folder.as_ref())
            {
                problems.add(field, "is not a folder that developers may submit (see TILTYARD_FOLDER_ROOTS); give a Hugging Face name, or ask an admin");
            }
        }
    }

    /// Links are followed, the folder's and its files' alike.
    fn holds(&self, folder: &Path) -> bool {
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
