//! The routes, and the two protocols' ways of reporting an error.

mod incoming;
mod kserve;
mod openai;
mod rank;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tiltyard_host::net;

use crate::{error::PredictError, predictor::Predictor, request_memory::BODY_MAX_BYTES};

type Shared = State<Arc<Predictor>>;

/// With a key, only health and metrics are open to all.
pub(crate) fn routes(predictor: Arc<Predictor>, key: Option<String>) -> Router {
    let metrics = predictor.metrics.clone();
    let readiness = get(readiness).with_state(Arc::clone(&predictor));
    let mut model = Router::new()
        .route("/v1/models", get(models))
        .route("/v1/models/{name}", get(kserve::readiness).post(kserve::predict))
        .route("/v1/completions", post(openai::completions::complete))
        .route("/v1/chat/completions", post(openai::chat_completions::complete))
        .layer(DefaultBodyLimit::max(BODY_MAX_BYTES))
        .with_state(predictor);
    if let Some(key) = key {
        model =
            model.route_layer(middleware::from_fn_with_state(format!("Bearer {key}"), require_key));
    }
    metrics
        .observe(model)
        .route("/healthz", get(async || Json(json!({"status": "ok"}))))
        .route("/readyz", readiness)
        .route("/metrics", metrics.route())
        .fallback(async || PredictError::UnknownRoute)
}

async fn readiness(State(predictor): Shared) -> Result<Json<Value>, PredictError> {
    predictor.check().await.map(|()| Json(json!({"status": "ok"})))
}

async fn require_key(State(expected): State<String>, request: Request, next: Next) -> Response {
    match request.headers().get(header::AUTHORIZATION) {
        Some(given) if given.as_bytes().ct_eq(expected.as_bytes()).into() => {
            next.run(request).await
        }
        _ => PredictError::NoKey.into_response(),
    }
}

/// KServe and OpenAI share this path, so the answer has the fields of both.
async fn models(State(predictor): Shared) -> Json<Value> {
    let model =
        json!({"id": predictor.name, "object": "model", "created": 0, "owned_by": "tiltyard"});
    Json(json!({"models": [predictor.name], "object": "list", "data": [model]}))
}

/// Whatever the content type, since `curl -d` does not say JSON.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, PredictError> {
    net::json::parse(body)
        .map_err(|error| PredictError::Invalid(format!("the request is not valid: {error}")))
}

impl PredictError {
    fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) | Self::TooLong(_) | Self::OnlyRanks => StatusCode::BAD_REQUEST,
            Self::NoKey => StatusCode::UNAUTHORIZED,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnknownModel { .. } | Self::UnknownRoute => StatusCode::NOT_FOUND,
            Self::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Self::EngineStopped => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Generator(_) => StatusCode::BAD_GATEWAY,
        }
    }

    fn respond_with(&self, error: Value) -> Response {
        let retry = matches!(self, Self::Overloaded).then_some([(header::RETRY_AFTER, "1")]);
        (self.status(), retry, Json(json!({"error": error}))).into_response()
    }
}

/// In KServe's form. The OpenAI routes wrap it in [`openai::Error`].
impl IntoResponse for PredictError {
    fn into_response(self) -> Response {
        self.respond_with(self.to_string().into())
    }
}
