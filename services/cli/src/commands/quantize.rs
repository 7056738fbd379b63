//! `quantize`, which has the mkmlizer's own program do the work.

use std::{fs, path::Path, process::Stdio};

use anyhow::{Context, bail};
use indicatif::HumanBytes;
use tiltyard_domain::{
    artifact::{MANIFEST_FILE, Manifest},
    spec::Draft,
};
use tiltyard_runtime::process;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use tokio_util::sync::CancellationToken;

use super::submit::locate;
use crate::{
    arguments::Quantize,
    console::{Narrator, Output},
    platform::cannot_run,
};

pub(super) async fn run(
    arguments: Quantize,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let Quantize { model, out, scheme, revision, device } = arguments;
    let spec = Draft { model_repo: locate(&model, &[Path::new("")]), revision, ..Draft::default() }
        .resolve()?;
    let program = process::sibling("tiltyard-mkmlizer")?;
    let mut command = Command::new(&program);
    command.args([
        "quantize",
        spec.model.as_str(),
        "--scheme",
        &scheme.to_string(),
        "--device",
        &device,
    ]);
    command
        .arg("--out")
        .arg(std::path::absolute(&out)?)
        .args(spec.revision.iter().flat_map(|name| ["--revision", name]));
    command
        .env(process::TETHERED, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| cannot_run(&program))?;

    let mut reports =
        BufReader::new(child.stdout.take().context("the mkmlizer has no output")?).lines();
    let narrate = async {
        let mut narrator = Narrator::default();
        while let Ok(Some(line)) = reports.next_line().await {
            serde_json::from_str(&line).into_iter().for_each(|report| narrator.show(report));
        }
    };
    shutdown.run_until_cancelled(narrate).await;
    // Waiting closes its input, which stops it if it is still at work.
    let ended = child.wait_with_output().await?;
    if !ended.status.success() {
        match String::from_utf8_lossy(&ended.stderr).trim().trim_start_matches("error: ") {
            "" => bail!(
                "the mkmlizer stopped ({}); empty {} and try again",
                ended.status,
                out.display()
            ),
            reason => bail!("{reason}"),
        }
    }

    let manifest: Manifest = serde_json::from_slice(&fs::read(out.join(MANIFEST_FILE))?)?;
    output.document(&manifest, |manifest| {
        let error = manifest
            .quantization_error
            .map(|error| format!(", relative error {error:.4}"))
            .unwrap_or_default();
        let (name, count, size) =
            (&manifest.architecture, manifest.parameters, HumanBytes(manifest.bytes()));
        format!("Wrote {}: {name}, {count} parameters, {size}{error}", out.display())
    })
}
