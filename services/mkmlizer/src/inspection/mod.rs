//! All that can be learnt about a model without downloading its weights.

mod identity;
mod repository;
#[cfg(test)]
mod tests;
mod tokenizer;
mod weights;

use std::{collections::BTreeSet, path::Path};

use bytesize::ByteSize;
use tiltyard_domain::{
    artifact::{Footprint, Role},
    failure::Failure,
    spec::Scheme,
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
    checkout::{Checkout, Stamp},
    convert::plan::estimate_bytes,
    task::Task,
};

/// A model of which nothing is known to be wrong, short of reading its weights.
pub(crate) struct Inspected {
    pub(crate) name: String,
    pub(crate) checkout: Checkout,
    pub(crate) role: Role,
    pub(crate) config: Json,
    /// With the `tokenizer.json` that all of the tokenizer's files come to.
    pub(crate) small_files: SmallFiles,
    pub(crate) weight_files: WeightFiles,
    pub(crate) shard_bytes: usize,
    architecture: Architecture,
    tokenizer: Tokenizer,
    /// Of the weight files, as they were before anything was read from them.
    stamps: Vec<Stamp>,
    /// The size of one of its numbers, once the headers have been checked.
    float_bytes: Option<usize>,
}

/// What is asked of a model.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// Without one, the architecture decides, and a classifier may have any number of labels.
    pub(crate) role: Option<Role>,
    pub(crate) max_size: ByteSize,
    pub(crate) shard_bytes: usize,
}

impl Inspected {
    pub(crate) async fn new(
        name: String,
        checkout: Checkout,
        terms: Terms,
        task: &Task,
    ) -> Result<Self, Failure> {
        let names = checkout.names()?;
        let indexes = Format::ALL.map(Format::index_file);
        let small = [&SmallFiles::NAMES[..], &indexes, &[repository::ADAPTER_FILE]].concat();
        unless_cancelled(&task.cancel, checkout.fetch_small(&small, task)).await?;
        let its_task = task.clone();
        let mut model =
            blocking(move || Self::read(name, checkout, &names, terms, &its_task)).await?;
        model.check_size(terms.max_size)?;
        model.check_headers(task).await?;
        Ok(model)
    }

    fn read(
        name: String,
        checkout: Checkout,
        names: &BTreeSet<String>,
        terms: Terms,
        task: &Task,
    ) -> Result<Self, Failure> {
        let weight_files = repository::weight_files(&checkout.folder, names, task)?;
        let mut small_files = SmallFiles::read(&checkout.folder)?;
        let mut config = small_files.json(CONFIG_FILE)?;
        let role = terms.role.unwrap_or_else(|| Architecture::likely_role(&config));
        let architecture = Architecture::admit(&mut config, role)?;
        if terms.role.is_some() {
            architecture.check_is_reward()?;
        }
        let is_set = |key| config.get(key).is_some_and(|value| !value.is_null());
        // The second is where MLX says so.
        if is_set(Packing::CONFIG_KEY) || is_set("quantization") {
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
            name,
            checkout,
            role,
            config,
            small_files,
            weight_files,
            architecture,
            tokenizer,
        })
    }

    /// The name of its class in transformers.
    pub(crate) fn architecture(&self) -> &str {
        &self.architecture.name
    }

    pub(crate) fn footprint(&self) -> Footprint {
        self.architecture.footprint()
    }

    pub(crate) fn parameters(&self) -> u64 {
        self.architecture.parameters()
    }

    /// A close estimate. It is short by a head if the config wrongly says that the head is tied.
    pub(crate) fn artifact_bytes(&self, scheme: Scheme) -> u64 {
        let is_wide = ["dtype", "torch_dtype"]
            .iter()
            .any(|key| self.config.get(*key).is_some_and(|dtype| dtype == "float32"));
        let float_bytes = self.float_bytes.unwrap_or(if is_wide { 4 } else { 2 });
        let small: usize = self.small_files.iter().map(|(_, bytes)| bytes.len()).sum();
        small as u64 + estimate_bytes(&self.architecture, scheme, float_bytes)
    }

    /// Where its small files are. Any `tokenizer.json` there is not yet the artifact's.
    pub(crate) fn folder(&self) -> &Path {
        &self.checkout.folder
    }

    /// As the predictor will have it.
    pub(crate) fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub(crate) fn weight_bytes(&self) -> u64 {
        self.stamps.iter().map(|stamp| stamp.size).sum()
    }
}
