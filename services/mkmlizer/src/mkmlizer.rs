//! From a model's name to its artifact in a folder. The worker and the command line both use this.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Instant,
};

use bytesize::ByteSize;
use tiltyard_domain::{
    artifact::{Manifest, Role},
    failure::Failure,
    spec::{Scheme, Source},
};
use tiltyard_host::process::blocking;
use tiltyard_log::worker::unless_cancelled;

use crate::{
    checkout::Checkout,
    convert::Conversion,
    device::DeviceChoice,
    hub::{Hub, HubSettings},
    inspection::{Inspected, Terms, content_key},
    task::Task,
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

pub(crate) struct Mkmlizer {
    hub: Hub,
    device: DeviceChoice,
    shard_bytes: usize,
    max_model_size: ByteSize,
}

impl Mkmlizer {
    pub(crate) fn new(settings: MkmlizerSettings) -> anyhow::Result<Self> {
        Ok(Self {
            hub: Hub::new(settings.hub)?,
            device: settings.device,
            shard_bytes: settings.shard_bytes.get(),
            max_model_size: settings.max_model_size,
        })
    }

    /// As [`Hub::for_submitter`].
    pub(crate) fn for_submitter(&self, token: Option<&str>, may_borrow: bool) -> Self {
        Self { hub: self.hub.for_submitter(token, may_borrow), ..*self }
    }

    pub(crate) fn waiting_out_rate_limits(self, task: &Task) -> Self {
        Self { hub: self.hub.waiting_out_rate_limits(task.report.clone()), ..self }
    }

    pub(crate) async fn open(
        &self,
        source: &Source,
        revision: Option<&str>,
        downloads: &Path,
        task: &Task,
    ) -> Result<Checkout, Failure> {
        unless_cancelled(&task.cancel, Checkout::open(&self.hub, source, revision, downloads)).await
    }

    /// As [`Inspected::content_key`], from the Hub's listing alone. A folder has none.
    pub(crate) fn listing_key(&self, checkout: &Checkout, role: Role) -> Option<String> {
        let files = checkout.snapshot()?.files.iter();
        // A commit that changes only the model card changes no model.
        let files = files.filter(|file| !file.path.ends_with(".md") && !file.path.starts_with('.'));
        let sums = files.map(|file| (file.path.as_str(), file.checksum().to_owned()));
        Some(content_key(role, self.shard_bytes, sums.collect()))
    }

    /// Downloads only the small files and the headers of the others. Without a `role`, the model's
    /// architecture decides it, and a classifier may have any number of labels.
    pub(crate) async fn inspect(
        &self,
        source: &Source,
        checkout: Checkout,
        role: Option<Role>,
        task: &Task,
    ) -> Result<Inspected, Failure> {
        let terms = Terms { role, max_size: self.max_model_size, shard_bytes: self.shard_bytes };
        let inspected = Inspected::new(source.to_string(), checkout, terms, task).await;
        inspected.map_err(|failure| about(source.as_str(), failure))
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
        if let Some((repo, commit)) = model.checkout.origin() {
            task.log(format!("downloading {repo} at commit {commit}"));
            unless_cancelled(&task.cancel, model.checkout.fetch(&model.weight_files.names, task))
                .await?;
            task.log(format!("Downloaded in {:.3}s", started.elapsed().as_secs_f64()));
        }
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
