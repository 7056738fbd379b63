//! Measures the models that 0.1.0 stored, whose facts do not say what running them takes.

use std::env;

use tiltyard_domain::{
    artifact::{Footprint, Role},
    event::StoredModel,
    failure::Failure,
    submission::Submission,
};
use tiltyard_engine::{
    architecture::Architecture,
    checkpoint::{CONFIG_FILE, read_json},
};
use tiltyard_store::Store;

/// The submission as it would be if its fact had the footprints.
pub(crate) async fn complete(
    store: &Store,
    submission: &Submission,
) -> Result<Submission, Failure> {
    let mut submission = submission.clone();
    let Some(artifacts) = &mut submission.artifacts else { return Ok(submission) };
    for (role, model) in
        [(Role::Generator, artifacts.model.as_mut()), (Role::Reward, artifacts.reward.as_mut())]
    {
        if let Some(model) = model.filter(|model| model.footprint.is_none()) {
            model.footprint = Some(measure(store, model, role).await?);
        }
    }
    Ok(submission)
}

async fn measure(store: &Store, model: &StoredModel, role: Role) -> Result<Footprint, Failure> {
    let folder = tempfile::tempdir().map_err(|error| {
        let cause = format!("cannot write in {}: {error}", env::temp_dir().display());
        Failure::of_disk(error.kind(), cause)
    })?;
    store.get(store.locate(model)?, CONFIG_FILE, &folder.path().join(CONFIG_FILE)).await?;
    Ok(Architecture::recognize(&read_json(folder.path(), CONFIG_FILE)?, role)?.footprint())
}
