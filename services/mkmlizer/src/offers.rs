//! Finds an artifact that another submission has stored, and makes sure that it is sound.

use std::{fs::File, path::Path};

use tiltyard_domain::{
    artifact::{Manifest, ManifestFile},
    event::StoredModel,
    failure::Failure,
    sharing,
};
use tiltyard_host::process::blocking;
use tiltyard_log::Catalog;
use tiltyard_store::{Store, StoreError, describe_file};
use tokio_util::sync::CancellationToken;

use crate::sums::FileSums;

#[derive(Clone)]
pub(crate) struct Offers {
    pub(crate) catalog: Catalog,
    pub(crate) store: Store,
    pub(crate) sums: FileSums,
}

pub(crate) struct Offer {
    pub(crate) model: StoredModel,
    pub(crate) manifest: Manifest,
}

impl Offers {
    pub(crate) async fn find(
        &self,
        key: &str,
        cancel: &CancellationToken,
    ) -> Result<Option<Offer>, Failure> {
        for model in self.catalog.read(|roster| sharing::offers(roster.live.values(), key)).await? {
            let Some(manifest) = self.store.find(&model).await? else { continue };
            let offer = Offer { model, manifest };
            if self.is_sound(&offer, cancel).await {
                return Ok(Some(offer));
            }
        }
        Ok(None)
    }

    /// On S3 that would take a download. There a damaged artifact fails to load, and is then offered no more.
    async fn is_sound(&self, offer: &Offer, cancel: &CancellationToken) -> bool {
        let Some(folder) = self.store.folder(&offer.model.location) else { return true };
        let (files, sums, cancel) =
            (offer.manifest.files.clone(), self.sums.clone(), cancel.clone());
        let has_its_sum = move |expected: &ManifestFile| {
            let sum =
                File::open(folder.join(&expected.name)).and_then(|file| sums.of(&file, &cancel));
            sum.is_ok_and(|sum| sum.as_ref() == Some(&expected.sha256))
        };
        blocking(move || files.iter().all(has_its_sum)).await
    }

    /// Copies all but its weights into `folder`. Returns whether they were there, and sound.
    pub(crate) async fn fetch_small_files(
        &self,
        offer: &Offer,
        folder: &Path,
    ) -> Result<bool, Failure> {
        for file in offer.manifest.files.iter().filter(|file| !file.name.ends_with(".safetensors"))
        {
            match self.store.get(&offer.model.location, &file.name, &folder.join(&file.name)).await
            {
                Ok(()) if describe_file(folder, &file.name)? == *file => {}
                Ok(()) | Err(StoreError::Missing(_)) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }
}
