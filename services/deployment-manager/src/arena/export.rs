//! The vote log as the lines of a file.

use std::{pin::pin, sync::Arc};

use futures_util::{Stream, TryStreamExt};
use tiltyard_domain::arena::{Board, Winner, ledger::Vote};
use tiltyard_formats::{
    pairs,
    votes::{CSV_HEADER, Row},
};
use tiltyard_log::Unavailable;
use tiltyard_wire::arena::{ExportFormat, ExportVotesResponse};

use super::Arena;

/// gRPC clients take 4 MB by default, and one pair can have a quarter of a megabyte.
const CHUNK_BYTES: usize = 1 << 20;

impl Arena {
    pub(super) fn export(
        self: Arc<Self>,
        board: Board,
        format: ExportFormat,
    ) -> impl Stream<Item = Result<ExportVotesResponse, Unavailable>> {
        async_stream::try_stream! {
            let judge = board.judge().map(str::to_owned);
            let blank = ExportVotesResponse { judge, ..ExportVotesResponse::default() };
            let (mut chunk, mut bytes) = (blank.clone(), 0);
            if matches!(format, ExportFormat::Unspecified | ExportFormat::Csv) {
                chunk.lines.push(CSV_HEADER.to_owned());
            }
            let voided = self.votes.read(|ledger, _| ledger.voided.clone()).await?;
            let counts = |vote: &Vote| {
                vote.voter().is_none_or(|voter| !voided.contains(&voter))
                    && (vote.rates_models() || format == ExportFormat::Pairs)
            };
            let mut batches = pin!(self.votes.scan());
            while let Some(batch) = batches.try_next().await? {
                for vote in batch.into_iter().filter(|vote| vote.board() == board && counts(vote)) {
                    match self.line(&vote, format).await? {
                        Some(line) => {
                            bytes += line.len();
                            chunk.lines.push(line);
                        }
                        None if vote.winner == Winner::Tie => chunk.ties += 1,
                        None => chunk.without_text += 1,
                    }
                    if bytes >= CHUNK_BYTES {
                        bytes = 0;
                        yield std::mem::replace(&mut chunk, blank.clone());
                    }
                }
            }
            yield chunk;
        }
    }

    async fn line(&self, vote: &Vote, format: ExportFormat) -> Result<Option<String>, Unavailable> {
        Ok(match format {
            ExportFormat::Unspecified | ExportFormat::Csv => Some(Row::from(vote).csv()),
            ExportFormat::JsonLines => Some(Row::from(vote).json()),
            ExportFormat::Pairs => self.battles.of(vote).await?.and_then(|battle| {
                let [a, b] = &battle.replies[..] else { return None };
                let chat = battle.conversation?.into();
                pairs::write(vote, &chat, [&a.text, &b.text])
            }),
        })
    }
}
