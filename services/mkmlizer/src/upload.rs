//! Puts an artifact that has been built into the store.

use tiltyard_domain::{
    artifact::{Footprint, Location, MANIFEST_FILE, Role},
    event::StoredModel,
    failure::Failure,
    submission::Submission,
};
use tiltyard_store::Store;

use crate::{planned::Built, task::Task};

pub(crate) struct Upload {
    pub(crate) built: Built,
    pub(crate) location: Location,
    pub(crate) key: String,
    pub(crate) footprint: Footprint,
}

impl Upload {
    pub(crate) async fn run(
        self,
        store: &Store,
        owner: &Submission,
        task: &Task,
    ) -> Result<StoredModel, Failure> {
        let Self { built: Built { folder, manifest }, location, key, footprint } = self;
        let (shown, uri) = (cache_name(manifest.role), store.uri(&location));
        store.claim(&location, owner, &manifest).await?;
        task.log(format!("uploading {shown} to {uri}"));
        for name in
            Vec::from_iter(manifest.files.iter().map(|file| &*file.name).chain([MANIFEST_FILE]))
        {
            store.put(&location, name, &folder.join(name), &task.cancel).await?;
            task.log(format!("cp {shown}/{name} {uri}{name}"));
        }
        Ok(StoredModel {
            store: store.kind().to_owned(),
            location,
            bytes: manifest.bytes(),
            digest: Some(manifest.digest()),
            key: Some(key),
            seal: Some(owner.seal()),
            footprint: Some(footprint),
            architecture: manifest.architecture,
            parameters: manifest.parameters,
            quantization_error: manifest.quantization_error,
        })
    }
}

/// As Chaiverse's logs have it.
fn cache_name(role: Role) -> &'static str {
    match role {
        Role::Generator => "model_cache",
        Role::Reward => "reward_cache",
    }
}
