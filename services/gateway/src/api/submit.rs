//! New submissions, and dry runs.

use axum::{Json, http::HeaderMap};
use serde::Deserialize;
use serde_json::{Map, json};
use tiltyard_domain::{
    prompt::Formatter,
    spec::{GivenParams, Sampling},
};
use tiltyard_formats::spec::Written;
use tiltyard_host::net::json::merged;
use tiltyard_wire::{
    admin::{SubmitRequest, SubmitResponse},
    events,
    gateway::IdentifyRequest,
};

use super::Reply;
use crate::{
    caller::Caller,
    error::ApiError,
    extract::{Bytes, Query},
};

/// A slip in `dry_run` must not make a real submission, so unknown names are refused.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    dry_run: bool,
    developer_uid: String,
}

/// The body is read as a spec file is, so it may be JSON, YAML, TOML or a record.
pub(super) async fn submit(
    caller: Caller,
    Query(options): Query<Options>,
    headers: HeaderMap,
    Bytes(body): Bytes,
) -> Reply {
    // The readers of specs take real work, which is not for those whose key is wrong.
    caller.gateway().identify(IdentifyRequest {}).await?;
    let written = Written::read(&body, None)
        .map_err(|error| ApiError::invalid(format!("the body is not a spec: {error}")))?;
    if !written.problems.is_empty() {
        written.resolve().map_err(ApiError::invalid)?;
    }
    let Written { draft, token, api_key, mut warnings, .. } = written;
    let request_id =
        headers.get("idempotency-key").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let request = SubmitRequest {
        spec: Some(draft.into()),
        request_id: request_id.unwrap_or_default().into_owned(),
        developer_uid: options.developer_uid,
        dry_run: options.dry_run,
        hf_auth_token: token.map(|token| token.expose().to_owned()).unwrap_or_default(),
        endpoint_api_key: api_key.map(|key| key.expose().to_owned()).unwrap_or_default(),
    };
    let SubmitResponse { record, warnings: more, inspection } =
        caller.admin().submit(request).await?.into_inner();
    warnings.extend(more);
    Ok(Json(merged(record, json!({"warnings": warnings, "dry_run": inspection}))))
}

pub(super) async fn refuse_other_kinds(caller: Caller) -> Reply {
    caller.gateway().identify(IdentifyRequest {}).await?;
    Err(ApiError::invalid(
        "Tiltyard runs no functions, and in its blends a random member answers; \
         post a spec to /models/submit, or the ids of some submissions to /models/submit_blend",
    ))
}

/// What a spec gets when it names a preset, or leaves a parameter out. Null depends on the model.
pub(super) async fn presets(caller: Caller) -> Reply {
    caller.gateway().identify(IdentifyRequest {}).await?;
    let formatters = Formatter::presets().map(|(name, formatter)| {
        (name.to_owned(), json!(events::Formatter::from(formatter.templates().clone())))
    });
    let labels = Sampling::PARAMETERS.iter().map(|it| (it.name.to_owned(), it.label.into()));
    Ok(Json(json!({
        "formatters": Map::from_iter(formatters),
        "generation_params": merged(GivenParams::default(), Sampling::default()),
        "sampling_labels": Map::from_iter(labels),
    })))
}
