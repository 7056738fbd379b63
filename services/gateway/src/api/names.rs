//! What people call the models.

use axum::Json;
use serde::Deserialize;
use tiltyard_wire::gateway::{NameModelsRequest, NameModelsResponse};

use super::Reply;
use crate::{extract::Query, guests::Onlooker};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Of {
    /// Ids, separated by commas.
    models: String,
}

pub(super) async fn names(
    Onlooker(visitor): Onlooker,
    Query(Of { models }): Query<Of>,
) -> Reply<NameModelsResponse> {
    let submission_ids = models.split(',').map(str::to_owned).collect();
    let named = visitor.clients.gateway().name_models(NameModelsRequest { submission_ids }).await?;
    Ok(Json(named.into_inner()))
}
