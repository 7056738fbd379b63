//! From a model's name to its artifact in a folder. The worker and the command line both use this.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Instant,
};

use tiltyard_domain::{
    artifact::{INDEX_FILE, Manifest, Role},
    failure::Failure,
    spec::{Scheme, Source},
};
use tiltyard_engine::{
    ModelError, Tokenizer,
    architecture::{Architecture, Dimensions},
    checkpoint::{CONFIG_FILE, Json, Packing, read_json, weight_files},
};
use tiltyard_runtime::worker::unless_cancelled;

use crate::{
    checkout::Checkout,
    convert::{COPIED_FILES, Conversion},
    device::DeviceChoice,
    hub::{Hub, HubSettings},
    task::{Task, blocking},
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
}

pub(crate) struct Mkmlizer {
    hub: Hub,
    device: DeviceChoice,
    shard_bytes: usize,
}

/// A model of which nothing is known to be wrong, short of reading its weights.
pub(crate) struct Inspected {
    name: String,
    checkout: Checkout,
    config: Json,
    role: Role,
    weight_files: Vec<String>,
    pub(crate) context: usize,
}

impl Inspected {
    pub(crate) fn commit(&self) -> Option<String> {
        self.checkout.snapshot().map(|snapshot| snapshot.commit.clone())
    }
}

impl Mkmlizer {
    pub(crate) fn new(settings: MkmlizerSettings) -> anyhow::Result<Self> {
        Ok(Self {
            hub: Hub::new(settings.hub)?,
            device: settings.device,
            shard_bytes: settings.shard_bytes.get(),
        })
    }

    /// Downloads only the small files. Without a `role`, the model's architecture decides it.
    pub(crate) async fn inspect(
        &self,
        source: &Source,
        revision: Option<&str>,
        role: Option<Role>,
        downloads: &Path,
        task: &Task,
    ) -> Result<Inspected, Failure> {
        let fetch = async {
            let checkout = Checkout::open(&self.hub, source, revision, downloads).await?;
            checkout
                .fetch_small(&[&COPIED_FILES[..], &[CONFIG_FILE, INDEX_FILE]].concat(), task)
                .await?;
            Ok(checkout)
        };
        let checkout = unless_cancelled(&task.cancel, fetch).await?;
        let (name, task) = (source.to_string(), task.clone());
        let inspected = blocking(move || {
            let config = read_json(&checkout.folder, CONFIG_FILE)?;
            let role = role.unwrap_or_else(|| Architecture::likely_role(&config));
            let Dimensions { context, vocabulary, .. } =
                Architecture::recognize(&config, role)?.dimensions();
            if config.get(Packing::CONFIG_KEY).is_some_and(|settings| !settings.is_null()) {
                return Err(ModelError::AlreadyQuantized);
            }
            let weight_files = weight_files(&checkout.folder, |name| checkout.has(name))?;
            let tokens = Tokenizer::load(&checkout.folder)?.size();
            if tokens > vocabulary {
                task.warn(format!("{name} has {tokens} tokens and embeddings for only {vocabulary}; it cannot read the others"));
            }
            Ok(Inspected { name, checkout, config, role, weight_files, context })
        });
        inspected.await.map_err(|error| about(source.as_str(), error.into()))
    }

    /// Writes the artifact into `output`, which must be empty or absent.
    pub(crate) async fn build(
        &self,
        model: Inspected,
        scheme: Scheme,
        output: PathBuf,
        task: &Task,
    ) -> Result<Manifest, Failure> {
        let started = Instant::now();
        let snapshot = model.checkout.snapshot();
        if let Some(snapshot) = snapshot {
            task.log(format!("downloading {} at commit {}", snapshot.repo, snapshot.commit));
            unless_cancelled(&task.cancel, model.checkout.fetch(&model.weight_files, task)).await?;
            task.log(format!("Downloaded in {:.3}s", started.elapsed().as_secs_f64()));
        }
        let conversion = Conversion {
            input: model.checkout.folder.clone(),
            output,
            origin: snapshot.map(|snapshot| (snapshot.repo.clone(), snapshot.commit.clone())),
            config: model.config,
            role: model.role,
            scheme,
            device: self.device,
            shard_bytes: self.shard_bytes,
            task: task.clone(),
        };
        let manifest =
            blocking(|| conversion.run()).await.map_err(|failure| about(&model.name, failure))?;
        task.log(format!(
            "Processed model {} in {:.3}s",
            model.name,
            started.elapsed().as_secs_f64()
        ));
        Ok(manifest)
    }
}

/// A submission can have two models, so a failure says which one it means.
fn about(model: &str, failure: Failure) -> Failure {
    Failure { cause: format!("{model}: {}", failure.cause), ..failure }
}
