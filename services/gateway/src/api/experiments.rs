//! Experiments.

use axum::{
    Json,
    http::header,
    response::{Html, IntoResponse},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use tiltyard_domain::{
    arena::{conversations::with_other_truths, judge::PERSONA},
    experiment::chats::distinct,
    id::SubmissionId,
};
use tiltyard_formats::{
    chats::{Card, read_row},
    spec::{Written, read_endpoint},
};
use tiltyard_host::net::json::merged;
use tiltyard_wire::{
    admin::Change,
    arena::{Judge, PersonaJudge, judge::Kind},
    experiments::*,
    gateway::IdentifyRequest,
};

use super::Reply;
use crate::{
    caller::Caller,
    error::ApiError,
    extract::{Bytes, Id},
};

/// The report has its styles in it, and nothing that may run.
const REPORT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; sandbox";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Comparison {
    contenders: Vec<Value>,
    baseline: Option<Value>,
    set: Map<String, Value>,
    vary: Map<String, Value>,
    chats: Vec<Value>,
    card: Option<Value>,
    judge: Option<Value>,
    max_replies: u32,
}

pub(super) async fn start(caller: Caller, body: Bytes) -> Reply {
    // The readers take real work, which is not for those whose key is wrong.
    caller.gateway().identify(IdentifyRequest {}).await?;
    let request = body.parse::<Comparison>()?.into_request().map_err(ApiError::invalid)?;
    let StartExperimentResponse { experiment, warnings } =
        caller.experiments().start_experiment(request).await?.into_inner();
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

pub(super) async fn teardown(
    caller: Caller,
    Id(experiment_id): Id,
) -> Reply<TeardownExperimentResponse> {
    let request = TeardownExperimentRequest { experiment_id };
    Ok(Json(caller.experiments().teardown_experiment(request).await?.into_inner()))
}

impl Comparison {
    fn into_request(self) -> Result<StartExperimentRequest, String> {
        let rows = (1..).zip(self.chats).map(|(number, row)| {
            read_row(row).map_err(|problem| format!("chat {number} {problem}"))
        });
        let mut chats = with_other_truths(rows.collect::<Result<_, _>>()?);
        if let Some(card) = self.card {
            let card = Card::from_field(card).map_err(|error| format!("card: {error}"))?;
            // Other greetings and other lore would hide the repeats.
            chats = if chats.is_empty() { card.openings() } else { card.cast_all(distinct(chats)) };
        }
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
            chats: chats.into_iter().map(Into::into).collect(),
            max_replies: self.max_replies,
            ..StartExperimentRequest::default()
        };
        let kind = match self.judge {
            None => return Ok(request),
            Some(Value::String(id)) if id.parse::<SubmissionId>().is_ok() => {
                request.judge_submission_id = id;
                return Ok(request);
            }
            Some(Value::String(name)) if name == PERSONA => Kind::Persona(PersonaJudge {}),
            Some(Value::String(name)) => Kind::RewardModel(name),
            Some(file) => {
                let endpoint = read_endpoint(file.to_string().as_bytes(), None);
                Kind::Endpoint(endpoint.map_err(|error| format!("judge: {error}"))?.into())
            }
        };
        Ok(StartExperimentRequest { judge: Some(Judge { kind: Some(kind) }), ..request })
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
