//! `reward train`.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use anyhow::{anyhow, ensure};
use serde::Serialize;
use tempfile::tempfile;
use tiltyard_domain::{
    preference::{PAIRS_MAX, Training},
    spec::source_on_main,
};
use tiltyard_host::net::grpc::Clients;
use tiltyard_wire::arena::{Board, ExportFormat, ExportVotesRequest};

use super::{NO_VOTES, Pairs, PairsInput, Setting};
use crate::{
    client::{answer, explain},
    commands::{arena::export::note_left_out, target::locate},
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
        Some(path) => PairsInput::open(path, shutdown).await?,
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

async fn export_votes(clients: &Clients) -> anyhow::Result<PairsInput> {
    let (board, format) = (Board::Human.into(), ExportFormat::Pairs.into());
    let request = ExportVotesRequest { board, format, judge: String::new() };
    let mut chunks = answer(clients.arena().export_votes(request).await)?;
    let (mut votes, mut ties, mut without_text) = (Lines::new()?, 0, 0);
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        (ties, without_text) = (ties + chunk.ties, without_text + chunk.without_text);
        chunk.lines.iter().try_for_each(|line| votes.push(line))?;
    }
    note_left_out(ties, without_text);
    ensure!(!votes.starts.is_empty(), NO_VOTES);
    let (latest, excess) = votes.into_last(PAIRS_MAX)?;
    if excess > 0 {
        note(&format!("Left out: the {excess} votes before the latest {PAIRS_MAX}."));
    }
    Ok(PairsInput::Temporary(latest, "the votes"))
}

/// They wait on disk, since there may be more than memory holds.
struct Lines {
    file: File,
    starts: Vec<u64>,
}

impl Lines {
    fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile()?, starts: Vec::new() })
    }

    fn push(&mut self, line: &str) -> io::Result<()> {
        self.starts.push(self.file.stream_position()?);
        writeln!(self.file, "{line}")
    }

    /// With the number of lines that are left out.
    fn into_last(mut self, count: usize) -> io::Result<(File, usize)> {
        let excess @ 1.. = self.starts.len().saturating_sub(count) else {
            return Ok((self.file, 0));
        };
        self.file.seek(SeekFrom::Start(self.starts[excess]))?;
        let mut last = tempfile()?;
        io::copy(&mut self.file, &mut last)?;
        Ok((last, excess))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_too_many_votes_the_latest_are_kept_whole() {
        for (count, kept) in [(1, "c\n"), (2, "né\nc\n"), (3, "é\nné\nc\n"), (4, "é\nné\nc\n")]
        {
            let mut votes = Lines::new().unwrap();
            ["é", "né", "c"].into_iter().try_for_each(|line| votes.push(line)).unwrap();
            let (mut file, excess) = votes.into_last(count).unwrap();
            assert_eq!(excess + kept.lines().count(), 3);
            file.rewind().unwrap();
            assert_eq!(io::read_to_string(file).unwrap(), kept);
        }
    }
}
