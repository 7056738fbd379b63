//! `quantize`, which has the mkmlizer's own program do the work.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use tiltyard_domain::{
    artifact::{MANIFEST_FILE, Manifest},
    spec::{Draft, Scheme},
    text,
};
use tiltyard_host::process;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::target::locate;
use crate::{
    output::{Narrator, Output},
    platform::cannot_run,
};

#[derive(clap::Args)]
pub(crate) struct Quantize {
    /// A Hugging Face name or a folder, of a generator, a reward model or an adapter
    pub(crate) model: String,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    pub(crate) out: PathBuf,
    /// int8, int4 or none
    #[arg(long, default_value_t, value_parser = scheme)]
    pub(crate) scheme: Scheme,
    /// A branch, tag or commit
    #[arg(long)]
    pub(crate) revision: Option<String>,
    /// In place of the base that an adapter names
    #[arg(long)]
    pub(crate) base: Option<String>,
    /// What does the rounding; the result is the same
    #[arg(long, env = "TILTYARD_DEVICE", default_value = "auto", value_parser = ["auto", "cpu", "cuda"])]
    pub(crate) device: String,
}

pub(crate) async fn run(
    arguments: Quantize,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let Quantize { model, out, scheme, revision, base, device } = arguments;
    let here = |name: &str| locate(name, &[Path::new("")]);
    let draft = Draft {
        model_repo: here(&model),
        revision,
        base_repo: base.as_deref().map(here),
        ..Draft::default()
    };
    let Draft { model_repo, revision, base_repo, .. } = Draft::from(&draft.resolve()?);
    let program = process::sibling("tiltyard-mkmlizer")?;
    let mut command = Command::new(&program);
    command.args(["quantize", &model_repo, "--scheme", &scheme.to_string(), "--device", &device]);
    command
        .arg("--out")
        .arg(std::path::absolute(&out)?)
        .args(revision.iter().flat_map(|name| ["--revision", name]))
        .args(base_repo.iter().flat_map(|name| ["--base", name]));
    let mut narrator = Narrator::default();
    let ended =
        process::run_reporting(command, shutdown, move |report| narrator.show(report)).await;
    let (status, reason) = ended.with_context(|| cannot_run(&program))?;
    if !status.success() {
        ensure!(reason.is_empty(), reason);
        bail!("the mkmlizer stopped ({status}); empty {} and try again", out.display());
    }

    let manifest: Manifest = serde_json::from_slice(&fs::read(out.join(MANIFEST_FILE))?)?;
    output.document(&manifest, |manifest| {
        let error = manifest
            .quantization_error
            .map(|error| format!(", relative error {error:.4}"))
            .unwrap_or_default();
        let (name, count, size) =
            (&manifest.architecture, manifest.parameters, text::size(manifest.bytes()));
        format!("Wrote {}: {name}, {count} parameters, {size}{error}", out.display())
    })
}

fn scheme(text: &str) -> Result<Scheme, &'static str> {
    text.parse().map_err(|_| "use int8, int4 or none")
}
