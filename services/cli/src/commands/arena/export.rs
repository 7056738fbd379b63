//! `arena export`.

use tiltyard_wire::arena::{ExportFormat, ExportVotesRequest};

use super::{BoardChoice, NO_JUDGE};
use crate::{
    client::{ArenaClient, answer, explain},
    output::{Output, note},
};

#[derive(clap::Args)]
pub(crate) struct Export {
    #[command(flatten)]
    board: BoardChoice,
    /// [default: csv, or jsonl with --json]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
    /// JSON Lines with prompt, chosen and rejected
    Pairs,
}

pub(super) async fn run(
    client: &mut ArenaClient,
    Export { board: choice, format }: Export,
    output: Output,
) -> anyhow::Result<()> {
    let format = match format.unwrap_or(if output.json { Format::Jsonl } else { Format::Csv }) {
        Format::Csv => ExportFormat::Csv,
        Format::Jsonl => ExportFormat::JsonLines,
        Format::Pairs => ExportFormat::Pairs,
    };
    let (board, judge) = choice.fields();
    let request = ExportVotesRequest { board, judge, format: format.into() };
    let mut chunks = answer(client.export_votes(request).await)?;
    let (mut ties, mut without_text, mut judge) = (0, 0, None);
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        (ties, without_text) = (ties + chunk.ties, without_text + chunk.without_text);
        judge = chunk.judge;
        if !chunk.lines.is_empty() {
            crate::output::print(&chunk.lines.join("\n"))?;
        }
    }
    match judge {
        Some(judge) => note(&format!("These are the verdicts of {judge}.")),
        None if !choice.is_human() => note(NO_JUDGE),
        None => {}
    }
    note_left_out(ties, without_text);
    Ok(())
}

pub(crate) fn note_left_out(ties: u64, without_text: u64) {
    if ties + without_text > 0 {
        note(&format!("Left out: {ties} ties, and {without_text} votes whose text is not kept."));
    }
}
