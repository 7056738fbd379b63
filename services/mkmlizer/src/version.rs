//! Tells what a spec's models are just now, without reading their weights. By that an experiment
//! knows a checkpoint that has been trained again from the one that it has replies of.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tiltyard_domain::{artifact::Role, failure::Failure, spec::Source};
use tiltyard_wire::{
    events::Pinned,
    internal::{VersionAnswer, VersionQuestion},
    to_proto_time,
};

use crate::{dry_run::read_spec, worker::QuantizeWorker};

/// Of the files that a model can be read from. A trainer's logs and states may go on changing.
const MODEL_FILES: [&str; 6] = ["safetensors", "bin", "json", "jinja", "model", "txt"];

impl QuantizeWorker {
    pub(crate) async fn version(&self, of: VersionQuestion) -> Result<VersionAnswer, Failure> {
        let spec = read_spec(of.spec)?;
        let mkmlizer = self.mkmlizer_for(Some(&of.hf_auth_token), of.by_admin);
        let (mut lines, mut commits, mut changed_at) = (Vec::new(), Pinned::default(), None);
        for (role, checkpoint) in spec.checkpoints() {
            if let Source::Hub(repo) = &checkpoint.source {
                let commit = mkmlizer.newest_commit(repo, checkpoint.revision.as_deref()).await?;
                lines.push(commit.clone());
                match role {
                    Role::Generator => commits.model_commit = Some(commit),
                    Role::Reward => commits.reward_commit = Some(commit),
                }
            }
            for source in [&checkpoint.source].into_iter().chain(&checkpoint.base) {
                if let Source::Folder(folder) = source {
                    let (files, changed) = survey(Path::new(folder));
                    lines.extend(files);
                    changed_at = changed_at.max(changed);
                }
            }
        }
        Ok(VersionAnswer {
            digest: hex::encode(Sha256::digest(lines.join("\n"))),
            commits: Some(commits),
            changed_at: changed_at.map(to_proto_time),
        })
    }
}

/// A line for each of a model's files, and when the last of them or the folder itself changed.
/// What cannot be read is left for its submission to report.
fn survey(folder: &Path) -> (Vec<String>, Option<Timestamp>) {
    let changed = |it: &fs::Metadata| Timestamp::new(it.ctime(), it.ctime_nsec() as i32).ok();
    let mut latest = fs::metadata(folder).ok().as_ref().and_then(changed);
    let mut lines = Vec::new();
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let is_read =
            path.extension().is_some_and(|it| MODEL_FILES.iter().any(|known| it == *known));
        if let Some(file) = fs::metadata(&path).ok().filter(|_| is_read) {
            lines.push(format!("{path:?} {} {:?}", file.len(), changed(&file)));
            latest = latest.max(changed(&file));
        }
    }
    lines.sort();
    (lines, latest)
}
