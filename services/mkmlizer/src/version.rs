//! Tells what a spec's models are just now, without reading their weights. By that an experiment
//! knows a checkpoint that has been trained again from the one that it has replies of.

use std::{fs, os::unix::fs::MetadataExt, path::Path, sync::Arc};

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tiltyard_domain::{
    artifact::Role,
    event::Version,
    failure::{Failure, Fault},
};
use tiltyard_wire::{
    events::Pinned,
    internal::{VersionAnswer, VersionQuestion},
    to_proto_time,
};
use tokio_util::sync::CancellationToken;

use crate::{
    adapter::{Adapter, is_adapter},
    checkout::Checkout,
    dry_run::read_spec,
    mkmlizer::{Mkmlizer, Wanted},
    task::Task,
    worker::QuantizeWorker,
};

/// Of the files that a model can be read from. A trainer's logs and states may go on changing.
const MODEL_FILES: [&str; 6] = ["safetensors", "bin", "json", "jinja", "model", "txt"];

impl QuantizeWorker {
    pub(crate) async fn version(&self, of: VersionQuestion) -> Result<VersionAnswer, Failure> {
        let spec = read_spec(of.spec)?;
        let mkmlizer = self.mkmlizer_for(Some(&of.hf_auth_token), of.by_admin);
        let (folder, version) = (self.temporary_folder()?, &Version::default());
        let task = &Task { report: Arc::new(drop), cancel: CancellationToken::new() };
        let (mut surveys, mut commits) = (Vec::new(), Pinned::default());
        for (role, checkpoint) in spec.checkpoints() {
            let wanted = Wanted {
                checkpoint,
                version,
                role: Some(role),
                is_for_vllm: false,
                downloads: folder.path(),
            };
            let model = mkmlizer.open(&wanted, task).await?;
            match role {
                Role::Generator => commits.model_commit = model.commit(),
                Role::Reward => commits.reward_commit = model.commit(),
            }
            surveys.push(survey(&model));
            surveys.extend(base_of(&mkmlizer, &wanted, model, task).await?.as_ref().map(survey));
        }
        let (lines, changes): (Vec<_>, Vec<_>) = surveys.into_iter().unzip();
        Ok(VersionAnswer {
            digest: hex::encode(Sha256::digest(lines.concat().join("\n"))),
            commits: Some(commits),
            changed_at: changes.into_iter().flatten().max().map(to_proto_time),
        })
    }
}

/// `None` for a whole model, and for an adapter that is at fault, which its submission reports.
async fn base_of(
    mkmlizer: &Mkmlizer,
    wanted: &Wanted<'_>,
    model: Checkout,
    task: &Task,
) -> Result<Option<Checkout>, Failure> {
    if !model.names().is_ok_and(|names| is_adapter(&names)) {
        return Ok(None);
    }
    let open = async { mkmlizer.open_base(wanted, &Adapter::read(model, task).await?, task).await };
    match open.await {
        Ok((_, base)) => Ok(Some(base)),
        Err(failure) if failure.fault == Fault::Passing => Err(failure),
        Err(_) => Ok(None),
    }
}

/// A model on the Hub is known by its commit.
fn survey(model: &Checkout) -> (Vec<String>, Option<Timestamp>) {
    model.commit().map_or_else(|| survey_folder(&model.folder), |commit| (vec![commit], None))
}

/// A line for each of a model's files, and when the last of them or the folder itself changed.
/// What cannot be read is left for its submission to report.
fn survey_folder(folder: &Path) -> (Vec<String>, Option<Timestamp>) {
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
