//! The commands that only read.

use tiltyard_domain::progress::Report;
use tiltyard_wire::{
    admin::{
        GetRequest, HistoryRequest, ListRequest, RenderRequest, WatchRequest, logs_response::Item,
    },
    status::{LogEntry, Status},
};

use super::follow::Follower;
use crate::{
    client::{Client, answer, explain},
    output::{Narrator, Output, log_line, note, warn},
    show,
};

pub(crate) async fn status(
    client: &mut Client,
    submission_id: String,
    output: Output,
) -> anyhow::Result<()> {
    let record = answer(client.get(GetRequest { submission_id }).await)?.record.unwrap_or_default();
    output.document(&record, show::record)
}

pub(crate) async fn list(
    client: &mut Client,
    limit: u32,
    before: Option<String>,
    output: Output,
) -> anyhow::Result<()> {
    let (mut records, mut next) = (Vec::new(), Some(before.unwrap_or_default()));
    while let Some(before) = next.take_if(|_| records.len() < limit as usize) {
        let page_size = limit - records.len() as u32;
        let page = answer(client.list(ListRequest { page_size, before }).await)?;
        records.splice(..0, page.records);
        next = page.next_before;
    }
    if let Some(next) = next {
        note(&format!("There are older ones: add --before {next}, or raise --limit."));
    }
    output.document(&records, |records| show::list(records))
}

pub(crate) async fn history(
    client: &mut Client,
    submission_id: String,
    output: Output,
) -> anyhow::Result<()> {
    output
        .document(&answer(client.history(HistoryRequest { submission_id }).await)?.facts, |facts| {
            show::history(facts)
        })
}

pub(crate) async fn render(
    client: &mut Client,
    submission_id: String,
    output: Output,
) -> anyhow::Result<()> {
    let rendered = answer(client.render(RenderRequest { submission_id }).await)?;
    warn(&rendered.warnings);
    let manifest: serde_json::Value = serde_json::from_str(&rendered.json)?;
    let yaml = serde_saphyr::to_string(&manifest)?;
    output.document(&manifest, |_| yaml.trim_end().to_owned())
}

pub(crate) async fn logs(
    client: &Client,
    id: String,
    follow: bool,
    output: Output,
) -> anyhow::Result<()> {
    let text = |line: &LogEntry| log_line(line.level().into(), &line.entry);
    let mut follower = Follower::new(client, &id);
    if follow {
        let mut narrator = Narrator::default();
        let show = |item| match item {
            Item::Line(line) => {
                narrator = Narrator::default();
                output.item(&line, text)
            }
            progress @ Item::Progress(_) => {
                narrator.show(Report::from(progress));
                Ok(())
            }
        };
        return follower.until(|record| record.status() == Status::Torndown, show).await.map(drop);
    }
    let mut lines = Vec::new();
    let keep = |item| {
        if let Item::Line(line) = item {
            lines.push(line);
        }
        Ok(())
    };
    follower.catch_up(keep).await?;
    output.document(&lines, |lines| lines.iter().map(text).collect::<Vec<_>>().join("\n"))
}

pub(crate) async fn watch(
    client: &mut Client,
    submission_id: Option<String>,
    output: Output,
) -> anyhow::Result<()> {
    let mut updates = answer(client.watch(WatchRequest { submission_id }).await)?;
    while let Some(message) = updates.message().await.map_err(explain)? {
        output.item(&message.update.unwrap_or_default(), show::update)?;
    }
    Ok(())
}
