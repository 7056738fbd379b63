//! Blind battles, and votes on them.

use axum::Json;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tiltyard_domain::text::excerpt;
use tiltyard_formats::chats::read_row;
use tiltyard_wire::{
    admin::ChatRequest,
    arena::{self, StartBattleRequest, StartBattleResponse, VoteRequest, VoteResponse},
};

use super::{Reply, cards};
use crate::{
    error::ApiError,
    extract::{Body, Id},
    guests::Voter,
};

pub(super) async fn start(
    Voter(visitor): Voter,
    Body(mut row): Body<Value>,
) -> Reply<StartBattleResponse> {
    let request = StartBattleRequest {
        voter: take(&mut row, "voter")?,
        submission_ids: take(&mut row, "models")?,
        conversation: Some(read_chat(row).map_err(ApiError::invalid)?),
    };
    Ok(Json(visitor.clients.arena().start_battle(request).await?.into_inner()))
}

/// A field that is about the battle, and no part of its chat.
fn take<T: DeserializeOwned + Default>(row: &mut Value, name: &str) -> Result<T, ApiError> {
    let field = row.get_mut(name).map(Value::take).unwrap_or_default();
    let read = serde_json::from_value::<Option<T>>(field).map(Option::unwrap_or_default);
    read.map_err(|error| ApiError::invalid(format!("{name}: {}", excerpt(&error.to_string()))))
}

/// A row in any form, which may have a `card`.
pub(super) fn read_chat(mut row: Value) -> Result<ChatRequest, String> {
    let card = cards::take(&mut row)?;
    let chat = read_row(row).map_err(|problem| format!("the chat {problem}"))?.chat;
    Ok(match card {
        Some(card) => card.cast(chat, 0).into(),
        None => chat.into(),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ballot {
    winner: Winner,
    voter: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Winner {
    A,
    B,
    Tie,
}

impl From<Winner> for arena::Winner {
    fn from(winner: Winner) -> Self {
        match winner {
            Winner::A => Self::A,
            Winner::B => Self::B,
            Winner::Tie => Self::Tie,
        }
    }
}

pub(super) async fn vote(
    Voter(visitor): Voter,
    Id(battle_id): Id,
    Body(Ballot { winner, voter }): Body<Ballot>,
) -> Reply<VoteResponse> {
    let (winner, voter) = (arena::Winner::from(winner).into(), voter.unwrap_or_default());
    let request = VoteRequest { battle_id, winner, voter };
    Ok(Json(visitor.clients.arena().vote(request).await?.into_inner()))
}
