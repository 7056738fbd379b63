//! Log lines and progress on the wire.

use jiff::Timestamp;
use tiltyard_domain::progress::{Level, Report};

use crate::{admin::logs_response::Item, status, to_proto_time};

impl Item {
    pub fn new(report: Report, time: Timestamp) -> Self {
        match report {
            Report::Line { level, text } => {
                let level = match level {
                    Level::Info => status::Level::Info,
                    Level::Warning => status::Level::Warning,
                    Level::Error => status::Level::Error,
                };
                let timestamp = Some(to_proto_time(time));
                Self::Line(status::LogEntry { timestamp, level: level.into(), entry: text })
            }
            Report::Progress { task, done_bytes, total_bytes } => {
                Self::Progress(status::Progress { task, done_bytes, total_bytes })
            }
        }
    }
}

impl From<Item> for Report {
    fn from(item: Item) -> Self {
        match item {
            Item::Line(line) => Self::Line { level: line.level().into(), text: line.entry },
            Item::Progress(status::Progress { task, done_bytes, total_bytes }) => {
                Self::Progress { task, done_bytes, total_bytes }
            }
        }
    }
}

impl From<status::Level> for Level {
    fn from(level: status::Level) -> Self {
        match level {
            status::Level::Unspecified | status::Level::Info => Self::Info,
            status::Level::Warning => Self::Warning,
            status::Level::Error => Self::Error,
        }
    }
}
