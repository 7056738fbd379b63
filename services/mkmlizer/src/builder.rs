//! Gets one submission's artifacts by the cheapest way: by sharing them, from an earlier attempt, or
//! by building them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tiltyard_domain::{
    artifact::Role,
    event::{Commits, StoredModel, Version},
    failure::Failure,
    gpus::Gpus,
    spec::{Checkpoint, ModelTraits, Settings, Source, Spec},
};
use tiltyard_engine::prompter::Preview;
use tiltyard_host::process::blocking;
use tiltyard_log::worker::unless_cancelled;
use tiltyard_store::verify;

use crate::{
    checkout::Checkout,
    inspection::Inspected,
    mkmlizer::{Mkmlizer, Wanted, about},
    offers::Offers,
    planned::{Built, Files, PlannedArtifact},
    task::{Task, disk_failure},
};

pub(crate) struct ArtifactBuilder<'a> {
    pub(crate) mkmlizer: Mkmlizer,
    pub(crate) offers: &'a Offers,
    pub(crate) spec: &'a Spec,
    /// For downloads and artifacts. Another attempt may be using it too.
    pub(crate) folder: &'a Path,
    pub(crate) task: &'a Task,
    /// Set if vLLM is to run the generator.
    pub(crate) vllm: Option<Gpus>,
    /// Reads no weights of a folder, and so cannot tell whether they would be shared.
    pub(crate) is_dry_run: bool,
}

/// A submission's models, which are known to suit its spec.
pub(crate) struct BuildPlan {
    /// The generator, then the reward model, of those that the spec has.
    pub(crate) artifacts: Vec<PlannedArtifact>,
    /// In the same order.
    pub(crate) previews: Vec<Preview>,
    pub(crate) settings: Settings,
}

impl BuildPlan {
    pub(crate) fn of(&self, role: Role) -> Option<&PlannedArtifact> {
        self.artifacts.iter().find(|planned| planned.role == role)
    }
}

/// A key, where the model's files can be read, and the artifact that can be shared.
type Found = (String, Files, Option<StoredModel>);

impl ArtifactBuilder<'_> {
    /// No weights are downloaded.
    pub(crate) async fn plan(&self, commits: &Commits) -> Result<BuildPlan, Failure> {
        let (mut found, checkpoints) = (Vec::new(), Vec::from_iter(self.spec.checkpoints()));
        for &(role, checkpoint) in &checkpoints {
            found.push(self.plan_one(checkpoint, commits.of(role), role).await?);
        }
        let traits = |role| found.iter().find(|it| it.role == role).map(|it| it.summary.traits);
        let generator = traits(Role::Generator).unwrap_or(ModelTraits::ASSUMED);
        let settings = self.spec.settle(generator, traits(Role::Reward));
        let (mut artifacts, mut previews) = (Vec::new(), Vec::new());
        for (planned, (_, Checkpoint { source, .. })) in found.into_iter().zip(checkpoints) {
            let settings = settings.clone();
            let (preview, planned) = blocking(move || (planned.preview(&settings), planned)).await;
            let preview = preview.map_err(|failure| about(source.as_str(), failure))?;
            preview.warnings.iter().for_each(|warning| self.task.warn(warning));
            artifacts.push(planned);
            previews.push(preview);
        }
        Ok(BuildPlan { artifacts, previews, settings })
    }

    pub(crate) async fn build(&self, files: Files, key: &str) -> Result<Built, Failure> {
        let model = match files {
            Files::Artifact(built) => return Ok(built),
            Files::Checkpoint(model) => *model,
        };
        let (folder, unplaced) = (self.folder.join(key), self.unplaced()?);
        let build =
            self.mkmlizer.build(model, self.spec.scheme, unplaced.path().to_owned(), self.task);
        let manifest = build.await?;
        blocking(move || place(unplaced, &folder).map(|()| Built { folder, manifest })).await
    }

    pub(crate) fn downloads(&self) -> PathBuf {
        self.folder.join("downloads")
    }

    async fn plan_one(
        &self,
        checkpoint: &Checkpoint,
        version: &Version,
        role: Role,
    ) -> Result<PlannedArtifact, Failure> {
        let (source, scheme, downloads) = (&checkpoint.source, self.spec.scheme, &self.downloads());
        let vllm = self.vllm.filter(|_| role == Role::Generator);
        let wanted = Wanted {
            checkpoint,
            version,
            role: Some(role),
            is_for_vllm: vllm.is_some(),
            downloads,
        };
        let checkout = self.mkmlizer.open(&wanted, self.task).await?;
        let (mut version, mut gpus) = (Version { commit: checkout.commit(), base: None }, 1);
        let (key, files, shared) = match self.mkmlizer.listing_key(&checkout, role) {
            Some(content) if vllm.is_none() && checkpoint.base.is_none() => {
                self.find_by_listing(&wanted, checkout, format!("{content}-{scheme}")).await?
            }
            listed => {
                let mut model = self.mkmlizer.inspect(&wanted, checkout, self.task).await?;
                if let Some(available) = vllm.filter(|gpus| gpus.count > 0) {
                    model
                        .spread_over(available, scheme)
                        .map_err(|it| about(source.as_str(), it))?;
                }
                (version, gpus) = (model.version(), model.gpus);
                self.find_inspected(source, model, listed).await?
            }
        };
        let (summary, files) = blocking(move || (files.summarize(scheme), files)).await;
        let summary = summary.map_err(|failure| about(source.as_str(), failure))?;
        Ok(PlannedArtifact { role, version, key, files, shared, gpus, summary })
    }

    /// The Hub's listing names the content, so even the small files need not be downloaded again.
    async fn find_by_listing(
        &self,
        wanted: &Wanted<'_>,
        checkout: Checkout,
        key: String,
    ) -> Result<Found, Failure> {
        let cancel = &self.task.cancel;
        if let Some(offer) = unless_cancelled(cancel, self.offers.find(&key, cancel)).await? {
            // Anyone can list a gated repository.
            unless_cancelled(cancel, checkout.check_access()).await?;
            let folder = self.unplaced()?.keep();
            if unless_cancelled(cancel, self.offers.fetch_small_files(&offer, &folder)).await? {
                let files = Files::Artifact(Built { folder, manifest: offer.manifest });
                return Ok((key, files, Some(offer.model)));
            }
        }
        let files = match self.earlier_attempt(&wanted.checkpoint.source, &key).await {
            Some(built) => Files::Artifact(built),
            None => {
                Files::Checkpoint(self.mkmlizer.inspect(wanted, checkout, self.task).await?.into())
            }
        };
        Ok((key, files, None))
    }

    /// Downloading its small files has shown that the submitter may read it, and any base of it.
    async fn find_inspected(
        &self,
        source: &Source,
        model: Inspected,
        listed: Option<String>,
    ) -> Result<Found, Failure> {
        let has_a_folder =
            [&model.checkout, model.submitted()].iter().any(|it| it.snapshot().is_none());
        let content = match listed {
            Some(content) => content,
            None if self.is_dry_run && has_a_folder => {
                return Ok((String::new(), Files::Checkpoint(model.into()), None));
            }
            None => model.content_key(&self.offers.sums, self.task).await?,
        };
        let (scheme, cancel) = (self.spec.scheme, &self.task.cancel);
        let key = if model.architecture.is_foreign() {
            format!("{content}-for-vllm")
        } else if model.packing(scheme) == model.architecture.packing(scheme, 1) {
            format!("{content}-{scheme}")
        } else {
            format!("{content}-{scheme}-for-{}-gpus", model.gpus)
        };
        if let Some(offer) = unless_cancelled(cancel, self.offers.find(&key, cancel)).await? {
            return Ok((key, Files::Checkpoint(model.into()), Some(offer.model)));
        }
        let built = self.earlier_attempt(source, &key).await;
        Ok((key, built.map_or(Files::Checkpoint(model.into()), Files::Artifact), None))
    }

    async fn earlier_attempt(&self, source: &Source, key: &str) -> Option<Built> {
        let folder = self.folder.join(key);
        let built =
            blocking(move || verify(&folder).ok().map(|manifest| Built { folder, manifest }))
                .await?;
        self.task.log(format!("using the artifact of {source} that an earlier attempt built"));
        Some(built)
    }

    /// A folder of this attempt's own, since one that has been replaced may still be writing.
    fn unplaced(&self) -> Result<TempDir, Failure> {
        fs::create_dir_all(self.folder)
            .and_then(|()| tempfile::tempdir_in(self.folder))
            .map_err(disk_failure(self.folder))
    }
}

/// A sound artifact that is there already has the same bytes, and may be in use, so it stays.
fn place(artifact: TempDir, folder: &Path) -> Result<(), Failure> {
    if verify(folder).is_ok() {
        return Ok(());
    }
    fs::remove_dir_all(folder).ok();
    fs::rename(artifact.path(), folder).map_err(disk_failure(folder))
}
