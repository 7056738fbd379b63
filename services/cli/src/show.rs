//! Results as text for people.

use serde::Serialize;
use serde_json::{Map, Value};
use tiltyard_wire::{
    admin::{ChatResponse, LoggedFact},
    status::{Record, StatusUpdate},
};

/// One field a line, leaving out what has not been measured.
pub(crate) fn record(record: &Record) -> String {
    let mut fields = fields(record);
    if let Some(failure) = &record.failure {
        fields["failure"] =
            format!("{} ({}): {}", failure.stage, failure.code, failure.message).into();
    }
    let lines = fields
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| format!("{name}: {}", plain(value)));
    lines.collect::<Vec<_>>().join("\n")
}

pub(crate) fn list(records: &[Record]) -> String {
    const COLUMNS: [&str; 6] =
        ["submission_id", "status", "stage", "model_size", "developer_uid", "model_repo"];
    if records.is_empty() {
        return "There are no submissions. Make one with `tiltyard submit`.".to_owned();
    }
    let rows =
        records.iter().map(fields).map(|fields| COLUMNS.map(|column| plain(&fields[column])));
    table([COLUMNS.map(str::to_uppercase)].into_iter().chain(rows).collect())
}

pub(crate) fn history(facts: &[LoggedFact]) -> String {
    /// Too long for a line, or of interest only to programs.
    const LEFT_OUT: [&str; 5] = ["id", "schema_version", "claim", "spec", "request_id"];
    let row = |fact| {
        let mut fields = fields(fact);
        let [sequence, time, actor, kind] = ["sequence", "time", "actor", "type"]
            .map(|name| plain(&fields.shift_remove(name).unwrap_or_default()));
        fields.retain(|name, value| {
            !LEFT_OUT.contains(&name.as_str()) && !value.is_null() && value != ""
        });
        let details: Vec<_> =
            fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
        [sequence, to_seconds(&time), actor, kind, details.join(" ")]
    };
    table(facts.iter().map(row).collect())
}

pub(crate) fn update(update: &StatusUpdate) -> String {
    let fields = fields(update);
    let stage =
        fields["record"]["stage"].as_str().map(|stage| format!(" ({stage})")).unwrap_or_default();
    format!(
        "{}  {}  {}{stage}",
        to_seconds(&plain(&fields["time"])),
        update.submission_id,
        plain(&fields["status"])
    )
}

pub(crate) fn candidates(reply: &ChatResponse) -> String {
    let lines = reply
        .candidates
        .iter()
        .map(|candidate| format!("{:>9.3}  {:?}", candidate.score, candidate.text));
    lines.collect::<Vec<_>>().join("\n")
}

/// The text is made from the JSON, so the two cannot disagree.
fn fields(message: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(message) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn to_seconds(time: &str) -> String {
    format!("{}Z", time.split(['.', '+']).next().unwrap_or(time))
}

fn table<const N: usize>(rows: Vec<[String; N]>) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
