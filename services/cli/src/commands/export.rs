//! `export`.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tiltyard_domain::{artifact::is_plain_name, progress::Report, text::size};
use tiltyard_wire::admin::{ExportRequest, ExportResponse, ExportedFile};
use tonic::Streaming;

use crate::{
    client::{Client, answer, explain},
    output::{Narrator, Output},
};

#[derive(clap::Args)]
pub(crate) struct Export {
    /// A submission of weights, or `champion`
    id: String,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(Serialize)]
struct Exported {
    out: String,
    files: Vec<ExportedFile>,
    caveats: Vec<String>,
}

pub(crate) async fn run(client: &mut Client, export: Export, output: Output) -> anyhow::Result<()> {
    let Export { id, out } = export;
    let is_free = !out.exists() || fs::read_dir(&out).is_ok_and(|mut all| all.next().is_none());
    ensure!(is_free, "{} is not empty; give --out a new or empty folder", out.display());
    let mut parts = answer(client.export(ExportRequest { submission_id: id }).await)?;
    let ExportResponse { files, caveats, .. } = next(&mut parts).await?;

    // No file has its name until all are whole, and a failure or Ctrl-C removes what there is.
    let unwritable = || format!("cannot write in {}", out.display());
    let unplaced = fs::create_dir_all(&out).and_then(|()| tempfile::tempdir_in(&out));
    let unplaced = unplaced.with_context(unwritable)?;
    receive(&mut parts, &files, unplaced.path()).await?;
    for ExportedFile { name, .. } in &files {
        fs::rename(unplaced.path().join(name), out.join(name)).with_context(unwritable)?;
    }

    let exported = Exported { out: out.display().to_string(), files, caveats };
    output.document(&exported, |Exported { out, files, caveats }| {
        let bytes = size(files.iter().map(|file| file.bytes).sum());
        let caveats = String::from_iter(caveats.iter().map(|caveat| format!("\n- {caveat}")));
        format!("Wrote {out}, {bytes}, with a model card. A plain server will not reproduce this:{caveats}")
    })
}

async fn receive(
    parts: &mut Streaming<ExportResponse>,
    files: &[ExportedFile],
    folder: &Path,
) -> anyhow::Result<()> {
    let (mut narrator, mut done_bytes) = (Narrator::default(), 0);
    let total_bytes = files.iter().map(|file| file.bytes).sum();
    for ExportedFile { name, bytes, sha256 } in files {
        ensure!(
            is_plain_name(name),
            "the platform names a file {name:?}, which is outside the folder"
        );
        let unwritable = || format!("cannot write {name}");
        let mut file = File::create(folder.join(name)).with_context(unwritable)?;
        let (mut sum, end) = (Sha256::new(), done_bytes + bytes);
        while done_bytes < end {
            let data = next(parts).await?.data;
            file.write_all(&data).with_context(unwritable)?;
            sum.update(&data);
            done_bytes += data.len() as u64;
            narrator.show(Report::Progress {
                task: "Exporting".to_owned(),
                done_bytes,
                total_bytes,
            });
        }
        ensure!(
            hex::encode(sum.finalize()) == *sha256,
            "{name} is damaged in the store; `tiltyard doctor --deep` says what to do"
        );
    }
    Ok(())
}

async fn next(parts: &mut Streaming<ExportResponse>) -> anyhow::Result<ExportResponse> {
    parts.message().await.map_err(explain)?.context("the export was cut short; try again")
}
