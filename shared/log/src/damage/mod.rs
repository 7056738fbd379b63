//! Finds what the streams have lost, and reads all that they have not.

mod blocks;
mod files;
mod reading;

use std::{fmt, ops::RangeInclusive, pin::pin};

use futures_util::TryStreamExt;
use tiltyard_domain::{
    event::Sequence,
    failure::{Failure, Fault},
};
use tiltyard_wire::internal::BackupEntry;

use crate::KeptStreams;

pub use self::files::StoreFiles;
pub(crate) use self::reading::Reading;
use tiltyard_host::{DataDir, process::blocking};

use crate::Bus;

const REMEDY: &str = "Stop the platform, and run `tiltyard backup FILE --salvage`, which copies all \
    that can be read. Then move nats/ out of the data directory, and run `tiltyard restore FILE`";
const PASSING_REMEDY: &str =
    "Nothing in it is kept for ever, so nats-server drops the rest at its next start";
const RANGES_SHOWN: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Damage {
    pub stream: String,
    /// It is empty if the damage is to bytes that no message is missed in.
    pub lost: Vec<RangeInclusive<Sequence>>,
    /// Those that are known to have lost a message.
    pub subjects: Vec<String>,
    /// Whether the stream is kept for ever.
    pub is_grave: bool,
}

impl Damage {
    pub(crate) fn at(stream: &str, sequence: Sequence) -> Self {
        let (stream, lost) = (stream.to_owned(), vec![sequence..=sequence]);
        Self { stream, lost, subjects: Vec::new(), is_grave: true }
    }

    pub fn with_remedy(&self) -> String {
        Failure::from(self).to_string()
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the stream {} is damaged", self.stream)?;
        let ranges =
            self.lost.iter().take(RANGES_SHOWN).map(|range| match range.start() == range.end() {
                true => range.start().to_string(),
                false => format!("{} to {}", range.start(), range.end()),
            });
        let more = if self.lost.len() > RANGES_SHOWN { " and more" } else { "" };
        if !self.lost.is_empty() {
            write!(f, ": it cannot read message {}{more}", Vec::from_iter(ranges).join(", "))?;
        }
        if !self.subjects.is_empty() {
            write!(
                f,
                " (of {})",
                self.subjects[..self.subjects.len().min(RANGES_SHOWN)].join(", ")
            )?;
        }
        Ok(())
    }
}

impl From<&Damage> for Failure {
    fn from(damage: &Damage) -> Self {
        let remedy = if damage.is_grave { REMEDY } else { PASSING_REMEDY };
        Self::new(Fault::Operator, "stream_damaged", damage, remedy)
    }
}

/// Fails if a stream that is kept for ever is damaged.
pub fn ensure_whole(damage: &[Damage]) -> anyhow::Result<()> {
    let grave = Vec::from_iter(damage.iter().filter(|it| it.is_grave).map(ToString::to_string));
    anyhow::ensure!(grave.is_empty(), "{}. {REMEDY}", grave.join("; "));
    Ok(())
}

/// Reads every message. A server that meets some kinds of damage cuts its file off there, so where
/// its files are at hand, it is asked only if they look whole. It may still know of a lost end.
pub async fn find(bus: &Bus, data_dir: &DataDir) -> anyhow::Result<Vec<Damage>> {
    let files = StoreFiles::of(data_dir);
    match blocking(move || files.examine()).await? {
        Some(damage) if !damage.is_empty() => Ok(damage),
        _ => read_server(bus, Reading::new(|_| Ok(()))).await,
    }
}

pub(crate) async fn read_server(
    bus: &Bus,
    mut reading: Reading<impl FnMut(&BackupEntry) -> std::io::Result<()>>,
) -> anyhow::Result<Vec<Damage>> {
    for (kept, stream) in KeptStreams::open(bus).await?.0 {
        let (mut part, last) = (reading.begin(kept), stream.last_sequence().await?);
        let mut messages = pin!(stream.remaining(0, last));
        while let Some(message) = messages.try_next().await? {
            let first = |(name, values): (&_, &Vec<_>)| {
                Some((ToString::to_string(name), ToString::to_string(values.first()?)))
            };
            let entry = BackupEntry {
                subject: message.subject.to_string(),
                headers: message.headers.iter().filter_map(first).collect(),
                payload: message.payload.into(),
            };
            part.take(message.sequence, entry)?;
        }
        part.end(last, false)?;
    }
    Ok(reading.damage())
}
