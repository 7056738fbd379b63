//! A submitted LoRA adapter, and which base it is to be merged into.

use std::{collections::BTreeSet, path::Path};

use tiltyard_domain::{
    artifact::Role,
    event::Base,
    failure::{Failure, Fault},
    spec::{Source, source_on_main},
    text::excerpt,
};
use tiltyard_engine::{
    ModelError,
    checkpoint::{ADAPTER_CONFIG_FILE, AdapterConfig, Format, Headers, SmallFiles, Tensors},
};
use tiltyard_host::{FolderRoots, process::blocking};
use tiltyard_log::worker::unless_cancelled;

use crate::{
    checkout::{Checkout, Stamp},
    task::Task,
};

/// The preferred one first.
const WEIGHT_FILES: [(&str, Format); 2] =
    [("adapter_model.safetensors", Format::Safetensors), ("adapter_model.bin", Format::Pickle)];
const SET_BASE: &str = "Set base_repo (reward_base_repo, for a reward model)";

pub(crate) struct Adapter {
    pub(crate) checkout: Checkout,
    pub(crate) config: AdapterConfig,
    pub(crate) headers: Headers,
    /// Its config and its weights, as they were before anything was read from them.
    pub(crate) files: [(&'static str, Stamp); 2],
    format: Format,
}

/// Weights beside an adapter are taken to have it merged in.
pub(crate) fn is_adapter(names: &BTreeSet<String>) -> bool {
    names.contains(ADAPTER_CONFIG_FILE) && !names.iter().any(|name| Format::names_weights(name))
}

impl Adapter {
    /// Downloads its small files, and no weights if their header can be had alone.
    pub(crate) async fn read(checkout: Checkout, task: &Task) -> Result<Self, Failure> {
        let (names, small) =
            (checkout.names()?, [&SmallFiles::NAMES[..], &[ADAPTER_CONFIG_FILE]].concat());
        unless_cancelled(&task.cancel, checkout.fetch_small(&small, task)).await?;
        let (config_stamp, folder) =
            (checkout.stamp(ADAPTER_CONFIG_FILE)?, checkout.folder.clone());
        let config = blocking(move || AdapterConfig::read(&folder)).await?;
        let found = WEIGHT_FILES.into_iter().find(|(name, _)| names.contains(*name));
        let (name, format) = found.ok_or(ModelError::MissingFile(WEIGHT_FILES[0].0.to_owned()))?;
        let files = [(ADAPTER_CONFIG_FILE, config_stamp), (name, checkout.stamp(name)?)];
        let mut headers = Headers::default();
        loop {
            match checkout.header(format, name.to_owned(), task).await? {
                Some(header) => break headers.add(header)?,
                None => unless_cancelled(&task.cancel, checkout.fetch(&[name], task)).await?,
            }
        }
        Ok(Self { checkout, config, headers, files, format })
    }

    pub(crate) fn weight_file(&self) -> &'static str {
        self.files[1].0
    }

    /// A pickle is unpacked into `scratch`.
    pub(crate) fn tensors(&self, scratch: &Path) -> Result<Tensors, ModelError> {
        let (mut tensors, folder) = (Tensors::default(), &self.checkout.folder);
        match self.format {
            Format::Safetensors => tensors.add_safetensors(folder, self.weight_file())?,
            Format::Pickle => tensors.add_pickle(folder, self.weight_file(), scratch, |_| true)?,
        }
        Ok(tensors)
    }

    /// What it was trained as, which must be what is `wanted` of it.
    pub(crate) fn role(&self, wanted: Option<Role>) -> Result<Role, Failure> {
        let (task, remedy) = match (self.config.role(&self.headers), wanted) {
            (Role::Reward, Some(Role::Generator)) => ("SEQ_CLS", "Give it as reward_repo"),
            (Role::Generator, Some(Role::Reward)) => ("CAUSAL_LM", "Give an adapter for SEQ_CLS"),
            (role, _) => return Ok(role),
        };
        Err(Failure::new(
            Fault::Submitter,
            "unsupported_adapter",
            format!("it is an adapter for {task}"),
            remedy,
        ))
    }

    /// Its base, and the revision to read. `stated` is the spec's, and `fixed` is what the log has.
    /// With `roots`, a folder must be under one of them.
    pub(crate) fn base(
        &self,
        stated: Option<&Source>,
        fixed: Option<&Base>,
        roots: Option<&FolderRoots>,
    ) -> Result<(Source, Option<String>), Failure> {
        let (source, revision) = match stated {
            Some(source) => (source.clone(), None),
            None => (self.named_base()?, self.config.base_revision.clone()),
        };
        if let Source::Folder(path) = &source
            && roots.is_some_and(|roots| !roots.hold(path.as_ref()))
        {
            return Err(unknown_base(format!(
                "its base {} {}",
                excerpt(path),
                FolderRoots::REFUSAL
            )));
        }
        let commit = fixed.filter(|base| base.source == source).and_then(|it| it.commit.clone());
        Ok((source, commit.or(revision)))
    }

    fn named_base(&self) -> Result<Source, Failure> {
        let name = self.config.base.as_deref().ok_or_else(|| unknown_base("it names no base"))?;
        match source_on_main(name.trim()) {
            Ok(source @ Source::Hub(_)) => Ok(source),
            // A stranger's adapter must not choose what is read from this machine's disk.
            Ok(folder) if self.checkout.snapshot().is_none() => Ok(folder),
            _ => Err(unknown_base(format!(
                "its base is {:?}, a path on the machine that trained it",
                excerpt(name)
            ))),
        }
    }
}

fn unknown_base(cause: impl std::fmt::Display) -> Failure {
    let remedy = format!("{SET_BASE} to that model's name on the Hub, or to its folder");
    Failure::new(Fault::Submitter, "base_unknown", cause, &remedy)
}

/// Words a failure to open an adapter's base for the adapter's submitter.
pub(crate) fn about_base(base: &Source, failure: Failure) -> Failure {
    let remedy = match failure.code.as_str() {
        "already_quantized" | "gguf_only" => {
            format!("{SET_BASE} to the 16-bit model that this base was made from")
        }
        "repo_not_found" | "folder_not_found" => {
            format!("{SET_BASE} to where it is now; a private repository needs hf_auth_token")
        }
        _ => failure.remedy,
    };
    Failure { cause: format!("with its base {base}: {}", failure.cause), remedy, ..failure }
}

pub(crate) fn base_without_adapter() -> Failure {
    let cause = "it is a whole model and no adapter, so it has no base";
    let remedy = "Leave base_repo (reward_base_repo, for a reward model) out";
    Failure::new(Fault::Submitter, "not_an_adapter", cause, remedy)
}
