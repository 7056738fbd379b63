//! From a model's name to its artifact in a folder. The worker and the command line both use this.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Instant,
};

use bytesize::ByteSize;
use tiltyard_domain::{
    artifact::{Manifest, Role},
    event::Version,
    failure::Failure,
    spec::{Checkpoint, Scheme, Source},
};
use tiltyard_host::{FolderRoots, process::blocking};
use tiltyard_log::worker::unless_cancelled;
use tiltyard_store::{BaseCache, HeldBase};

use crate::{
    adapter::{self, Adapter},
    checkout::Checkout,
    convert::Conversion,
    device::DeviceChoice,
    hub::{Hub, HubSettings},
    inspection::{Adaptation, Inspected, Terms, content_key},
    task::{Task, disk_failure},
};

#[derive(clap::Args)]
pub(crate) struct MkmlizerSettings {
    #[command(flatten)]
    hub: HubSettings,
    /// What does the rounding; the result is the same
    #[arg(long, env = "TILTYARD_DEVICE", default_value = "auto")]
    device: DeviceChoice,
    /// Weights go into a new file once one would pass this size
    #[arg(long, env = "TILTYARD_SHARD_BYTES", default_value = "4000000000")]
    shard_bytes: NonZeroUsize,
    /// Models whose weight files are larger are refused before they are downloaded
    #[arg(long, env = "TILTYARD_MAX_MODEL_SIZE", default_value = "300GB", value_name = "SIZE")]
    max_model_size: ByteSize,
}

#[derive(Clone)]
pub(crate) struct Mkmlizer {
    hub: Hub,
    /// Where an adapter's base must be, if it is a folder. `None` for an admin.
    roots: Option<FolderRoots>,
    /// Without it, a base is downloaded like any other model.
    bases: Option<BaseCache>,
    device: DeviceChoice,
    shard_bytes: usize,
    max_model_size: ByteSize,
}

/// One model that is to be read.
pub(crate) struct Wanted<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    /// What the log has fixed of it so far.
    pub(crate) version: &'a Version,
    /// Without one, the model decides it, and a classifier may have any number of labels.
    pub(crate) role: Option<Role>,
    pub(crate) is_for_vllm: bool,
    pub(crate) downloads: &'a Path,
}

impl Mkmlizer {
    pub(crate) fn new(
        settings: MkmlizerSettings,
        bases: Option<BaseCache>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            hub: Hub::new(settings.hub)?,
            roots: None,
            bases,
            device: settings.device,
            shard_bytes: settings.shard_bytes.get(),
            max_model_size: settings.max_model_size,
        })
    }

    /// As [`Hub::for_submitter`]. A developer is held to `roots`.
    pub(crate) fn for_submitter(
        &self,
        token: Option<&str>,
        may_borrow: bool,
        roots: Option<FolderRoots>,
    ) -> Self {
        Self { hub: self.hub.for_submitter(token, may_borrow), roots, ..self.clone() }
    }

    pub(crate) fn waiting_out_rate_limits(self, task: &Task) -> Self {
        Self { hub: self.hub.waiting_out_rate_limits(task.report.clone()), ..self }
    }

    pub(crate) async fn open(&self, wanted: &Wanted<'_>, task: &Task) -> Result<Checkout, Failure> {
        let Checkpoint { source, revision, .. } = wanted.checkpoint;
        let revision = wanted.version.commit.as_deref().or(revision.as_deref());
        unless_cancelled(
            &task.cancel,
            Checkout::open(&self.hub, source, revision, wanted.downloads),
        )
        .await
    }

    pub(crate) async fn open_base(
        &self,
        wanted: &Wanted<'_>,
        adapter: &Adapter,
        task: &Task,
    ) -> Result<(Source, Checkout), Failure> {
        let (stated, fixed) = (wanted.checkpoint.base.as_ref(), wanted.version.base.as_ref());
        let (source, revision) = adapter.base(stated, fixed, self.roots.as_ref())?;
        let open = Checkout::open(&self.hub, &source, revision.as_deref(), wanted.downloads);
        let base = unless_cancelled(&task.cancel, open).await;
        let base = base.map_err(|failure| adapter::about_base(&source, failure))?;
        Ok((source, base))
    }

    /// As [`Inspected::content_key`], from the Hub's listing alone. A folder has none, and
    /// that of an adapter says nothing of its base.
    pub(crate) fn listing_key(&self, checkout: &Checkout, role: Role) -> Option<String> {
        let files = checkout
            .snapshot()
            .filter(|_| !adapter::is_adapter(&checkout.names().unwrap_or_default()))?
            .files
            .iter();
        // A commit that changes only the model card changes no model.
        let files = files.filter(|file| !file.path.ends_with(".md") && !file.path.starts_with('.'));
        let sums = files.map(|file| (file.path.as_str(), file.checksum().to_owned()));
        Some(content_key(role, self.shard_bytes, sums.collect()))
    }

    /// Downloads only the small files and the headers of the others.
    pub(crate) async fn inspect(
        &self,
        wanted: &Wanted<'_>,
        checkout: Checkout,
        task: &Task,
    ) -> Result<Inspected, Failure> {
        let &Wanted { checkpoint, role, is_for_vllm, downloads, .. } = wanted;
        let terms = Terms {
            role,
            is_for_vllm,
            max_size: self.max_model_size,
            shard_bytes: self.shard_bytes,
        };
        let name = checkpoint.source.to_string();
        let inspect = async {
            if !adapter::is_adapter(&checkout.names()?) {
                return match checkpoint.base {
                    Some(_) => Err(adapter::base_without_adapter()),
                    None => Inspected::new(name, checkout, None, terms, task).await,
                };
            }
            let adapter = Adapter::read(checkout, task).await?;
            let (source, base) = self.open_base(wanted, &adapter, task).await?;
            let with_base = async {
                let adaptation = Adaptation::new(adapter, source.clone(), &base, downloads)?;
                Inspected::new(name, base, Some(adaptation), terms, task).await
            };
            with_base.await.map_err(|failure| adapter::about_base(&source, failure))
        };
        inspect.await.map_err(|failure| about(checkpoint.source.as_str(), failure))
    }

    /// The weights of a base come to lie in the cache, and stay there while the result is held.
    async fn download(
        &self,
        model: &mut Inspected,
        task: &Task,
    ) -> Result<Option<HeldBase>, Failure> {
        let mut held = None;
        if let Some(Adaptation { adapter, base, .. }) = &model.adaptation {
            adapter.checkout.fetch(&[adapter.weight_file()], task).await?;
            if let Some(cache) = self.bases.as_ref().filter(|_| base.commit.is_some()) {
                let base = held.insert(cache.hold(base).await.map_err(disk_failure(&cache.0))?);
                model.checkout.folder.clone_from(&base.folder);
            }
        }
        let (names, started) = (&model.weight_files.names, Instant::now());
        let Some((repo, commit)) = model.checkout.origin() else { return Ok(held) };
        if held.is_some() && names.iter().all(|name| model.checkout.folder.join(name).is_file()) {
            task.log(format!("using the copy of {repo} at commit {commit} that is here already"));
        } else {
            task.log(format!("downloading {repo} at commit {commit}"));
            model.checkout.fetch(names, task).await?;
            task.log(format!("Downloaded in {:.3}s", started.elapsed().as_secs_f64()));
        }
        Ok(held)
    }

    /// Writes the artifact into `output`, which must be empty or absent.
    pub(crate) async fn build(
        &self,
        mut model: Inspected,
        scheme: Scheme,
        output: PathBuf,
        task: &Task,
    ) -> Result<Manifest, Failure> {
        let started = Instant::now();
        let _base = unless_cancelled(&task.cancel, self.download(&mut model, task)).await?;
        let name = model.name.clone();
        let convert = async {
            model.check_headers(task).await?;
            let conversion =
                Conversion { model, output, scheme, device: self.device, task: task.clone() };
            blocking(|| conversion.run()).await
        };
        let manifest = convert.await.map_err(|failure| about(&name, failure))?;
        task.log(format!("Processed model {name} in {:.3}s", started.elapsed().as_secs_f64()));
        Ok(manifest)
    }
}

/// A submission can have two models, so a failure says which one it means.
pub(crate) fn about(model: &str, failure: Failure) -> Failure {
    Failure { cause: format!("{model}: {}", failure.cause), ..failure }
}
