//! A submission's log, progress and record, as server-sent events.

use std::convert::Infallible;

use axum::{
    http::HeaderMap,
    response::{
        IntoResponse, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{TryStreamExt, stream};
use serde::Serialize;
use serde_json::json;
use tiltyard_wire::admin::{LogsRequest, LogsResponse, WatchRequest, logs_response::Item};

use crate::{error::ApiError, extract::Id, stream_limit::StreamCaller};

/// Each line has an id, so a reader that was cut off goes on with `Last-Event-ID`.
pub(super) async fn follow(
    follower: StreamCaller,
    Id(id): Id,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    let after = headers.get("last-event-id").map_or(Some(0), |id| id.to_str().ok()?.parse().ok());
    let after = after
        .ok_or_else(|| ApiError::invalid("Last-Event-ID is not the id of a line; leave it out"))?;

    let lines = LogsRequest { submission_id: id.clone(), after, follow: true };
    let lines = follower.clients.admin().logs(lines).await?.into_inner();
    let lines = lines.map_ok(|LogsResponse { sequence, item }| match item {
        Some(Item::Line(line)) => Some(event("line", line).id(sequence.to_string())),
        Some(Item::Progress(progress)) => Some(event("progress", progress)),
        None => None,
    });
    let records = follower
        .clients
        .admin()
        .watch(WatchRequest { submission_id: Some(id) })
        .await?
        .into_inner();
    let records = records.map_ok(|change| Some(event("record", change.update?.record?)));

    let events = async_stream::stream! {
        let _follower = follower;
        for await next in stream::select(records, lines) {
            match next {
                Ok(Some(event)) => yield Ok::<_, Infallible>(event),
                Ok(None) => {}
                Err(status) => break yield Ok(event("error", ApiError::from(status).for_chaiverse())),
            }
        }
    };
    Ok(Sse::new(events).keep_alive(KeepAlive::new()))
}

pub(super) fn event(name: &str, data: impl Serialize) -> Event {
    Event::default().event(name).data(json!(data).to_string())
}
