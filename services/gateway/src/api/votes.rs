//! Batches of votes from an app that has users of its own.

use std::collections::BTreeMap;

use axum::Json;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tiltyard_host::net::json;
use tiltyard_wire::{
    arena::{self, CastVotesRequest, FeedVote, VoteBatch, VoteReceipt},
    to_proto_time,
};

use super::{
    Reply,
    battles::{Winner, read_chat},
};
use crate::{caller::Caller, extract::Body};

const DEFAULT_FEED: &str = "app";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Batch {
    feed: Option<String>,
    batch_id: Option<String>,
    votes: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Vote {
    battle_id: String,
    voter: String,
    winner: Winner,
    model_a: Option<String>,
    model_b: Option<String>,
    played_at: Option<Timestamp>,
    chat: Option<Value>,
    reply_a: Option<String>,
    reply_b: Option<String>,
}

pub(super) async fn cast(caller: Caller, Body(batch): Body<Batch>) -> Reply<VoteReceipt> {
    // A blank takes the place of a vote that cannot be read. It is refused there, and the rest count.
    let (mut votes, mut problems) = (Vec::new(), BTreeMap::new());
    for (index, vote) in (0..).zip(&batch.votes) {
        votes.push(read(vote).unwrap_or_else(|problem| {
            problems.insert(index, problem);
            FeedVote::default()
        }));
    }
    let request = CastVotesRequest {
        feed: batch.feed.unwrap_or_else(|| DEFAULT_FEED.to_owned()),
        batch: Some(VoteBatch { batch_id: batch.batch_id.unwrap_or_default(), votes }),
    };
    let response = caller.arena().cast_votes(request).await?.into_inner();
    let mut receipt = response.receipt.unwrap_or_default();
    for refused in &mut receipt.refused {
        if let Some(problem) = problems.remove(&refused.index()) {
            refused.message = problem;
        }
    }
    Ok(Json(receipt))
}

fn read(vote: &Value) -> Result<FeedVote, String> {
    let Vote { battle_id, voter, winner, model_a, model_b, played_at, chat, reply_a, reply_b } =
        json::parse(vote.to_string().as_bytes())
            .map_err(|error| format!("the vote is not valid: {error}"))?;
    Ok(FeedVote {
        battle_id,
        voter,
        winner: arena::Winner::from(winner).into(),
        model_a: model_a.unwrap_or_default(),
        model_b: model_b.unwrap_or_default(),
        played_at: played_at.map(to_proto_time),
        conversation: chat.map(read_chat).transpose()?,
        reply_a,
        reply_b,
    })
}
