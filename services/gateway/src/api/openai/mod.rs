//! OpenAI's routes. The predictor reads the request and words the answer; this finds the model.

mod arena;

use std::convert::Infallible;

use axum::{
    Json,
    http::StatusCode,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_domain::{chat::CONTEXT_LENGTH_EXCEEDED, text::excerpt};
use tiltyard_wire::gateway::{CompleteRequest, CompleteResponse, ListModelsRequest, Model};
use tonic::{Code, Status, Streaming};

use super::Reply;
use crate::{
    caller::Caller,
    error::ApiError,
    extract::{Bytes, Id},
};

const DONE: &str = "[DONE]";

pub(super) async fn models(caller: Caller) -> Reply {
    let models = caller.gateway().list_models(ListModelsRequest {}).await?.into_inner().models;
    Ok(Json(json!({"object": "list", "data": Vec::from_iter(models.iter().map(describe))})))
}

pub(super) async fn model(caller: Caller, Id(name): Id) -> Reply {
    let models = caller.gateway().list_models(ListModelsRequest {}).await?.into_inner().models;
    let found = models.iter().find(|model| model.name == name).map(describe);
    found.map(Json).ok_or_else(|| {
        no_model(format!(
            "there is no deployed model {:?} for this key; see /v1/models",
            excerpt(&name)
        ))
    })
}

fn describe(model: &Model) -> Value {
    json!({
        "id": model.name,
        "object": "model",
        "created": model.submitted_at.map(|time| time.seconds),
        "owned_by": model.developer_uid,
        "submission_id": model.submission_id,
    })
}

#[derive(Deserialize)]
struct Envelope {
    model: String,
    stream: Option<bool>,
}

pub(super) async fn complete_chat(caller: Caller, body: Bytes) -> Result<Response, ApiError> {
    complete(caller, body, false).await
}

pub(super) async fn complete_text(caller: Caller, body: Bytes) -> Result<Response, ApiError> {
    complete(caller, body, true).await
}

async fn complete(caller: Caller, body: Bytes, plain_text: bool) -> Result<Response, ApiError> {
    let Envelope { model, stream } = body.parse()?;
    if model == arena::MODEL && !plain_text {
        return arena::complete(&caller, &body, stream == Some(true)).await;
    }
    let answer =
        caller.gateway().complete(CompleteRequest { model, json: body.0, plain_text }).await;
    let mut parts = answer.map_err(refusal)?.into_inner();
    if stream != Some(true) {
        let whole = next(&mut parts).await?;
        return Ok(Json(
            whole.ok_or_else(|| ApiError::unavailable("the model gave no answer; try again"))?,
        )
        .into_response());
    }
    let events = async_stream::stream! {
        loop {
            match next(&mut parts).await {
                Ok(Some(chunk)) => yield event(&chunk.to_string()),
                Ok(None) => break yield event(DONE),
                Err(error) => break yield event(&error.for_openai().to_string()),
            }
        }
    };
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()).into_response())
}

fn event(data: &str) -> Event {
    Event::default().data(data)
}

/// A predictor knows itself by its service's name, and the caller knows the submission's id.
async fn next(parts: &mut Streaming<CompleteResponse>) -> Result<Option<Value>, ApiError> {
    let Some(part) = parts.message().await? else { return Ok(None) };
    let mut json: Value = serde_json::from_str(&part.json)
        .map_err(|_| ApiError::unavailable("the model's answer is not JSON; try again"))?;
    if let Some(model) = json.get_mut("model") {
        *model = part.submission_id.into();
    }
    Ok(Some(json))
}

fn refusal(status: Status) -> ApiError {
    match status.code() {
        Code::NotFound => no_model(status.message()),
        Code::OutOfRange => {
            ApiError::new(StatusCode::BAD_REQUEST, CONTEXT_LENGTH_EXCEEDED, status.message())
        }
        _ => status.into(),
    }
}

fn no_model(detail: impl ToString) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "model_not_found", detail)
}
