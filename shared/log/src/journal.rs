//! Each submission's readable log. It is capped, and never holds up the work that it describes.

use std::time::Duration;

use async_nats::Client;
use futures_util::{Stream as AsyncStream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::{event::Sequence, id::ServiceName, progress::Report};
use tiltyard_wire::{
    admin::{LogsResponse, logs_response::Item},
    status::{LogEntry, Progress},
};
use tokio::sync::{mpsc, oneshot};

use crate::{Unavailable, stream::Stream};

const BACKLOG_MAX: usize = 4096;
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Journal {
    client: Client,
    lines: Stream,
    backlog: mpsc::Sender<Errand>,
}

enum Errand {
    Send(ServiceName, Item),
    Flush(oneshot::Sender<()>),
}

impl Journal {
    pub(crate) fn start(client: Client, lines: Stream) -> Self {
        let (backlog, errands) = mpsc::channel(BACKLOG_MAX);
        tokio::spawn(run_errands(client.clone(), lines.clone(), errands));
        Self { client, lines, backlog }
    }

    /// Returns at once, from any thread. Lines keep their order.
    pub fn write(&self, service: &ServiceName, report: Report) {
        if let Report::Line { text, .. } = &report {
            tracing::info!(%service, "{text}");
        }
        let errand = Errand::Send(service.clone(), Item::new(report, Timestamp::now()));
        if self.backlog.try_send(errand).is_err() {
            tracing::warn!(%service, "a log line was dropped, because too many are waiting");
        }
    }

    /// Waits briefly for what was written to be stored, so that another service's lines follow it.
    pub(crate) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.backlog.try_send(Errand::Flush(done)).is_ok() {
            tokio::time::timeout(FLUSH_LIMIT, flushed).await.ok();
        }
    }

    pub async fn has_lines_of(&self, service: &ServiceName) -> Result<bool, Unavailable> {
        Ok(self.lines.last(&line_subject(service)).await?.is_some())
    }

    /// The lines after a sequence, and with `follow` all later lines and progress too.
    pub async fn read(
        &self,
        service: &ServiceName,
        after: Sequence,
        follow: bool,
    ) -> Result<impl AsyncStream<Item = Result<LogsResponse, Unavailable>> + use<>, Unavailable>
    {
        let lines = self.lines.read(line_subject(service), after, follow).map_ok(|message| {
            let item = LogEntry::decode(message.payload).ok().map(Item::Line);
            LogsResponse { sequence: message.sequence, item }
        });
        if !follow {
            return Ok(lines.left_stream());
        }
        let progress =
            self.client.subscribe(progress_subject(service)).await.map_err(Unavailable::new)?;
        let progress = progress.map(|message| {
            Ok(LogsResponse {
                sequence: 0,
                item: Progress::decode(message.payload).ok().map(Item::Progress),
            })
        });
        Ok(stream::select(lines, progress).right_stream())
    }
}

async fn run_errands(client: Client, lines: Stream, mut errands: mpsc::Receiver<Errand>) {
    while let Some(errand) = errands.recv().await {
        match errand {
            Errand::Send(service, Item::Line(line)) => {
                if let Err(error) = lines.append(line_subject(&service), line.encode_to_vec()).await
                {
                    tracing::warn!(%service, %error, "a log line may be lost");
                }
            }
            Errand::Send(service, Item::Progress(progress)) => {
                client
                    .publish(progress_subject(&service), progress.encode_to_vec().into())
                    .await
                    .ok();
            }
            Errand::Flush(done) => drop(done),
        }
    }
}

fn line_subject(service: &ServiceName) -> String {
    format!("logs.{service}")
}

fn progress_subject(service: &ServiceName) -> String {
    format!("progress.{service}")
}
