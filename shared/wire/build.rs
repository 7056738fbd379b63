//! Generates the Rust side of `proto/`, with no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const PROTO_ROOT: &str = "../../proto";

/// Fields whose JSON form is not their Rust form, each with its function in `src/json.rs`.
const JSON_FORMS: &[(&str, &str)] = &[
    (".tiltyard.admin.v1.Key.created", "time"),
    (".tiltyard.admin.v1.Key.revoked", "time"),
    (".tiltyard.arena.v1.Battle.played_at", "time"),
    (".tiltyard.arena.v1.Battle.board", "board"),
    (".tiltyard.arena.v1.CountedVote.played_at", "time"),
    (".tiltyard.arena.v1.FeedVote.played_at", "time"),
    (".tiltyard.arena.v1.LeaderboardResponse.board", "board"),
    (".tiltyard.arena.v1.RatingPoint.time", "time"),
    (".tiltyard.arena.v1.Voiding.time", "time"),
    (".tiltyard.events.v1.Fact.time", "time"),
    (".tiltyard.events.v1.Claimed.stage", "stage"),
    (".tiltyard.events.v1.Failed.fault", "fault"),
    (".tiltyard.events.v1.Failed.retry_after", "seconds"),
    (".tiltyard.experiments.v1.Contender.standing", "standing"),
    (".tiltyard.experiments.v1.Experiment.created_at", "time"),
    (".tiltyard.experiments.v1.Experiment.outcome", "outcome"),
    (".tiltyard.experiments.v1.Experiment.status", "phase"),
    (".tiltyard.gateway.v1.Model.submitted_at", "time"),
    (".tiltyard.gateway.v1.Feedback.started_at", "time"),
    (".tiltyard.gateway.v1.Feedback.posted_at", "time"),
    (".tiltyard.gateway.v1.FeedbackMessage.sent_at", "time"),
    (".tiltyard.internal.v1.Erasure.time", "time"),
    (".tiltyard.internal.v1.ExperimentFact.time", "time"),
    (".tiltyard.internal.v1.VersionAnswer.changed_at", "time"),
    (".tiltyard.status.v1.Record.expires_at", "time"),
    (".tiltyard.status.v1.StatusUpdate.status", "status"),
    (".tiltyard.status.v1.StatusUpdate.time", "time"),
    (".tiltyard.status.v1.Record.status", "status"),
    (".tiltyard.status.v1.Record.stage", "stage"),
    (".tiltyard.status.v1.Record.best_of", "unless_zero"),
    (".tiltyard.status.v1.Record.max_input_tokens", "unless_zero"),
    (".tiltyard.status.v1.Record.max_output_tokens", "unless_zero"),
    (".tiltyard.status.v1.Record.timestamp", "time"),
    (".tiltyard.status.v1.Failure.fault", "fault"),
    (".tiltyard.status.v1.LogEntry.timestamp", "time"),
    (".tiltyard.status.v1.LogEntry.level", "level"),
    (".tiltyard.status.v1.BattleReply.played_at", "time"),
    (".tiltyard.events.v1.GenerationParams.stopping_words", "words"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO_ROOT}");
    let descriptors = protox::compile(
        [
            "tiltyard/internal/v1/internal.proto",
            "tiltyard/internal/v1/experiments.proto",
            "tiltyard/arena/v1/arena.proto",
            "tiltyard/gateway/v1/gateway.proto",
        ],
        [PROTO_ROOT],
    )?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let null_when_zero = JSON_FORMS.iter().filter(|(_, function)| *function == "unless_zero");
    let fields = Vec::from_iter(null_when_zero.map(|(field, _)| &field[1..]));
    fs::write(out.join("null_when_zero.rs"), format!("&{fields:?}"))?;

    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .message_attribute(".tiltyard", "#[derive(serde::Serialize)]")
        .enum_attribute(".tiltyard", "#[derive(serde::Serialize)]")
        .enum_attribute("Fact.event", r#"#[serde(tag = "type", rename_all = "snake_case")]"#)
        .field_attribute("Fact.event", "#[serde(flatten)]")
        .field_attribute("LoggedFact.fact", "#[serde(flatten)]")
        .field_attribute("Waiting.reason", "#[serde(flatten)]")
        .field_attribute("CreateKeyResponse.details", "#[serde(flatten)]");
    for (field, function) in JSON_FORMS {
        let attribute = format!(r#"#[serde(serialize_with = "crate::json::{function}")]"#);
        builder = builder.field_attribute(field, attribute);
    }
    Ok(builder.compile_fds(descriptors)?)
}
