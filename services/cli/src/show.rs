//! Results as text for people.

use console::{Alignment, measure_text_width, pad_str};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::text::size;
use tiltyard_wire::{
    admin::{ChatResponse, Dropped, Finding, InspectedModel, Inspection, Key, LoggedFact},
    events::Score,
    json::word,
    status::{Record, StatusUpdate},
};

/// One field a line, leaving out what has not been measured.
pub(crate) fn record(record: &Record) -> String {
    let mut fields = fields(record);
    let scores = scores(&record.scores).map(|score| format!("\n  {score}")).reduce(|a, b| a + &b);
    fields["scores"] = scores.into();
    fields.shift_remove("in_competition");
    // An endpoint and a blend lack some of these, and the other kinds lack theirs.
    let of_a_kind = [
        "model_repo",
        "quantization",
        "platform",
        "formatter",
        "reward_formatter",
        "blend",
        "override",
    ];
    let is_unset = |value: &Value| match value {
        Value::Object(fields) => fields.values().all(Value::is_null),
        other => *other == "" || *other == json!([]),
    };
    fields.retain(|name, value| !(of_a_kind.contains(&name.as_str()) && is_unset(value)));
    if !record.in_competition {
        fields.shift_remove("ineligible_reason");
    }
    for (name, failure) in [("failure", &record.failure), ("waiting", &record.waiting)] {
        if let Some(failure) = failure {
            fields[name] =
                format!("{} ({}): {}", failure.stage, failure.code, failure.message).into();
        }
    }
    let lines = fields
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| format!("{name}: {}", plain(value)));
    lines.collect::<Vec<_>>().join("\n")
}

pub(crate) fn standing(record: &Record) -> String {
    format!("{} is {}", record.submission_id, word(record.status().as_str_name()))
}

pub(crate) fn scores(scores: &[Score]) -> impl Iterator<Item = String> {
    scores.iter().filter_map(|score| Some(score.clone().read()?.to_string()))
}

pub(crate) fn list(records: &[Record]) -> String {
    const COLUMNS: [&str; 6] =
        ["submission_id", "status", "stage", "model_size", "developer_uid", "model_repo"];
    if records.is_empty() {
        return "There are no submissions. Make one with `tiltyard submit`.".to_owned();
    }
    let rows = records.iter().map(|record| {
        let mut fields = fields(record);
        fields["stage"] = stage(record).into();
        // An endpoint and a blend have no repository.
        fields["model_repo"] = record.language_model.as_str().into();
        fields
    });
    columns(COLUMNS, rows)
}

pub(crate) fn keys(keys: &[Key]) -> String {
    if keys.is_empty() {
        return "There are no keys. Make one with `tiltyard keys create NAME`.".to_owned();
    }
    let rows = keys.iter().map(fields).map(|mut fields| {
        for name in ["created", "revoked"] {
            fields[name] = fields[name].as_str().map(to_seconds).into();
        }
        // A suspension is stored as a revocation that can be taken back.
        if fields["suspended"] == true {
            fields["revoked"] = Value::Null;
        }
        fields
    });
    columns(["id", "developer_uid", "admin", "created", "revoked", "suspended", "console"], rows)
}

pub(crate) fn findings(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "The log, the store and the services agree.".to_owned();
    }
    let lines = findings.iter().map(|Finding { code, subject, message, remedy, repaired }| {
        format!("{subject} ({code}): {message}. {}", if *repaired { "Removed" } else { remedy })
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub(crate) fn inspection(record: &Record, inspection: &Inspection) -> String {
    let room = match inspection.budget_left_bytes.map(size) {
        None => "there is no storage budget".to_owned(),
        Some(left) if inspection.fits_now => format!("that fits the {left} left of the budget"),
        Some(left) => format!("only {left} of the budget is left, so it would wait for room"),
    };
    let (id, bytes) = (&record.submission_id, size(inspection.artifact_bytes));
    let summary = match inspection.artifact_bytes {
        0 => format!("It would be {id}, and store nothing."),
        _ => format!("It would be {id}, and take about {bytes} in the store; {room}."),
    };
    let speed = inspection.stress_request_seconds.map(|seconds| {
        format!("At this machine's measured rate, a request of the stress check would take about {seconds:.1}s.")
    });
    let models = [("model", &inspection.model), ("reward model", &inspection.reward)];
    let models =
        models.into_iter().filter_map(|(role, model)| Some(inspected_model(role, model.as_ref()?)));
    let params = record
        .generation_params
        .as_ref()
        .map(|params| format!("Its generation_params would be {}", Value::from(fields(params))));
    [summary].into_iter().chain(speed).chain(params).chain(models).collect::<Vec<_>>().join("\n\n")
}

fn inspected_model(role: &str, model: &InspectedModel) -> String {
    let InspectedModel { architecture, parameters, prompt, prompt_tokens, window_tokens, .. } =
        model;
    let cached = if model.cached { ", quantized already" } else { "" };
    let base = model.base.as_ref().map(|it| format!(", as an adapter merged into {}", it.repo));
    let base = base.unwrap_or_default();
    let cuts = dropped(model.dropped).unwrap_or_else(|| "nothing".to_owned());
    format!(
        "The {role} loads: {architecture}, {parameters} parameters, about {}{base}{cached}.\n\
         For a sample chat it reads these {prompt_tokens} tokens, of at most {window_tokens}; truncation dropped {cuts}.\n\
         ----\n{prompt}\n----",
        size(model.artifact_bytes)
    )
}

/// What a reply lost, at either end.
pub(crate) fn cuts(reply: &ChatResponse) -> Vec<String> {
    let unread = dropped(reply.dropped).map(|parts| format!("the model did not read {parts}"));
    let unfinished =
        reply.hit_limit.then(|| "the reply was cut off at max_output_tokens".to_owned());
    unread.into_iter().chain(unfinished).collect()
}

pub(crate) fn dropped(dropped: Option<Dropped>) -> Option<String> {
    let dropped = dropped?;
    let cuts = [
        (dropped.memory_chars, "characters of the memory"),
        (dropped.prompt_chars, "characters of the example prompt"),
        (dropped.whole_turns, "of the oldest turns"),
        (dropped.cut_turn_chars, "characters of the oldest turn that stays"),
    ];
    let cuts = cuts.iter().filter(|cut| cut.0 > 0).map(|(count, what)| format!("{count} {what}"));
    Some(Vec::from_iter(cuts).join(", ")).filter(|text| !text.is_empty())
}

fn stage(record: &Record) -> Option<String> {
    let waiting = record.waiting.as_ref().map(|wait| format!(", waiting: {}", wait.code));
    record.stage.map(|_| word(record.stage().as_str_name()) + &waiting.unwrap_or_default())
}

fn columns<const N: usize>(
    names: [&str; N],
    rows: impl Iterator<Item = Map<String, Value>>,
) -> String {
    let rows = rows.map(|fields| names.map(|name| plain(&fields[name])));
    table([names.map(str::to_uppercase)].into_iter().chain(rows).collect())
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
    let stage = update
        .record
        .as_ref()
        .and_then(stage)
        .map(|stage| format!(" ({stage})"))
        .unwrap_or_default();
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

pub(crate) fn champion(id: Option<&str>, reason: &str) -> String {
    match id {
        Some(id) => format!("The champion is {id}, because {reason}."),
        None => format!("There is no champion, because {reason}."),
    }
}

pub(crate) fn unlinked(groups: u32) -> String {
    format!(
        "the models form {groups} groups that never met, and ratings compare only within a group"
    )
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

/// A column that is empty throughout takes no room.
pub(crate) fn table<const N: usize>(rows: Vec<[String; N]>) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .filter(|(_, width)| *width > 0)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
