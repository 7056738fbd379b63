//! One of a submission's models, once it is known where its artifact will come from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tiltyard_domain::{
    artifact::{Footprint, Manifest, Role},
    event::{StoredModel, Version},
    failure::Failure,
    memory::ModelSize,
    spec::{ModelTraits, Scheme, Settings},
};
use tiltyard_engine::{
    Tokenizer,
    architecture::{Architecture, Arithmetic},
    checkpoint::{CONFIG_FILE, read_json},
    prompter::{Preview, model_traits, preview, preview_reward},
};

use tiltyard_store::BaseCache;

use crate::inspection::Inspected;

pub(crate) struct PlannedArtifact {
    pub(crate) role: Role,
    pub(crate) version: Version,
    /// As [`StoredModel::key`]. A dry run does not work it out for a folder.
    pub(crate) key: String,
    pub(crate) files: Files,
    /// Another submission's artifact. Then nothing is built or stored.
    pub(crate) shared: Option<StoredModel>,
    /// How many vLLM is to spread it over.
    pub(crate) gpus: u32,
    pub(crate) summary: Summary,
}

/// Where its config and its tokenizer can be read.
pub(crate) enum Files {
    Checkpoint(Box<Inspected>),
    /// What an earlier attempt has built, or the small files of a shared artifact.
    Artifact(Built),
}

pub(crate) struct Built {
    pub(crate) folder: PathBuf,
    pub(crate) manifest: Manifest,
}

pub(crate) struct Summary {
    pub(crate) architecture: String,
    pub(crate) parameters: u64,
    /// An estimate, for a checkpoint.
    pub(crate) bytes: u64,
    pub(crate) footprint: Footprint,
    pub(crate) arithmetic: Arithmetic,
    pub(crate) traits: ModelTraits,
}

impl Files {
    pub(crate) fn summarize(&self, scheme: Scheme) -> Result<Summary, Failure> {
        let of_artifact;
        let (folder, architecture, parameters, bytes) = match self {
            Self::Checkpoint(it) => {
                (it.folder(), &it.architecture, it.parameters(), it.artifact_bytes(scheme))
            }
            Self::Artifact(built @ Built { folder, manifest }) => {
                of_artifact = built.architecture()?;
                (&**folder, &of_artifact, manifest.parameters, manifest.bytes())
            }
        };
        let footprint = architecture.footprint_at(scheme);
        Ok(Summary {
            architecture: architecture.name.clone(),
            arithmetic: architecture.arithmetic(),
            traits: model_traits(folder, footprint.context as usize)?,
            parameters,
            bytes,
            footprint,
        })
    }
}

impl Built {
    fn architecture(&self) -> Result<Architecture, Failure> {
        Ok(Architecture::of_artifact(&read_json(&self.folder, CONFIG_FILE)?, self.manifest.role)?)
    }
}

impl PlannedArtifact {
    pub(crate) fn size(&self) -> ModelSize {
        let artifact_bytes = self.shared.as_ref().map_or(self.summary.bytes, |model| model.bytes);
        ModelSize { artifact_bytes, footprint: self.summary.footprint }
    }

    pub(crate) fn preview(&self, settings: &Settings) -> Result<Preview, Failure> {
        let look = match self.role {
            Role::Generator => preview,
            Role::Reward => preview_reward,
        };
        let context = self.summary.traits.context as usize;
        match &self.files {
            Files::Checkpoint(model) => look(model.folder(), model.tokenizer(), context, settings),
            Files::Artifact(built) => {
                let mut tokenizer = Tokenizer::load(&built.folder)?;
                tokenizer.limit_to(built.architecture()?.dimensions().vocabulary);
                look(&built.folder, &tokenizer, context, settings)
            }
        }
    }

    /// What it would add to the store.
    pub(crate) fn new_bytes(&self) -> u64 {
        if self.shared.is_some() { 0 } else { self.summary.bytes }
    }

    /// What building it would add to the scratch folder.
    pub(crate) fn scratch_bytes(&self, bases: &BaseCache) -> u64 {
        let (Files::Checkpoint(model), None) = (&self.files, &self.shared) else { return 0 };
        let folder =
            self.version.base.as_ref().map_or(model.checkout.folder.clone(), |it| bases.folder(it));
        let download = model.weight_bytes().saturating_sub(folder_bytes(&folder));
        self.summary.bytes + model.checkout.snapshot().map_or(0, |_| download)
    }
}

fn folder_bytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}
