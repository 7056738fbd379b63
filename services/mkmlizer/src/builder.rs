//! Gets one submission's artifacts by the cheapest way: by sharing them, from an earlier attempt, or
//! by building them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tiltyard_domain::{
    artifact::Role,
    event::{Commits, StoredModel},
    failure::Failure,
    spec::{Settings, Source, Spec},
};
use tiltyard_engine::prompter::Preview;
use tiltyard_host::process::blocking;
use tiltyard_log::worker::unless_cancelled;
use tiltyard_store::verify;

use crate::{
    checkout::Checkout,
    mkmlizer::{Mkmlizer, about},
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
    /// Reads no weights of a folder, and so cannot tell whether they would be shared.
    pub(crate) is_dry_run: bool,
}

/// A submission's models, which are known to suit its spec.
pub(crate) struct BuildPlan {
    /// The generator, then the reward model if there is one.
    pub(crate) artifacts: Vec<PlannedArtifact>,
    /// In the same order.
    pub(crate) previews: Vec<Preview>,
    pub(crate) settings: Settings,
}

/// A key, where the model's files can be read, and the artifact that can be shared.
type Found = (String, Files, Option<StoredModel>);

impl ArtifactBuilder<'_> {
    /// No weights are downloaded.
    pub(crate) async fn plan(&self, commits: &Commits) -> Result<BuildPlan, Failure> {
        let Spec { model, reward, .. } = self.spec;
        let revision = commits.model.as_deref().or(self.spec.revision.as_deref());
        let mut found = vec![self.plan_one(model, revision, Role::Generator).await?];
        if let Some(reward) = reward {
            found.push(self.plan_one(reward, commits.reward.as_deref(), Role::Reward).await?);
        }
        let settings =
            self.spec.settle(found[0].summary.traits, found.get(1).map(|it| it.summary.traits));
        let (mut artifacts, mut previews) = (Vec::new(), Vec::new());
        for (planned, source) in found.into_iter().zip([model].into_iter().chain(reward)) {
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
        source: &Source,
        revision: Option<&str>,
        role: Role,
    ) -> Result<PlannedArtifact, Failure> {
        let checkout = self.mkmlizer.open(source, revision, &self.downloads(), self.task).await?;
        let (commit, scheme) = (checkout.origin().map(|(_, commit)| commit), self.spec.scheme);
        let (key, files, shared) = match self.mkmlizer.listing_key(&checkout, role) {
            Some(content) => self.find_for_hub(source, checkout, role, self.key(&content)).await?,
            None => self.find_for_folder(source, checkout, role).await?,
        };
        let (summary, files) = blocking(move || (files.summarize(scheme), files)).await;
        let summary = summary.map_err(|failure| about(source.as_str(), failure))?;
        Ok(PlannedArtifact { role, commit, key, files, shared, summary })
    }

    /// The Hub's listing names the content, so even the small files need not be downloaded again.
    async fn find_for_hub(
        &self,
        source: &Source,
        checkout: Checkout,
        role: Role,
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
        let files = match self.earlier_attempt(source, &key).await {
            Some(built) => Files::Artifact(built),
            None => Files::Checkpoint(
                self.mkmlizer.inspect(source, checkout, Some(role), self.task).await?.into(),
            ),
        };
        Ok((key, files, None))
    }

    async fn find_for_folder(
        &self,
        source: &Source,
        checkout: Checkout,
        role: Role,
    ) -> Result<Found, Failure> {
        let model = self.mkmlizer.inspect(source, checkout, Some(role), self.task).await?;
        if self.is_dry_run {
            return Ok((String::new(), Files::Checkpoint(model.into()), None));
        }
        let (key, cancel) =
            (self.key(&model.content_key(&self.offers.sums, self.task).await?), &self.task.cancel);
        if let Some(offer) = unless_cancelled(cancel, self.offers.find(&key, cancel)).await? {
            return Ok((key, Files::Checkpoint(model.into()), Some(offer.model)));
        }
        let built = self.earlier_attempt(source, &key).await;
        Ok((key, built.map_or(Files::Checkpoint(model.into()), Files::Artifact), None))
    }

    fn key(&self, content: &str) -> String {
        format!("{content}-{}", self.spec.scheme)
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
