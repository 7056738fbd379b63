//! Follows a submission's log until its record reaches some state.

use anyhow::{Context, bail};
use tiltyard_wire::{
    admin::{LogsRequest, LogsResponse, WatchRequest, logs_response::Item},
    json::word,
    status::{Record, Status},
};
use tonic::Streaming;

use crate::{
    client::{Client, answer, explain},
    output::Narrator,
};

/// A place in one submission's log.
pub(super) struct Follower {
    client: Client,
    id: String,
    seen: u64,
}

impl Follower {
    /// At the start of the log.
    pub(super) fn new(client: &Client, id: &str) -> Self {
        Self { client: client.clone(), id: id.to_owned(), seen: 0 }
    }

    /// Hands over the lines that are there now.
    pub(super) async fn catch_up(
        &mut self,
        mut on_item: impl FnMut(Item) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut lines = self.lines(false).await?;
        while let Some(line) = lines.message().await.map_err(explain)? {
            self.take(line, &mut on_item)?;
        }
        Ok(())
    }

    /// Hands over lines and progress until a record is `reached`, and returns that record.
    pub(super) async fn until(
        &mut self,
        reached: impl Fn(&Record) -> bool,
        mut on_item: impl FnMut(Item) -> anyhow::Result<()>,
    ) -> anyhow::Result<Record> {
        const ENDED: &str = "the platform has stopped";
        let mut lines = self.lines(true).await?;
        let mut updates =
            answer(self.client.watch(WatchRequest { submission_id: Some(self.id.clone()) }).await)?;
        let record = loop {
            tokio::select! {
                line = lines.message() => self.take(line.map_err(explain)?.context(ENDED)?, &mut on_item)?,
                update = updates.message() => {
                    let update = update.map_err(explain)?.context(ENDED)?.update;
                    if let Some(record) = update.and_then(|update| update.record).filter(&reached) {
                        break record;
                    }
                }
            }
        };
        self.catch_up(on_item).await?;
        Ok(record)
    }

    /// As [`until`](Self::until), showing the log as progress.
    pub(super) async fn narrate_until(
        &mut self,
        reached: impl Fn(&Record) -> bool,
    ) -> anyhow::Result<Record> {
        let mut narrator = Narrator::default();
        self.until(reached, |item| {
            narrator.show(item.into());
            Ok(())
        })
        .await
    }

    async fn lines(&mut self, follow: bool) -> anyhow::Result<Streaming<LogsResponse>> {
        answer(
            self.client
                .logs(LogsRequest { submission_id: self.id.clone(), after: self.seen, follow })
                .await,
        )
    }

    fn take(
        &mut self,
        line: LogsResponse,
        on_item: &mut impl FnMut(Item) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.seen = self.seen.max(line.sequence);
        line.item.map_or(Ok(()), on_item)
    }
}

/// Whether nothing more is due.
pub(super) fn is_at_rest(record: &Record) -> bool {
    record.stage.is_none()
}

/// Scores come later, and are not waited for; the release of a failed model's service is.
pub(super) fn is_deployed_or_at_rest(record: &Record) -> bool {
    record.status() == Status::Deployed || is_at_rest(record)
}

/// An error that says why, unless the record has the status.
pub(super) fn expect(record: &Record, status: Status) -> anyhow::Result<()> {
    let (id, found) = (&record.submission_id, word(record.status().as_str_name()));
    match &record.failure {
        _ if record.status() == status => Ok(()),
        Some(failure) if record.status() == Status::Failed => {
            bail!("{id} failed in {}: {}", failure.stage, failure.message)
        }
        _ => bail!("{id} is {found}, due to {}", record.status_reason),
    }
}

/// An error that says why, unless the scorer has succeeded.
pub(super) fn expect_scored(record: &Record) -> anyhow::Result<()> {
    expect(record, Status::Deployed)?;
    match &record.failure {
        Some(failure) => bail!("{} could not be scored: {}", record.submission_id, failure.message),
        None => Ok(()),
    }
}
