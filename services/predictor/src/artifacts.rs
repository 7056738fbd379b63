//! Brings artifacts from the store into memory, and holds them to their manifests.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use reqwest::Url;
use tempfile::TempDir;
use tiltyard_domain::{
    artifact::Role,
    failure::Failure,
    spec::{ModelTraits, Settings, Spec},
};
use tiltyard_engine::{
    Model, ModelError, Outline, RewardModel,
    prompter::{OwnTemplate, model_traits},
};
use tiltyard_kernels::Cpu;
use tiltyard_store::{Store, StoreSettings, check_fingerprint, verify};

use crate::{
    runner::Generator,
    vllm::{Vllm, VllmProcess},
};

const DOWNLOAD: &str = "tiltyard-download-";

#[derive(clap::Args)]
pub(crate) struct Artifacts {
    /// A folder that `tiltyard quantize` wrote, or s3://bucket/prefix/
    #[arg(long, value_name = "DIR", required_unless_present = "reward")]
    model: Option<String>,
    /// The reward model, likewise; without --model, it only ranks [default: rank by mean log-probability]
    #[arg(long, value_name = "DIR")]
    reward: Option<String>,
    /// Refuses any other model than the one that the log has this for; a second is the reward model's
    #[arg(long = "fingerprint", value_name = "TEXT")]
    fingerprints: Vec<String>,
}

/// What writes the candidates, if that is not our own engine.
#[derive(clap::Args)]
pub(crate) struct OtherServer {
    /// A vLLM server that writes the candidates, and knows the model by --name [default: our own engine]
    #[arg(long, value_name = "URL")]
    generator: Option<Url>,
    /// vLLM's program and options, to start such a server for as long as this runs
    #[arg(last = true, value_name = "VLLM", conflicts_with = "generator")]
    vllm_command: Vec<OsString>,
}

/// The model that writes the candidates.
pub(crate) struct Writer {
    pub(crate) model: Outline,
    pub(crate) generator: Generator,
    pub(crate) own_template: OwnTemplate,
}

pub(crate) struct Loaded {
    pub(crate) writer: Option<Writer>,
    pub(crate) settings: Settings,
    pub(crate) reward: Option<RewardModel>,
}

/// A vLLM of our own, and any download that it reads.
pub(crate) type OwnServer = (VllmProcess, Option<TempDir>);

impl Artifacts {
    /// Where its generator is, or else its reward model.
    pub(crate) fn first(&self) -> &str {
        self.model.as_deref().or(self.reward.as_deref()).unwrap_or_default()
    }
}

/// `name` is what another server knows the model by.
pub(crate) async fn load(
    Artifacts { model, reward, fingerprints }: &Artifacts,
    (server, name): (&OtherServer, &str),
    spec: Spec,
    store: &StoreSettings,
    scratch: &Path,
) -> anyhow::Result<(Loaded, Option<OwnServer>)> {
    let source = |uri: &String, place: usize| Source {
        uri: uri.clone(),
        fingerprint: fingerprints.get(place).cloned(),
        store,
        scratch,
    };
    let writer = async {
        let Some(uri) = model else { return Ok((None, ModelTraits::ASSUMED, None)) };
        let (writer, traits, own) = load_writer(source(uri, 0), server, name).await?;
        anyhow::Ok((Some(writer), traits, own))
    };
    let ranker = async {
        let Some(uri) = reward else { return Ok(None) };
        let formatter = spec.reward_formatter.clone();
        let load =
            move |folder: &Path| Ok(RewardModel::load_with(folder, Cpu::best(), &formatter)?);
        Ok(Some(source(uri, model.is_some().into()).load(load).await?.0))
    };
    let ((writer, traits, own), reward) = tokio::try_join!(writer, ranker)?;
    // The generator's settings depend only on there being a reward model.
    let settings = spec.settle(traits, reward.as_ref().map(|_| ModelTraits::ASSUMED));
    Ok((Loaded { writer, settings, reward }, own))
}

async fn load_writer(
    source: Source<'_>,
    OtherServer { generator: url, vllm_command }: &OtherServer,
    name: &str,
) -> anyhow::Result<(Writer, ModelTraits, Option<OwnServer>)> {
    let is_own_engine = url.is_none() && vllm_command.is_empty();
    let read = move |folder: &Path| {
        let weights =
            is_own_engine.then(|| Model::load(folder, Role::Generator, Cpu::best())).transpose()?;
        let model = weights
            .as_ref()
            .map_or_else(|| Outline::load(folder), |it| Ok::<_, ModelError>(it.outline()))?;
        let traits = model_traits(folder, model.dimensions.context)?;
        Ok((weights, OwnTemplate::read(folder, &model.tokenizer), model, traits, folder.to_owned()))
    };
    let ((weights, own_template, model, traits, folder), download) = source.load(read).await?;
    let (generator, own) = match (weights, url) {
        (Some(weights), _) => (Generator::Own(Arc::new(weights)), None),
        (None, Some(url)) => {
            let vllm = Vllm::new(url, None, name, model.clone())?;
            vllm.until_healthy().await;
            (Generator::Remote(Arc::new(vllm)), None)
        }
        (None, None) => {
            let mut process = VllmProcess::start(vllm_command, &folder)?;
            let vllm = Vllm::new(&process.url, Some(&process.key), name, model.clone())?;
            tokio::select! {
                () = vllm.until_healthy() => {}
                error = process.ended() => return Err(error),
            }
            (Generator::Remote(Arc::new(vllm)), Some((process, download)))
        }
    };
    Ok((Writer { model, generator, own_template }, traits, own))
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
    let location = Store::parse_s3_uri(artifacts.first())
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

/// Where one artifact is to be had.
struct Source<'a> {
    uri: String,
    fingerprint: Option<String>,
    store: &'a StoreSettings,
    scratch: &'a Path,
}

impl Source<'_> {
    /// Also returns the download, if there was one, which is deleted when it is dropped.
    async fn load<T: Send + 'static>(
        self,
        load: impl FnOnce(&Path) -> Result<T, Failure> + Send + 'static,
    ) -> anyhow::Result<(T, Option<TempDir>)> {
        let Self { uri, fingerprint, store, scratch } = self;
        let (folder, download) = match Store::parse_s3_uri(&uri) {
            Some(location) => {
                let download = tempfile::Builder::new()
                    .prefix(DOWNLOAD)
                    .tempdir_in(scratch)
                    .with_context(|| format!("cannot use {}", scratch.display()))?;
                store
                    .open_s3()?
                    .download(&location, download.path())
                    .await
                    .map_err(Failure::from)?;
                (download.path().to_owned(), Some(download))
            }
            None => (PathBuf::from(uri), None),
        };
        // The sums take as long as the loading, so they run beside it. Their verdict comes first.
        let loaded = tokio::task::spawn_blocking(move || {
            let (verified, loaded) =
                rayon::join(|| check(&folder, fingerprint.as_deref()), || load(&folder));
            verified.and(loaded)
        });
        Ok((loaded.await??, download))
    }
}
