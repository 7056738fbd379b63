//! One of a submission's models, once it is known where its artifact will come from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tiltyard_domain::{
    artifact::{Footprint, Manifest, Role},
    event::StoredModel,
    failure::Failure,
    memory::ModelSize,
    spec::{ModelTraits, Scheme, Settings},
};
use tiltyard_engine::{
    Tokenizer,
    architecture::Architecture,
    checkpoint::{CONFIG_FILE, read_json},
    prompter::{Preview, model_traits, preview, preview_reward},
};

use crate::inspection::Inspected;

pub(crate) struct PlannedArtifact {
    pub(crate) role: Role,
    pub(crate) commit: Option<String>,
    /// As [`StoredModel::key`]. A dry run does not work it out for a folder.
    pub(crate) key: String,
    pub(crate) files: Files,
    /// Another submission's artifact. Then nothing is built or stored.
    pub(crate) shared: Option<StoredModel>,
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
    pub(crate) traits: ModelTraits,
}

impl Files {
    pub(crate) fn summarize(&self, scheme: Scheme) -> Result<Summary, Failure> {
        let (folder, architecture, parameters, bytes, footprint) = match self {
            Self::Checkpoint(it) => (
                it.folder(),
                it.architecture(),
                it.parameters(),
                it.artifact_bytes(scheme),
                it.footprint(),
            ),
            Self::Artifact(built @ Built { folder, manifest }) => {
                let footprint = built.architecture()?.footprint();
                (
                    &**folder,
                    &*manifest.architecture,
                    manifest.parameters,
                    manifest.bytes(),
                    footprint,
                )
            }
        };
        let traits = model_traits(folder, footprint.context as usize)?;
        Ok(Summary { architecture: architecture.to_owned(), parameters, bytes, footprint, traits })
    }
}

impl Built {
    fn architecture(&self) -> Result<Architecture, Failure> {
        Ok(Architecture::recognize(&read_json(&self.folder, CONFIG_FILE)?, self.manifest.role)?)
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
    pub(crate) fn scratch_bytes(&self) -> u64 {
        let (Files::Checkpoint(model), None) = (&self.files, &self.shared) else { return 0 };
        let download = model.weight_bytes().saturating_sub(folder_bytes(model.folder()));
        self.summary.bytes + if self.commit.is_some() { download } else { 0 }
    }
}

fn folder_bytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}
