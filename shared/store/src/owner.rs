//! Whose a prefix is.
//!
//! Ids are unique within one log. Another installation on the same store, or this one before its
//! log was lost, can have used the same name. So a submission seals its prefix before it writes there.

use tiltyard_domain::{artifact::Location, submission::Submission};

use crate::{Backend, Store, StoreError};

/// Written first and deleted last. It holds a [`Submission::seal`].
pub const OWNER_FILE: &str = ".owner";

impl Store {
    /// Fails unless `submission` may write under the prefix, and from now on no other may.
    pub async fn claim(
        &self,
        location: &Location,
        submission: &Submission,
    ) -> Result<(), StoreError> {
        let seal = submission.seal();
        if self.owner(location).await?.is_none() {
            match &self.0 {
                Backend::Directory(directory) => {
                    directory.put_new(location, OWNER_FILE, &seal).await?
                }
                Backend::S3(s3) => s3.put_new(location, OWNER_FILE, &seal).await?,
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

    /// What has no seal was stored by version 0.1.0, or after the seal was deleted. That can be the
    /// submission's only if it has got as far as pinning its commits.
    pub async fn belongs_to(
        &self,
        location: &Location,
        submission: &Submission,
    ) -> Result<bool, StoreError> {
        let owner = self.owner(location).await?;
        Ok(owner.map_or(submission.commits.is_some(), |owner| owner == submission.seal()))
    }

    pub async fn is_in_use(&self, location: &Location) -> Result<bool, StoreError> {
        Ok(!self.names(location).await?.is_empty())
    }

    async fn owner(&self, location: &Location) -> Result<Option<String>, StoreError> {
        match &self.0 {
            Backend::Directory(directory) => directory.read_small(location, OWNER_FILE).await,
            Backend::S3(s3) => s3.read_small(location, OWNER_FILE).await,
        }
    }
}
