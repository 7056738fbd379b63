//! One model into one folder, with no platform running.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::ensure;
use tiltyard_domain::{
    artifact::Role,
    failure::Fault,
    progress::Report,
    spec::{Checkpoint, Scheme, Source},
    text,
};
use tokio_util::sync::CancellationToken;

use crate::{
    mkmlizer::{Mkmlizer, MkmlizerSettings, Wanted},
    task::Task,
};

/// Inside the output folder, and kept only while there is a download to resume.
const DOWNLOADS: &str = ".download";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A Hugging Face name, or a folder's absolute path
    model: Source,
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[arg(long, default_value_t)]
    scheme: Scheme,
    #[arg(long)]
    revision: Option<String>,
    /// In place of the base that an adapter names
    #[arg(long)]
    base: Option<Source>,
    /// Refuses anything but a reward model, before its weights are downloaded
    #[arg(long)]
    reward: bool,
    #[command(flatten)]
    settings: MkmlizerSettings,
}

pub(crate) async fn run(arguments: Arguments, cancel: CancellationToken) -> anyhow::Result<()> {
    let Arguments { model, out, scheme, revision, base, reward, settings } = arguments;
    ensure!(
        !out.is_file() && contents(&out).is_empty(),
        "{} is not empty; give --out a new or empty folder",
        out.display()
    );
    let (existed, downloads) = (out.exists(), out.join(DOWNLOADS));
    let print = |report: Report| drop(writeln!(io::stdout(), "{}", serde_json::json!(report)));
    let task = Task { report: Arc::new(print), cancel };

    let mkmlizer = Mkmlizer::new(settings, None)?.waiting_out_rate_limits(&task);
    let wanted = Wanted {
        checkpoint: &Checkpoint { source: model, revision, base },
        version: &Default::default(),
        role: reward.then_some(Role::Reward),
        is_for_vllm: false,
        downloads: &downloads,
    };
    let build = async {
        let model = mkmlizer.inspect(&wanted, mkmlizer.open(&wanted, &task).await?, &task).await?;
        let size = text::size(model.artifact_bytes(scheme));
        task.log(format!(
            "{} with {} parameters, about {size} as an artifact",
            model.architecture.name,
            model.parameters()
        ));
        mkmlizer.build(model, scheme, out.clone(), &task).await
    };
    let result = build.await;

    if !result.as_ref().is_err_and(|failure| failure.fault == Fault::Passing) {
        fs::remove_dir_all(&downloads).ok();
    }
    if result.is_err() {
        // The folder was empty, so all of this is ours.
        contents(&out).into_iter().for_each(|file| drop(fs::remove_file(file)));
        if !existed {
            fs::remove_dir(&out).ok();
        }
    }
    Ok(result.map(drop)?)
}

/// All but the downloads.
fn contents(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name() != DOWNLOADS).map(|entry| entry.path()).collect()
}
