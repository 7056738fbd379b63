//! Blind battles, and votes on them.

use axum::Json;
use serde::Deserialize;
use serde_json::Value;
use tiltyard_formats::chats::{Card, read_row};
use tiltyard_wire::arena::{
    self, StartBattleRequest, StartBattleResponse, VoteRequest, VoteResponse,
};

use super::Reply;
use crate::{
    error::ApiError,
    extract::{Body, Id},
    guests::Voter,
};

pub(super) async fn start(
    Voter(voter): Voter,
    Body(mut row): Body<Value>,
) -> Reply<StartBattleResponse> {
    let card = row.get_mut("card").map(Value::take).filter(|card| !card.is_null());
    let card = card.map(Card::from_field).transpose();
    let card = card.map_err(|error| ApiError::invalid(format!("card: {error}")))?;
    let chat =
        read_row(row).map_err(|problem| ApiError::invalid(format!("the chat {problem}")))?.chat;
    let chat = match card {
        Some(card) => card.cast(chat, 0),
        None => chat,
    };
    let request = StartBattleRequest { conversation: Some(chat.into()), voter: String::new() };
    Ok(Json(voter.clients.arena().start_battle(request).await?.into_inner()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ballot {
    winner: Winner,
    voter: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Winner {
    A,
    B,
    Tie,
}

pub(super) async fn vote(
    Voter(visitor): Voter,
    Id(battle_id): Id,
    Body(ballot): Body<Ballot>,
) -> Reply<VoteResponse> {
    let winner = match ballot.winner {
        Winner::A => arena::Winner::A,
        Winner::B => arena::Winner::B,
        Winner::Tie => arena::Winner::Tie,
    };
    let voter = ballot.voter.unwrap_or_default();
    let request = VoteRequest { battle_id, winner: winner.into(), voter };
    Ok(Json(visitor.clients.arena().vote(request).await?.into_inner()))
}
