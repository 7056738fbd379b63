//! Brings artifacts from the store into memory, and holds them to their manifests.

use std::path::{Path, PathBuf};

use anyhow::Context;
use tiltyard_domain::{artifact::Role, failure::Failure, spec::Spec};
use tiltyard_engine::{Model, RewardModel, prompter::Prompter};
use tiltyard_kernels::Cpu;
use tiltyard_store::{Store, StoreSettings, verify};

pub(crate) struct Loaded {
    pub(crate) model: Model,
    pub(crate) prompter: Prompter,
    pub(crate) reward: Option<RewardModel>,
}

pub(crate) async fn load(
    model: &str,
    reward: Option<&str>,
    spec: Spec,
    store: &StoreSettings,
    scratch: &Path,
) -> anyhow::Result<Loaded> {
    let cpu = Cpu::best();
    let model = load_one(model, store, scratch, move |folder| {
        let model = Model::load(folder, Role::Generator, cpu)?;

        let prompter = Prompter::load(folder, &model.tokenizer, model.dimensions.context, &spec)?;
        Ok((model, prompter))
    });
    let reward = async {
        let Some(uri) = reward else { return Ok(None) };
        load_one(uri, store, scratch, move |folder| Ok(RewardModel::load(folder, cpu)?))
            .await
            .map(Some)
    };
    let ((model, prompter), reward) = tokio::try_join!(model, reward)?;
    Ok(Loaded { model, prompter, reward })
}

async fn load_one<T: Send + 'static>(
    uri: &str,
    store: &StoreSettings,
    scratch: &Path,
    load: impl FnOnce(&Path) -> Result<T, Failure> + Send + 'static,
) -> anyhow::Result<T> {
    let (folder, _download) = match Store::parse_s3_uri(uri) {
        Some(location) => {
            let download = tempfile::tempdir_in(scratch)
                .with_context(|| format!("cannot use {}", scratch.display()))?;
            store.open_s3()?.download(&location, download.path()).await.map_err(Failure::from)?;
            (download.path().to_owned(), Some(download))
        }
        None => (PathBuf::from(uri), None),
    };
    // The sums take as long as the loading, so they run beside it. Their verdict comes first.
    let loaded = tokio::task::spawn_blocking(move || {
        let (verified, loaded) = rayon::join(|| verify(&folder), || load(&folder));
        verified?;
        loaded
    });
    Ok(loaded.await??)
}
