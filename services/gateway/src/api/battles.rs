//! Blind battles, and votes on them.

use axum::Json;
use serde::Deserialize;
use tiltyard_domain::chat::ChatRequest;
use tiltyard_wire::arena::{
    self, StartBattleRequest, StartBattleResponse, VoteRequest, VoteResponse,
};

use super::Reply;
use crate::{
    extract::{Body, Id},
    guests::Voter,
};

pub(super) async fn start(
    Voter(voter): Voter,
    Body(chat): Body<ChatRequest>,
) -> Reply<StartBattleResponse> {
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
