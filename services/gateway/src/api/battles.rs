//! Blind battles, and votes on them.

use axum::Json;
use serde::Deserialize;
use serde_json::{Map, Value};
use tiltyard_formats::chats::{Card, read_row};
use tiltyard_wire::{
    admin::ChatRequest,
    arena::{self, StartBattleRequest, StartBattleResponse, VoteRequest, VoteResponse},
};

use super::Reply;
use crate::{
    error::ApiError,
    extract::{Body, Id},
    guests::Voter,
};

#[derive(Deserialize)]
pub(super) struct Challenge {
    models: Option<Vec<String>>,
    voter: Option<String>,
    #[serde(flatten)]
    chat: Map<String, Value>,
}

pub(super) async fn start(
    Voter(visitor): Voter,
    Body(Challenge { models, voter, chat }): Body<Challenge>,
) -> Reply<StartBattleResponse> {
    let request = StartBattleRequest {
        conversation: Some(read_chat(chat.into()).map_err(ApiError::invalid)?),
        voter: voter.unwrap_or_default(),
        submission_ids: models.unwrap_or_default(),
    };
    Ok(Json(visitor.clients.arena().start_battle(request).await?.into_inner()))
}

/// A row in any form, which may have a `card`.
pub(super) fn read_chat(mut row: Value) -> Result<ChatRequest, String> {
    let card = row.get_mut("card").map(Value::take).filter(|card| !card.is_null());
    let card = card.map(Card::from_field).transpose().map_err(|error| format!("card: {error}"))?;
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
