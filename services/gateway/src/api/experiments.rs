//! Experiments.

use axum::{
    Json,
    extract::Request,
    http::header,
    response::{Html, IntoResponse},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Map, Value};
use tiltyard_domain::{
    arena::{
        conversations::{Conversation, with_other_truths},
        judge::PERSONA,
    },
    experiment::chats::{distinct, left_out},
    id::SubmissionId,
};
use tiltyard_formats::{
    chats::{self, Card, read_row},
    spec::{Written, read_endpoint},
};
use tiltyard_host::{net::json::merged, process::blocking};
use tiltyard_wire::{
    admin::Change,
    arena::{Judge, JudgedChat, PersonaJudge, judge::Kind},
    experiments::*,
    gateway::IdentifyRequest,
};

use super::Reply;
use crate::{
    caller::Caller,
    error::ApiError,
    extract::{Bytes, Id},
};

/// In base64, that is a file of 32 MiB, and a card.
const BODY_MAX_BYTES: usize = 44 << 20;
/// The report has its styles in it, and nothing that may run.
const REPORT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; sandbox";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Comparison {
    contenders: Vec<Value>,
    baseline: Option<Value>,
    set: Map<String, Value>,
    vary: Map<String, Value>,
    chats: Value,
    card: Option<Value>,
    judge: Option<Value>,
    max_replies: u32,
}

pub(super) async fn start(caller: Caller, request: Request) -> Reply {
    // The readers take real work, which is not for those whose key is wrong.
    caller.gateway().identify(IdentifyRequest {}).await?;
    let body = Bytes::read(request, BODY_MAX_BYTES).await?;
    let read = move || body.parse::<Comparison>()?.into_request().map_err(ApiError::invalid);
    let (request, mut warnings) = blocking(read).await?;
    let StartExperimentResponse { experiment, warnings: more } =
        caller.experiments().start_experiment(request).await?.into_inner();
    warnings.extend(more);
    Ok(Json(merged(experiment, serde_json::json!({"warnings": warnings}))))
}

pub(super) async fn list(caller: Caller) -> Reply<ListExperimentsResponse> {
    Ok(Json(caller.experiments().list_experiments(ListExperimentsRequest {}).await?.into_inner()))
}

pub(super) async fn get(caller: Caller, Id(experiment_id): Id) -> Reply<Option<Experiment>> {
    let found = caller.experiments().get_experiment(GetExperimentRequest { experiment_id }).await?;
    Ok(Json(found.into_inner().experiment))
}

pub(super) async fn report(
    caller: Caller,
    Id(experiment_id): Id,
) -> Result<impl IntoResponse, ApiError> {
    let page = caller.experiments().get_report(GetReportRequest { experiment_id }).await?;
    Ok(([(header::CONTENT_SECURITY_POLICY, REPORT_POLICY)], Html(page.into_inner().html)))
}

pub(super) async fn details(caller: Caller, Id(experiment_id): Id) -> Reply<Option<ReportDetails>> {
    let report = caller.experiments().get_report(GetReportRequest { experiment_id }).await?;
    Ok(Json(report.into_inner().details))
}

pub(super) async fn teardown(
    caller: Caller,
    Id(experiment_id): Id,
) -> Reply<TeardownExperimentResponse> {
    let request = TeardownExperimentRequest { experiment_id };
    Ok(Json(caller.experiments().teardown_experiment(request).await?.into_inner()))
}

impl Comparison {
    /// Also returns warnings.
    fn into_request(self) -> Result<(StartExperimentRequest, Vec<String>), String> {
        let given = read_chats(self.chats)?;
        // Before the card, whose greetings and lore would hide the repeats.
        let (rows, mut chats) = (given.len(), distinct(given));
        let repeats = left_out(rows, chats.len());
        if let Some(card) = self.card {
            let card = Card::from_field(card).map_err(|error| format!("card: {error}"))?;
            chats = if chats.is_empty() { card.openings() } else { card.cast_all(chats) };
        }
        let (chats, sampled) = JudgedChat::sample(chats);
        let variation = |(key, values)| match values {
            Value::Array(values) => {
                Ok(Variation { key, values: values.into_iter().map(as_typed).collect() })
            }
            _ => Err("vary: give each setting a list of values".to_owned()),
        };
        let mut request = StartExperimentRequest {
            contenders: self.contenders.into_iter().map(entry).collect::<Result<_, _>>()?,
            baseline: self.baseline.map(entry).transpose()?,
            set: self
                .set
                .into_iter()
                .map(|(key, value)| Change { key, value: as_typed(value) })
                .collect(),
            vary: self.vary.into_iter().map(variation).collect::<Result<_, _>>()?,
            chats,
            max_replies: self.max_replies,
            ..StartExperimentRequest::default()
        };
        let kind = match self.judge {
            None => None,
            Some(Value::String(id)) if id.parse::<SubmissionId>().is_ok() => {
                request.judge_submission_id = id;
                None
            }
            Some(Value::String(name)) if name == PERSONA => Some(Kind::Persona(PersonaJudge {})),
            Some(Value::String(name)) => Some(Kind::RewardModel(name)),
            Some(file) => {
                let endpoint = read_endpoint(file.to_string().as_bytes(), None);
                Some(Kind::Endpoint(endpoint.map_err(|error| format!("judge: {error}"))?.into()))
            }
        };
        request.judge = kind.map(|kind| Judge { kind: Some(kind) });
        Ok((request, repeats.into_iter().chain(sampled).collect()))
    }
}

/// A list of rows, or a file in base64.
fn read_chats(field: Value) -> Result<Vec<Conversation>, String> {
    const REMEDY: &str = "chats: give a list of chats, or their file in base64";
    match field {
        Value::Null => Ok(Vec::new()),
        Value::Array(rows) => {
            let rows = (1..).zip(rows).map(|(number, row)| {
                read_row(row).map_err(|problem| format!("chat {number} {problem}"))
            });
            rows.collect::<Result<_, _>>().map(with_other_truths)
        }
        Value::String(file) => {
            let bytes = BASE64_STANDARD.decode(file).map_err(|_| REMEDY)?;
            chats::read(&bytes).map_err(|error| format!("chats: {error}"))
        }
        _ => Err(REMEDY.to_owned()),
    }
}

/// A string is a submission's id, and an object is a spec.
fn entry(contender: Value) -> Result<Entry, String> {
    if let Value::String(submission_id) = contender {
        return Ok(Entry { submission_id, ..Entry::default() });
    }
    let written = Written::from_json(contender);
    if !written.problems.is_empty() {
        written.resolve().map_err(|problems| problems.to_string())?;
    }
    Ok(Entry {
        spec: Some(written.draft.into()),
        hf_auth_token: written.token.map(|token| token.expose().to_owned()).unwrap_or_default(),
        endpoint_api_key: written.api_key.map(|key| key.expose().to_owned()).unwrap_or_default(),
        ..Entry::default()
    })
}

/// As it would be written after `--set`.
fn as_typed(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
