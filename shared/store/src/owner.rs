//! Whose a prefix is.
//!
//! Ids are unique within one log. Another installation on the same store, or this one before its
//! log was lost, can have used the same name. So a submission seals its prefix before it writes there.

use tiltyard_domain::{
    artifact::{Location, Manifest},
    event::StoredModel,
    submission::Submission,
};

use crate::{Backend, Store, StoreError};

/// Written first and deleted last. It holds a [`Submission::seal`].
pub const OWNER_FILE: &str = ".owner";

impl Store {
    /// Fails unless `submission` may write that artifact under the prefix, and from now on no other may.
    pub async fn claim(
        &self,
        location: &Location,
        submission: &Submission,
        artifact: &Manifest,
    ) -> Result<(), StoreError> {
        // Even its own is not replaced. The log has lost that one's fact, but perhaps not its votes.
        if self.manifest(location).await?.is_some_and(|there| there.digest() != artifact.digest()) {
            return Err(StoreError::Taken(self.uri(location)));
        }
        let seal = submission.seal();
        if self.owner(location).await?.is_none() {
            match &self.0 {
                Backend::Directory(directory) => {
                    directory.put_new(location, OWNER_FILE, &seal).await?
                }
                Backend::S3(s3) => Box::pin(s3.put_new(location, OWNER_FILE, &seal)).await?,
            }
        }
        self.check_is_free_for(location, submission).await
    }

    /// Fails if another has sealed the prefix, or has stored anything there.
    pub async fn check_is_free_for(
        &self,
        location: &Location,
        submission: &Submission,
    ) -> Result<(), StoreError> {
        if self.belongs_to(location, submission).await? || !self.is_in_use(location).await? {
            return Ok(());
        }
        Err(StoreError::Taken(self.uri(location)))
    }

    /// Whether the submission stored it, or shares it with the one that did.
    ///
    /// What has no seal was stored by version 0.1.0, or after the seal was deleted. That can be the
    /// submission's only if it has got as far as pinning its commits, and is no other model.
    pub async fn belongs_to(
        &self,
        location: &Location,
        submission: &Submission,
    ) -> Result<bool, StoreError> {
        let mut own = submission.models().chain(&submission.referenced);
        if let Some(owner) = self.owner(location).await? {
            let is_shared = |model: &StoredModel| {
                model.location == *location && model.seal.as_ref() == Some(&owner)
            };
            return Ok(owner == submission.seal() || own.any(is_shared));
        }
        Ok(match self.manifest(location).await? {
            Some(there) => own.any(|model| there.has_fingerprint(&model.fingerprint())),
            None => submission.commits.is_some(),
        })
    }

    /// Its manifest, if every file of that very artifact is still here.
    pub async fn find(&self, model: &StoredModel) -> Result<Option<Manifest>, StoreError> {
        let location = &model.location;
        if model.store != self.kind() || self.owner(location).await? != model.seal {
            return Ok(None);
        }
        let (manifest, names) = (self.manifest(location).await?, self.names(location).await?);
        Ok(manifest.filter(|manifest| {
            manifest.has_fingerprint(&model.fingerprint())
                && manifest.files.iter().all(|file| names.contains(&file.name))
        }))
    }

    pub async fn is_in_use(&self, location: &Location) -> Result<bool, StoreError> {
        Ok(!self.names(location).await?.is_empty())
    }

    async fn owner(&self, location: &Location) -> Result<Option<String>, StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.read_small(location, OWNER_FILE).await,
            Backend::S3(s3) => Box::pin(s3.read_small(location, OWNER_FILE)).await,
        }
    }
}
