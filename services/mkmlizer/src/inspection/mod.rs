//! All that can be learnt about a model without downloading its weights.

mod identity;
mod repository;
#[cfg(test)]
mod tests;
mod tokenizer;
mod weights;

use std::{collections::BTreeSet, fs, path::Path};

use bytesize::ByteSize;
use tempfile::TempDir;
use tiltyard_domain::{
    artifact::Role,
    event::{Base, Version},
    failure::Failure,
    spec::{Scheme, Source},
};
use tiltyard_engine::{
    ModelError, Tokenizer,
    architecture::Architecture,
    checkpoint::{CONFIG_FILE, Format, Json, Packing, SmallFiles, WeightFiles},
};
use tiltyard_host::process::blocking;
use tiltyard_log::worker::unless_cancelled;

pub(crate) use self::identity::content_key;
use crate::{
    adapter::Adapter,
    checkout::{Checkout, Stamp},
    convert::plan::estimate_bytes,
    task::{Task, disk_failure},
};

/// A model of which nothing is known to be wrong, short of reading its weights.
pub(crate) struct Inspected {
    pub(crate) name: String,
    /// For an adapter, that of its base.
    pub(crate) checkout: Checkout,
    pub(crate) adaptation: Option<Adaptation>,
    pub(crate) role: Role,
    pub(crate) config: Json,
    /// With the `tokenizer.json` that all of the tokenizer's files come to.
    pub(crate) small_files: SmallFiles,
    pub(crate) weight_files: WeightFiles,
    pub(crate) shard_bytes: usize,
    pub(crate) architecture: Architecture,
    /// How many GPUs must be able to split it.
    pub(crate) gpus: u32,
    tokenizer: Tokenizer,
    /// Of the weight files, as they were before anything was read from them.
    stamps: Vec<Stamp>,
    parameters: u64,
    /// The size of one of its numbers, once the headers have been checked.
    float_bytes: Option<usize>,
}

/// An adapter with its base.
pub(crate) struct Adaptation {
    pub(crate) adapter: Adapter,
    pub(crate) base: Base,
    /// For the small files of the two together.
    folder: TempDir,
}

impl Adaptation {
    pub(crate) fn new(
        adapter: Adapter,
        source: Source,
        base: &Checkout,
        scratch: &Path,
    ) -> Result<Self, Failure> {
        let folder = fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch));
        let base = Base { source, commit: base.commit() };
        Ok(Self { adapter, base, folder: folder.map_err(disk_failure(scratch))? })
    }

    /// Turns the base's small files and config into those of the merged model.
    fn apply(&self, files: &mut SmallFiles, config: &mut Json) -> Result<(), Failure> {
        let Self { adapter, folder, .. } = self;
        adapter.config.adapt(config, &adapter.headers);
        files.overlay(SmallFiles::read(&adapter.checkout.folder)?)?;
        let mut files = files.iter();
        let written =
            files.try_for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes));
        written.map_err(disk_failure(folder.path()))
    }
}

/// What is asked of a model.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// Without one, the architecture decides, and a classifier may have any number of labels.
    pub(crate) role: Option<Role>,
    /// Then an architecture that our engine lacks will do.
    pub(crate) is_for_vllm: bool,
    pub(crate) max_size: ByteSize,
    pub(crate) shard_bytes: usize,
}

impl Inspected {
    pub(crate) async fn new(
        name: String,
        checkout: Checkout,
        adaptation: Option<Adaptation>,
        terms: Terms,
        task: &Task,
    ) -> Result<Self, Failure> {
        let names = checkout.names()?;
        let mut small = [&SmallFiles::NAMES[..], &Format::ALL.map(Format::index_file)].concat();
        small.extend(SmallFiles::PROCESSOR_NAMES.iter().filter(|_| terms.is_for_vllm));
        unless_cancelled(&task.cancel, checkout.fetch_small(&small, task)).await?;
        let its_task = task.clone();
        let read = move || Self::read(name, checkout, adaptation, &names, terms, &its_task);
        let mut model = blocking(read).await?;
        model.check_size(terms.max_size)?;
        model.check_headers(task).await?;
        Ok(model)
    }

    fn read(
        name: String,
        checkout: Checkout,
        adaptation: Option<Adaptation>,
        names: &BTreeSet<String>,
        terms: Terms,
        task: &Task,
    ) -> Result<Self, Failure> {
        let weight_files = repository::weight_files(&checkout.folder, names, task)?;
        let mut small_files = SmallFiles::read(&checkout.folder)?;
        let mut config = small_files.json(CONFIG_FILE)?;
        let role = match &adaptation {
            Some(adaptation) => {
                adaptation.apply(&mut small_files, &mut config)?;
                adaptation.adapter.role(terms.role)?
            }
            None => terms.role.unwrap_or_else(|| Architecture::likely_role(&config)),
        };
        let architecture = match terms.is_for_vllm && adaptation.is_none() {
            true => Architecture::admit_for_vllm(&mut config, role)?,
            false => Architecture::admit(&mut config, role)?,
        };
        if terms.role.is_some() {
            architecture.check_is_reward()?;
        }
        let is_set = |key| config.get(key).is_some_and(|value| !value.is_null());
        if architecture.is_foreign() {
            repository::check_is_for_vllm(&name, &weight_files, task)?;
            small_files.add(&checkout.folder, &SmallFiles::PROCESSOR_NAMES)?;
        } else if is_set(Packing::CONFIG_KEY) || is_set("quantization") {
            // The second is where MLX says so.
            return Err(ModelError::AlreadyQuantized.into());
        }
        if is_set("auto_map") {
            task.warn(format!(
                "{name} brings its own code, which is never run; it is read as a plain {}",
                architecture.name
            ));
        }

        let tokenizer = tokenizer::prepare(&name, &mut small_files, &architecture, task)?;
        Ok(Self {
            stamps: weight_files
                .names
                .iter()
                .map(|file| checkout.stamp(file))
                .collect::<Result<_, _>>()?,
            shard_bytes: terms.shard_bytes,
            float_bytes: None,
            parameters: architecture.parameters(),
            gpus: 1,
            name,
            checkout,
            adaptation,
            role,
            config,
            small_files,
            weight_files,
            architecture,
            tokenizer,
        })
    }

    /// That of the submitted files: an adapter's own, and not its base's.
    pub(crate) fn submitted(&self) -> &Checkout {
        self.adaptation.as_ref().map_or(&self.checkout, |it| &it.adapter.checkout)
    }

    pub(crate) fn version(&self) -> Version {
        let base = self.adaptation.as_ref().map(|it| it.base.clone());
        Version { commit: self.submitted().commit(), base }
    }

    pub(crate) fn parameters(&self) -> u64 {
        self.parameters
    }

    pub(crate) fn packing(&self, scheme: Scheme) -> Option<Packing> {
        self.architecture.packing(scheme, self.gpus as usize)
    }

    /// A close estimate. It is short by a head if the config wrongly says that the head is tied.
    pub(crate) fn artifact_bytes(&self, scheme: Scheme) -> u64 {
        let is_wide = ["dtype", "torch_dtype"]
            .iter()
            .any(|key| self.config.get(*key).is_some_and(|dtype| dtype == "float32"));
        let float_bytes = self.float_bytes.unwrap_or(if is_wide { 4 } else { 2 });
        let small: usize = self.small_files.iter().map(|(_, bytes)| bytes.len()).sum();
        let weights = match self.architecture.is_foreign() {
            true => self.weight_bytes(),
            false => estimate_bytes(&self.architecture, self.packing(scheme), float_bytes),
        };
        small as u64 + weights
    }

    /// Where its small files are. Any `tokenizer.json` there is not yet the artifact's.
    pub(crate) fn folder(&self) -> &Path {
        self.adaptation.as_ref().map_or(&self.checkout.folder, |it| it.folder.path())
    }

    /// As the predictor will have it.
    pub(crate) fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub(crate) fn weight_bytes(&self) -> u64 {
        self.stamps.iter().map(|stamp| stamp.size).sum()
    }
}
