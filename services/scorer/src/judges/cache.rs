//! Gets a classifier or a reward model from the Hub or a folder, by way of the mkmlizer's own program.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tiltyard_domain::{
    arena::judge::fingerprint,
    artifact::{MANIFEST_FILE, Manifest},
    failure::Failure,
    progress::Report,
    spec::Source,
};
use tiltyard_engine::{
    Classifier, RewardModel,
    checkpoint::{CONFIG_FILE, read_json},
};
use tiltyard_kernels::Cpu;
use tiltyard_log::worker::Reporter;

use super::{Threads, faulty, quantize};

pub(super) struct Loaded {
    pub(super) name: String,
    /// Of the artifact's files.
    pub(super) fingerprint: String,
    pub(super) classifier: Classifier,
    /// Each label has a chance of its own, rather than a share of one.
    pub(super) has_independent_labels: bool,
}

pub(super) struct LoadedReward {
    pub(super) model: RewardModel,
    pub(super) fingerprint: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Classifier,
    RewardModel,
}

/// Keeps an artifact of each judge, so that the Hub is needed only once.
pub(super) struct JudgeCache {
    pub(super) folder: PathBuf,
    pub(super) threads: Threads,
}

impl JudgeCache {
    pub(super) async fn classifier(
        &self,
        source: &Source,
        report: &Reporter,
    ) -> Result<Loaded, Failure> {
        let name = source.short_name().to_owned();
        let read = move |artifact: &Path, fingerprint| {
            let classifier = Classifier::load(artifact, Cpu::best()).map_err(faulty)?;
            let config = read_json(artifact, CONFIG_FILE).map_err(faulty)?;
            let has_independent_labels = classifier.labels().len() == 1
                || config.get("problem_type").and_then(Value::as_str)
                    == Some("multi_label_classification");
            Ok(Loaded { name, fingerprint, classifier, has_independent_labels })
        };
        self.load(source, Kind::Classifier, report, read).await
    }

    pub(super) async fn reward_model(
        &self,
        source: &Source,
        report: &Reporter,
    ) -> Result<LoadedReward, Failure> {
        let read = |artifact: &Path, fingerprint| {
            let model = RewardModel::load(artifact, Cpu::best()).map_err(faulty)?;
            Ok(LoadedReward { model, fingerprint })
        };
        self.load(source, Kind::RewardModel, report, read).await
    }

    /// `read` gets the artifact's folder and fingerprint.
    async fn load<T: Send + 'static>(
        &self,
        source: &Source,
        kind: Kind,
        report: &Reporter,
        read: impl FnOnce(&Path, String) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (name, own) = (source.short_name(), Path::new(source.as_str()));
        let read = async |artifact: PathBuf| {
            report(Report::info(format!("Loading the judge {name}")));
            let fingerprint = fingerprint_of(&artifact)
                .ok_or_else(|| faulty(format!("its {MANIFEST_FILE} cannot be read")))?;
            self.threads.run(move || read(&artifact, fingerprint)).await
        };
        let is_folder = matches!(source, Source::Folder(_));
        if is_folder && fingerprint_of(own).is_some() {
            return read(own.to_owned()).await;
        }
        // Apart by kind, so that naming a classifier as a reward model cannot cost the scorer its copy.
        let suffix = if kind == Kind::RewardModel { "-reward" } else { "" };
        let artifact =
            self.folder.join(hex::encode(&Sha256::digest(source.as_str())[..8]) + suffix);
        let _lock =
            lock(artifact.with_extension("lock")).await.map_err(|error| self.disk(error))?;
        // A folder may have changed since.
        if is_folder || fingerprint_of(&artifact).is_none() {
            report(Report::info(format!("Fetching the judge {name}")));
            clear(&artifact).map_err(|error| self.disk(error))?;
            let flags: &[&str] = if kind == Kind::RewardModel { &["--reward"] } else { &[] };
            quantize(source.as_str().as_ref(), flags, &artifact, report).await?;
        }
        // One that has been damaged is then fetched again when it is next needed.
        read(artifact.clone()).await.inspect_err(|_| drop(clear(&artifact)))
    }

    fn disk(&self, error: io::Error) -> Failure {
        Failure::of_disk(
            error.kind(),
            format!("cannot write in {}: {error}", self.folder.display()),
        )
    }
}

/// `None` unless the folder is an artifact.
fn fingerprint_of(folder: &Path) -> Option<String> {
    let manifest = read_json(folder, MANIFEST_FILE).ok()?;
    let manifest: Manifest = serde_json::from_value(manifest.into()).ok()?;
    Some(fingerprint(manifest.files.iter().map(|file| file.sha256.as_str())))
}

/// Scorers on one machine share the cache.
async fn lock(path: PathBuf) -> io::Result<File> {
    let wait = move || {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let file = File::create(path)?;
        file.lock().map(|()| file)
    };
    tokio::task::spawn_blocking(wait).await?
}

/// The manifest goes first. The subfolder stays, in which a download can be resumed.
fn clear(artifact: &Path) -> io::Result<()> {
    let others = fs::read_dir(artifact).into_iter().flatten().flatten().map(|entry| entry.path());
    let all = [artifact.join(MANIFEST_FILE)].into_iter().chain(others);
    all.filter(|path| path.is_file()).try_for_each(fs::remove_file)
}
