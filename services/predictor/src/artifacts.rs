//! Brings artifacts from the store into memory, and holds them to their manifests.

use std::path::{Path, PathBuf};

use anyhow::Context;
use tiltyard_domain::{artifact::Role, failure::Failure};
use tiltyard_engine::{Model, ModelError, RewardModel};
use tiltyard_kernels::Cpu;
use tiltyard_store::{Store, StoreSettings, verify};

pub(crate) async fn load(
    model: &str,
    reward: Option<&str>,
    store: &StoreSettings,
    scratch: &Path,
) -> anyhow::Result<(Model, Option<RewardModel>)> {
    let cpu = Cpu::best();
    let model =
        load_one(model, store, scratch, move |folder| Model::load(folder, Role::Generator, cpu));
    let reward = async {
        let Some(uri) = reward else { return Ok(None) };
        load_one(uri, store, scratch, move |folder| RewardModel::load(folder, cpu)).await.map(Some)
    };
    tokio::try_join!(model, reward)
}

async fn load_one<T: Send + 'static>(
    uri: &str,
    store: &StoreSettings,
    scratch: &Path,
    load: impl FnOnce(&Path) -> Result<T, ModelError> + Send + 'static,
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
        Ok::<_, Failure>(loaded?)
    });
    Ok(loaded.await??)
}
