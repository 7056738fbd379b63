//! Gets a classifier from the Hub or a folder, by way of the mkmlizer's own program.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde_json::Value;
use sha2::{Digest, Sha256};
use tiltyard_domain::{
    artifact::MANIFEST_FILE,
    failure::{Failure, Fault},
    progress::Report,
    spec::Source,
};
use tiltyard_engine::{
    Classifier,
    checkpoint::{CONFIG_FILE, read_json},
};
use tiltyard_kernels::Cpu;
use tiltyard_runtime::{process, worker::Reporter};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::{Threads, faulty};

pub(super) struct Loaded {
    pub(super) name: String,
    pub(super) classifier: Classifier,
    /// Each label has a chance of its own, rather than a share of one.
    pub(super) has_independent_labels: bool,
}

/// Keeps an artifact of each judge, so that the Hub is needed only once.
pub(super) struct Shelf {
    pub(super) folder: PathBuf,
    pub(super) threads: Threads,
}

impl Shelf {
    pub(super) async fn load(&self, source: &Source, report: &Reporter) -> Result<Loaded, Failure> {
        let (name, own) = (source.short_name().to_owned(), Path::new(source.as_str()));
        let is_folder = matches!(source, Source::Folder(_));
        if is_folder && is_artifact(own) {
            return self.read(name, own.to_owned()).await;
        }
        let artifact = self.folder.join(hex::encode(&Sha256::digest(source.as_str())[..8]));
        let _lock =
            lock(artifact.with_extension("lock")).await.map_err(|error| self.disk(error))?;
        // A folder may have changed since.
        if is_folder || !is_artifact(&artifact) {
            report(Report::info(format!("Fetching the judge {name}")));
            clear(&artifact).map_err(|error| self.disk(error))?;
            quantize(source, &artifact, report).await?;
        }
        let loaded = self.read(name, artifact.clone()).await;
        // One that has been damaged is then fetched again by the next evaluation.
        loaded.inspect_err(|_| drop(clear(&artifact)))
    }

    async fn read(&self, name: String, artifact: PathBuf) -> Result<Loaded, Failure> {
        let read = move || {
            let classifier = Classifier::load(&artifact, Cpu::best())?;
            let config = read_json(&artifact, CONFIG_FILE)?;
            let has_independent_labels = classifier.labels().len() == 1
                || config.get("problem_type").and_then(Value::as_str)
                    == Some("multi_label_classification");
            Ok(Loaded { name, classifier, has_independent_labels })
        };
        self.threads.run(read).await
    }

    fn disk(&self, error: io::Error) -> Failure {
        Failure::of_disk(
            error.kind(),
            format!("cannot write in {}: {error}", self.folder.display()),
        )
    }
}

fn is_artifact(folder: &Path) -> bool {
    folder.join(MANIFEST_FILE).is_file()
}

/// Scorers on one machine share the shelf.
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

async fn quantize(source: &Source, artifact: &Path, report: &Reporter) -> Result<(), Failure> {
    let broken = |error| {
        faulty(format!("cannot run tiltyard-mkmlizer, which belongs beside the scorer: {error}"))
    };
    let mut command = Command::new(process::sibling("tiltyard-mkmlizer").map_err(broken)?);
    command.args(["quantize", source.as_str(), "--device", "cpu", "--out"]).arg(artifact);
    // Its standard error should hold nothing but the reason for a failure.
    command.env("TILTYARD_LOG", "off").kill_on_drop(true);
    let progress = |said| {
        if matches!(said, Report::Progress { .. }) {
            report(said)
        }
    };
    let (status, said) = process::run_reporting(command, &CancellationToken::new(), progress)
        .await
        .map_err(broken)?;
    let failure = faulty(said);
    match status.code() {
        Some(0) => Ok(()),
        Some(code) if code == i32::from(process::PASSING_FAULT) => {
            Err(Failure { fault: Fault::Passing, ..failure })
        }
        Some(_) => Err(failure),
        None => Err(Failure { fault: Fault::Passing, ..faulty("the mkmlizer was killed") }),
    }
}
