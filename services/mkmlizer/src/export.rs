//! Hands a stored model to the deployment manager, which has no keys to the store.

use tiltyard_domain::{
    event::StoredModel,
    failure::{Failure, Fault},
    submission::Submission,
};
use tiltyard_engine::export::Export;
use tiltyard_host::process::blocking;
use tiltyard_store::StoreError;
use tiltyard_wire::{
    admin::ExportedFile,
    internal::{ExportAnswer, ExportQuestion, FileAnswer, FileQuestion},
};

use crate::worker::QuantizeWorker;

impl QuantizeWorker {
    pub(crate) async fn plan_export(&self, of: ExportQuestion) -> Result<ExportAnswer, Failure> {
        let (submission, model) = self.stored(&of.submission_id).await?;
        let location = self.store.locate(&model)?;
        let manifest = self.store.manifest(location).await?;
        let mut files = (manifest.filter(|it| it.has_fingerprint(&model.fingerprint())))
            .ok_or_else(|| StoreError::Missing(location.prefix()))?
            .files;

        let folder = self.temporary_folder()?;
        for small in files.iter().filter(|file| !file.name.ends_with(".safetensors")) {
            self.store.get(location, &small.name, &folder.path().join(&small.name)).await?;
        }
        let export = blocking(move || Export::new(folder.path(), &submission.settings())).await?;
        files.retain(|file| export.files.iter().all(|(name, _)| *name != file.name));
        let stored = files.into_iter();
        Ok(ExportAnswer {
            stored: stored
                .map(|it| ExportedFile { name: it.name, bytes: it.bytes, sha256: it.sha256 })
                .collect(),
            written: export.files.into_iter().map(|(name, text)| (name.to_owned(), text)).collect(),
            caveats: export.caveats,
        })
    }

    pub(crate) async fn read_file(&self, part: FileQuestion) -> Result<FileAnswer, Failure> {
        let FileQuestion { submission_id, name, offset, bytes } = part;
        let (_, model) = self.stored(&submission_id).await?;
        let location = self.store.locate(&model)?;
        Ok(FileAnswer { data: self.store.read(location, &name, offset..offset + bytes).await? })
    }

    async fn stored(&self, id: &str) -> Result<(Submission, StoredModel), Failure> {
        let found = self.service.bus.catalog.read(|roster| {
            let submission = roster.live.values().find(|it| it.accepted.id.as_str() == id)?;
            let model = submission.artifacts.as_ref()?.model.clone()?;
            (submission.teardowns == 0).then(|| (submission.clone(), model))
        });
        found.await?.ok_or_else(|| {
            let remedy =
                "Export a submission of weights, once it is deployed and before its teardown";
            Failure::new(
                Fault::Submitter,
                "nothing_to_export",
                format!("{id} has no stored model"),
                remedy,
            )
        })
    }
}
