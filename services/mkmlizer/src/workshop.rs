//! Gets one submission's artifacts by the cheapest way: from an earlier attempt, from the cache, or
//! by building them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tiltyard_domain::{
    artifact::{MANIFEST_FILE, Manifest, Role},
    event::Commits,
    failure::Failure,
    spec::{ModelTraits, Settings, Source, Spec},
};
use tiltyard_engine::{
    Tokenizer,
    architecture::{Architecture, Dimensions},
    checkpoint::{CONFIG_FILE, read_json},
    prompter::{Preview, model_traits, preview, preview_reward},
};
use tiltyard_host::process::blocking;
use tiltyard_log::worker::unless_cancelled;
use tiltyard_store::{check_free_space, read_manifest, verify};

use crate::{
    cache::{ArtifactCache, folder_bytes},
    mkmlizer::{Inspected, Mkmlizer, about},
    task::{Task, disk_failure},
};

pub(crate) struct Workshop<'a> {
    pub(crate) mkmlizer: Mkmlizer,
    pub(crate) cache: &'a ArtifactCache,
    pub(crate) spec: &'a Spec,
    /// For downloads and artifacts. Another attempt may be using it too.
    pub(crate) folder: &'a Path,
    pub(crate) task: &'a Task,
    /// Reads no weights, not even to check them.
    pub(crate) is_dry_run: bool,
}

/// A submission's models, which are known to suit its spec.
pub(crate) struct Survey {
    /// The model, then the reward model if there is one.
    pub(crate) prospects: Vec<Prospect>,
    /// In the same order.
    pub(crate) previews: Vec<Preview>,
    pub(crate) settings: Settings,
}

pub(crate) struct Prospect {
    pub(crate) role: Role,
    pub(crate) commit: Option<String>,
    pub(crate) architecture: String,
    pub(crate) parameters: u64,
    /// An estimate, unless it is built.
    pub(crate) bytes: u64,
    traits: ModelTraits,
    /// Names the artifact. A dry run does not work it out for a folder.
    key: String,
    state: State,
}

enum State {
    Built(Built),
    Unbuilt(Box<Inspected>),
}

pub(crate) struct Built {
    pub(crate) folder: PathBuf,
    pub(crate) manifest: Manifest,
}

impl Prospect {
    pub(crate) fn is_built(&self) -> bool {
        matches!(self.state, State::Built(_))
    }

    fn preview(&self, settings: &Settings) -> Result<Preview, Failure> {
        let look = match self.role {
            Role::Generator => preview,
            Role::Reward => preview_reward,
        };
        let context = self.traits.context as usize;
        match &self.state {
            State::Unbuilt(model) => look(model.folder(), model.tokenizer(), context, settings),
            State::Built(built) => {
                let mut tokenizer = Tokenizer::load(&built.folder)?;
                tokenizer.limit_to(built.dimensions(self.role)?.vocabulary);
                look(&built.folder, &tokenizer, context, settings)
            }
        }
    }

    /// What building it would add to the workshop's folder.
    fn scratch_bytes(&self) -> u64 {
        let State::Unbuilt(model) = &self.state else { return 0 };
        let download = self
            .commit
            .as_ref()
            .map_or(0, |_| model.weight_bytes().saturating_sub(folder_bytes(model.folder())));
        download + self.bytes
    }
}

impl Workshop<'_> {
    /// No weights are downloaded.
    pub(crate) async fn survey(&self, pinned: &Commits) -> Result<Survey, Failure> {
        let Spec { model, reward, .. } = self.spec;
        let revision = pinned.model.as_deref().or(self.spec.revision.as_deref());
        let mut found = vec![self.prospect(model, revision, Role::Generator).await?];
        if let Some(reward) = reward {
            found.push(self.prospect(reward, pinned.reward.as_deref(), Role::Reward).await?);
        }
        let settings = self.spec.settle(found[0].traits, found.get(1).map(|it| it.traits));
        let (mut prospects, mut previews) = (Vec::new(), Vec::new());
        for (prospect, source) in found.into_iter().zip([model].into_iter().chain(reward)) {
            let settings = settings.clone();
            let (preview, prospect) =
                blocking(move || (prospect.preview(&settings), prospect)).await;
            let preview = preview.map_err(|failure| about(source.as_str(), failure))?;
            preview.warnings.iter().for_each(|warning| self.task.warn(warning));
            prospects.push(prospect);
            previews.push(preview);
        }
        Ok(Survey { prospects, previews, settings })
    }

    pub(crate) async fn build_all(&self, prospects: Vec<Prospect>) -> Result<Vec<Built>, Failure> {
        check_free_space(self.folder, prospects.iter().map(Prospect::scratch_bytes).sum())?;
        let mut all = Vec::new();
        for Prospect { key, state, .. } in prospects {
            all.push(match state {
                State::Built(built) => built,
                State::Unbuilt(model) => self.build(*model, key).await?,
            });
        }
        Ok(all)
    }

    pub(crate) fn downloads(&self) -> PathBuf {
        self.folder.join("downloads")
    }

    async fn prospect(
        &self,
        source: &Source,
        revision: Option<&str>,
        role: Role,
    ) -> Result<Prospect, Failure> {
        let Self { mkmlizer, spec, task, .. } = self;
        let checkout = mkmlizer.open(source, revision, &self.downloads(), task).await?;
        let origin = checkout.origin();
        // The Hub's listing names the content, so there even the small files can wait.
        let (content, state) = match mkmlizer.listing_key(&checkout, role) {
            Some(content) => match self.find(&content, source, &origin).await? {
                Some(built) => {
                    unless_cancelled(&task.cancel, checkout.check_access()).await?;
                    (content, State::Built(built))
                }
                None => (
                    content,
                    State::Unbuilt(
                        mkmlizer.inspect(source, checkout, Some(role), task).await?.into(),
                    ),
                ),
            },
            None => {
                let model = mkmlizer.inspect(source, checkout, Some(role), task).await?;
                let content =
                    if self.is_dry_run { String::new() } else { model.content_key(task).await? };
                let built = self.find(&content, source, &origin).await?;
                (content, built.map_or(State::Unbuilt(model.into()), State::Built))
            }
        };
        let (architecture, parameters, bytes) = match &state {
            State::Built(Built { manifest, .. }) => {
                (manifest.architecture.clone(), manifest.parameters, manifest.bytes())
            }
            State::Unbuilt(model) => (
                model.architecture().to_owned(),
                model.parameters(),
                model.artifact_bytes(spec.scheme),
            ),
        };
        let (traits, state) = blocking(move || (state.traits(role), state)).await;
        let traits = traits.map_err(|failure| about(source.as_str(), failure))?;
        let (commit, key) = (origin.map(|(_, commit)| commit), self.key(&content));
        Ok(Prospect { role, commit, architecture, parameters, bytes, traits, key, state })
    }

    fn key(&self, content: &str) -> String {
        format!("{content}-{}", self.spec.scheme)
    }

    async fn find(
        &self,
        content: &str,
        source: &Source,
        origin: &Option<(String, String)>,
    ) -> Result<Option<Built>, Failure> {
        let (key, cache, origin) = (self.key(content), self.cache.clone(), origin.clone());
        let (folder, unplaced) = (self.folder.join(&key), self.unplaced()?);
        let check = if self.is_dry_run { read_manifest } else { verify };
        let found = blocking(move || {
            if let Ok(manifest) = check(&folder) {
                return Ok(Some((Built { folder, manifest }, "an earlier attempt")));
            }
            if cache.take(&key, unplaced.path()).is_err() {
                return Ok(None);
            }
            let Ok(mut manifest) = check(unplaced.path()) else {
                cache.discard(&key);
                return Ok(None);
            };
            // The same content may have come from another repository, or another commit.
            (manifest.source, manifest.commit) = origin.unzip();
            let file = unplaced.path().join(MANIFEST_FILE);
            let text = format!("{:#}\n", serde_json::json!(manifest));
            fs::remove_file(&file)
                .and_then(|()| fs::write(&file, text))
                .map_err(disk_failure(&file))?;
            place(unplaced, &folder)?;
            Ok::<_, Failure>(Some((Built { folder, manifest }, "an earlier submission")))
        });
        let Some((built, builder)) = found.await? else { return Ok(None) };
        self.task.log(format!("using the artifact of {source} that {builder} built"));
        Ok(Some(built))
    }

    async fn build(&self, model: Inspected, key: String) -> Result<Built, Failure> {
        let (folder, unplaced) = (self.folder.join(&key), self.unplaced()?);
        let manifest = self
            .mkmlizer
            .build(model, self.spec.scheme, unplaced.path().to_owned(), self.task)
            .await?;
        let (cache, task) = (self.cache.clone(), self.task.clone());
        blocking(move || {
            if let Err(error) = cache.keep(&key, unplaced.path()) {
                task.warn(format!("the artifact could not be cached: {error}"));
            }
            place(unplaced, &folder).map(|()| Built { folder, manifest })
        })
        .await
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

impl State {
    fn traits(&self, role: Role) -> Result<ModelTraits, Failure> {
        Ok(match self {
            Self::Unbuilt(model) => model_traits(model.folder(), model.context)?,
            Self::Built(built) => model_traits(&built.folder, built.dimensions(role)?.context)?,
        })
    }
}

impl Built {
    fn dimensions(&self, role: Role) -> Result<Dimensions, Failure> {
        Ok(Architecture::recognize(&read_json(&self.folder, CONFIG_FILE)?, role)?.dimensions())
    }
}
