//! Records, logs and histories.

use axum::Json;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_domain::text::printable;
use tiltyard_host::net::json::merged;
use tiltyard_wire::{
    admin::{
        GetRequest, HistoryRequest, HistoryResponse, ListRequest, ListResponse, LogsRequest,
        ScoresRequest, ScoresResponse, logs_response::Item,
    },
    json::word,
    status::LogEntry,
};

use super::Reply;
use crate::{
    caller::Caller,
    extract::{Id, Query},
};

#[derive(Deserialize)]
pub(super) struct Parts {
    logs: Option<bool>,
}

/// The record is read first, so the log is never behind the status at which a client stops polling.
pub(super) async fn record_with_log(
    caller: Caller,
    Id(submission_id): Id,
    Query(parts): Query<Parts>,
) -> Reply {
    let request = GetRequest { submission_id: submission_id.clone() };
    let record = caller.admin().get(request).await?.into_inner().record;
    if parts.logs == Some(false) {
        return Ok(Json(json!(record)));
    }

    let request = LogsRequest { submission_id, after: 0, follow: false };
    let (mut items, mut logs) = (caller.admin().logs(request).await?.into_inner(), Vec::new());
    while let Some(next) = items.try_next().await? {
        if let Some(Item::Line(line)) = next.item {
            // Chaiverse's client prints it as it comes.
            logs.push(LogEntry { entry: printable(&line.entry), ..line });
        }
    }
    Ok(Json(merged(record, json!({"logs": logs}))))
}

/// All of the caller's submissions, oldest first, since Chaiverse's client knows no pages.
pub(super) async fn statuses(caller: Caller) -> Reply<Map<String, Value>> {
    let (mut newest_first, mut next) = (Vec::new(), Some(String::new()));
    while let Some(before) = next {
        let page =
            caller.admin().list(ListRequest { page_size: u32::MAX, before }).await?.into_inner();
        newest_first.extend(page.records.into_iter().rev().map(|record| {
            let status = word(record.status().as_str_name());
            (record.submission_id, status.into())
        }));
        next = page.next_before;
    }
    Ok(Json(newest_first.into_iter().rev().collect()))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Page {
    limit: u32,
    before: String,
}

pub(super) async fn page(caller: Caller, Query(page): Query<Page>) -> Reply<ListResponse> {
    let request = ListRequest { page_size: page.limit, before: page.before };
    Ok(Json(caller.admin().list(request).await?.into_inner()))
}

pub(super) async fn history(caller: Caller, Id(submission_id): Id) -> Reply<HistoryResponse> {
    Ok(Json(caller.admin().history(HistoryRequest { submission_id }).await?.into_inner()))
}

pub(super) async fn scores(caller: Caller, Id(submission_id): Id) -> Reply<ScoresResponse> {
    Ok(Json(caller.admin().scores(ScoresRequest { submission_id }).await?.into_inner()))
}
