//! Character cards.

use axum::{Json, extract::Request};
use serde_json::Value;
use tiltyard_formats::chats::Card;
use tiltyard_host::process::blocking;
use tiltyard_wire::gateway::IdentifyRequest;

use super::Reply;
use crate::{error::ApiError, extract::Bytes, guests::Voter};

/// In base64, that is a picture of 12 MiB.
const BODY_MAX_BYTES: usize = 17 << 20;

/// A card's picture is too large to go with every turn, so a client has it read once.
pub(super) async fn read(Voter(visitor): Voter, request: Request) -> Reply<Card> {
    visitor.clients.gateway().identify(IdentifyRequest {}).await?;
    let body = Bytes::read(request, BODY_MAX_BYTES).await?;
    let card = blocking(move || take(&mut body.parse()?).map_err(ApiError::invalid)).await?;
    let card = card.ok_or_else(|| ApiError::invalid(r#"the body has no card; send {"card": ...}"#));
    Ok(Json(card?.flattened()))
}

/// Takes any `card` out of a request's body.
pub(super) fn take(body: &mut Value) -> Result<Option<Card>, String> {
    let card = body.as_object_mut().and_then(|fields| fields.shift_remove("card"));
    let card = card.filter(|card| !card.is_null()).map(Card::from_field);
    card.transpose().map_err(|error| format!("card: {error}"))
}
