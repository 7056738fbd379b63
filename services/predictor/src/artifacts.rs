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
    spec::{GenerationParams, ModelTraits, Spec},
};
use tiltyard_engine::{
    Model, Outline, RewardModel,
    prompter::{Prompter, model_traits},
};
use tiltyard_kernels::Cpu;
use tiltyard_store::{Store, StoreSettings, verify};

use crate::{runner::Generator, vllm::Vllm};

const DOWNLOAD: &str = "tiltyard-download-";

pub(crate) struct Loaded {
    pub(crate) generator: Generator,
    pub(crate) prompter: Prompter,
    pub(crate) params: GenerationParams,
    pub(crate) reward: Option<RewardModel>,
}

/// With a `remote` server, and the name that it knows the model by, no generator's weights are loaded.
pub(crate) async fn load(
    model: &str,
    remote: Option<(Url, String)>,
    reward: Option<&str>,
    spec: Spec,
    store: &StoreSettings,
    scratch: &Path,
) -> anyhow::Result<Loaded> {
    let (cpu, reward_formatter) = (Cpu::best(), spec.reward_formatter.clone());
    // The two load side by side, and the generator's settings depend only on there being a reward model.
    let reward_traits = reward.map(|_| ModelTraits::ASSUMED);
    let model = load_one(model, store, scratch, move |folder| {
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
        let prompter = Prompter::load(folder, &tokenizer, dimensions.context, &settings);
        Ok((generator, prompter.map_err(Failure::from)?, settings.generation))
    });
    let reward = async {
        let Some(uri) = reward else { return Ok(None) };
        load_one(uri, store, scratch, move |folder| {
            Ok(RewardModel::load_with(folder, cpu, &reward_formatter).map_err(Failure::from)?)
        })
        .await
        .map(Some)
    };
    let ((generator, prompter, params), reward) = tokio::try_join!(model, reward)?;
    if let Generator::Remote(vllm) = &generator {
        vllm.until_healthy().await;
    }
    Ok(Loaded { generator, prompter, params, reward })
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
pub(crate) async fn fetch(uri: &str, folder: PathBuf, store: &StoreSettings) -> anyhow::Result<()> {
    let location = Store::parse_s3_uri(uri)
        .context("--fetch-to needs a --model of the form s3://bucket/prefix/")?;
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
    store.open_s3()?.download(&location, &folder).await.map_err(Failure::from)?;
    Ok(tokio::task::spawn_blocking(move || verify(&folder).map(drop).map_err(Failure::from))
        .await??)
}

async fn load_one<T: Send + 'static>(
    uri: &str,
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
        let (verified, loaded) = rayon::join(|| verify(&folder), || load(&folder));
        verified.map_err(Failure::from)?;
        loaded
    });
    loaded.await?
}
