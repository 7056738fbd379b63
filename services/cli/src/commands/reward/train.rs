//! `reward train`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, ensure};
use serde::Serialize;
use tempfile::NamedTempFile;
use tiltyard_domain::{preference::Training, spec::source_on_main};
use tiltyard_host::net::grpc::Clients;
use tiltyard_wire::arena::{Board, ExportFormat, ExportVotesRequest};

use super::{NO_VOTES, Pairs, PairsFile, Setting};
use crate::{
    client::{answer, explain},
    commands::target::locate,
    output::{Output, note},
};

#[derive(clap::Args)]
pub(crate) struct Train {
    #[command(flatten)]
    pairs: Pairs,
    /// The chat model that the judge is cut from: a Hugging Face name or a folder
    #[arg(long, value_name = "MODEL")]
    base: String,
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(Serialize)]
struct Trained {
    out: String,
    #[serde(flatten)]
    training: Training,
}

pub(super) async fn run(train: Train, setting: Setting<'_>, output: Output) -> anyhow::Result<()> {
    let (Train { pairs, base, out }, shutdown) = (train, setting.shutdown);
    let base = source_on_main(locate(&base, &[Path::new("")]).trim())
        .map_err(|why| anyhow!("--base {why}"))?;
    let file = match pairs.pairs {
        Some(path) => PairsFile::open(path, shutdown).await?,
        None => setting.with_platform(export_votes).await?,
    };
    let task = [
        "train".as_ref(),
        "--base".as_ref(),
        base.as_str().as_ref(),
        "--out".as_ref(),
        out.as_os_str(),
    ];
    let training = file.give_to_scorer(&task, shutdown).await?;
    output.document(
        &Trained { out: out.display().to_string(), training },
        |Trained { out, training }| {
            format!(
                "{}\nWrote {out}, which serves as --judge and as reward_repo.",
                training.summary()
            )
        },
    )
}

async fn export_votes(clients: &Clients) -> anyhow::Result<PairsFile> {
    let (board, format) = (Board::Human.into(), ExportFormat::Pairs.into());
    let request = ExportVotesRequest { board, format, judge: String::new() };
    let mut chunks = answer(clients.arena().export_votes(request).await)?;
    let (mut file, mut pairs, mut ties, mut without_text) = (NamedTempFile::new()?, 0, 0, 0);
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        (ties, without_text) = (ties + chunk.ties, without_text + chunk.without_text);
        pairs += chunk.lines.len();
        writeln!(file, "{}", chunk.lines.join("\n"))?;
    }
    if ties + without_text > 0 {
        note(&format!("Left out: {ties} ties, and {without_text} votes whose text is not kept."));
    }
    ensure!(pairs > 0, NO_VOTES);
    Ok(PairsFile::Temporary(file, "the votes"))
}
