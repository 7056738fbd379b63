//! Brings artifacts from the store into memory, and holds them to their manifests.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use reqwest::Url;
use tiltyard_domain::{
    artifact::Role,
    failure::Failure,
    spec::{ModelTraits, Settings, Spec},
};
use tiltyard_engine::{
    Model, Outline, RewardModel,
    prompter::{OwnTemplate, model_traits},
};
use tiltyard_kernels::Cpu;
use tiltyard_store::{Store, StoreSettings, check_fingerprint, verify};

use crate::{runner::Generator, vllm::Vllm};

const DOWNLOAD: &str = "tiltyard-download-";

#[derive(clap::Args)]
pub(crate) struct Artifacts {
    /// A folder that `tiltyard quantize` wrote, or s3://bucket/prefix/
    #[arg(long, value_name = "DIR")]
    pub(crate) model: String,
    /// The reward model, likewise [default: rank by mean log-probability]
    #[arg(long, value_name = "DIR")]
    reward: Option<String>,
    /// Refuses any other model than the one that the log has this for; a second is the reward model's
    #[arg(long = "fingerprint", value_name = "TEXT")]
    fingerprints: Vec<String>,
}

pub(crate) struct Loaded {
    pub(crate) generator: Generator,
    pub(crate) own_template: OwnTemplate,
    pub(crate) settings: Settings,
    pub(crate) reward: Option<RewardModel>,
}

/// With a `remote` server, and the name that it knows the model by, no generator's weights are loaded.
pub(crate) async fn load(
    Artifacts { model, reward, fingerprints }: &Artifacts,
    remote: Option<(Url, String)>,
    spec: Spec,
    store: &StoreSettings,
    scratch: &Path,
) -> anyhow::Result<Loaded> {
    let (cpu, reward_formatter) = (Cpu::best(), spec.reward_formatter.clone());
    // The two load side by side, and the generator's settings depend only on there being a reward model.
    let reward_traits = reward.as_ref().map(|_| ModelTraits::ASSUMED);
    let model = load_one(model, fingerprints.first().cloned(), store, scratch, move |folder| {
        let generator = match remote {
            Some((url, name)) => Generator::Remote(Arc::new(Vllm::new(
                &url,
                &name,
                Outline::load(folder).map_err(Failure::from)?,
            )?)),
            None => Generator::Own(Arc::new(
                Model::load(folder, Role::Generator, cpu).map_err(Failure::from)?,
            )),
        };
        let Outline { tokenizer, dimensions, .. } = generator.outline();
        let traits = model_traits(folder, dimensions.context).map_err(Failure::from)?;
        let settings = spec.settle(traits, reward_traits);
        Ok((generator, OwnTemplate::read(folder, &tokenizer), settings))
    });
    let reward = async {
        let Some(uri) = reward else { return Ok(None) };
        load_one(uri, fingerprints.get(1).cloned(), store, scratch, move |folder| {
            Ok(RewardModel::load_with(folder, cpu, &reward_formatter).map_err(Failure::from)?)
        })
        .await
        .map(Some)
    };
    let ((generator, own_template, settings), reward) = tokio::try_join!(model, reward)?;
    if let Generator::Remote(vllm) = &generator {
        vllm.until_healthy().await;
    }
    Ok(Loaded { generator, own_template, settings, reward })
}

/// What a predictor that was killed left in its own folder. A pod has no room for two.
pub(crate) fn clear_downloads(scratch: &Path) {
    for entry in std::fs::read_dir(scratch).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DOWNLOAD) {
            std::fs::remove_dir_all(entry.path()).ok();
        }
    }
}

/// For another program to load. Safe to repeat.
pub(crate) async fn fetch(
    artifacts: &Artifacts,
    folder: PathBuf,
    store: &StoreSettings,
) -> anyhow::Result<()> {
    let location = Store::parse_s3_uri(&artifacts.model)
        .context("--fetch-to needs a --model of the form s3://bucket/prefix/")?;
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
    store.open_s3()?.download(&location, &folder).await.map_err(Failure::from)?;
    let fingerprint = artifacts.fingerprints.first().cloned();
    Ok(tokio::task::spawn_blocking(move || check(&folder, fingerprint.as_deref())).await??)
}

fn check(folder: &Path, fingerprint: Option<&str>) -> Result<(), Failure> {
    fingerprint.map_or(Ok(()), |fingerprint| check_fingerprint(folder, fingerprint))?;
    Ok(verify(folder).map(drop)?)
}

async fn load_one<T: Send + 'static>(
    uri: &str,
    fingerprint: Option<String>,
    store: &StoreSettings,
    scratch: &Path,
    load: impl FnOnce(&Path) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (folder, _download) = match Store::parse_s3_uri(uri) {
        Some(location) => {
            let download = tempfile::Builder::new()
                .prefix(DOWNLOAD)
                .tempdir_in(scratch)
                .with_context(|| format!("cannot use {}", scratch.display()))?;
            store.open_s3()?.download(&location, download.path()).await.map_err(Failure::from)?;
            (download.path().to_owned(), Some(download))
        }
        None => (PathBuf::from(uri), None),
    };
    // The sums take as long as the loading, so they run beside it. Their verdict comes first.
    let loaded = tokio::task::spawn_blocking(move || {
        let (verified, loaded) =
            rayon::join(|| check(&folder, fingerprint.as_deref()), || load(&folder));
        verified?;
        loaded
    });
    loaded.await?
}
