//! Two models' record against each other, and one model's rating over time.

use axum::Json;
use serde::Deserialize;
use tiltyard_wire::arena::{
    self, HeadToHeadRequest, HeadToHeadResponse, RatingHistoryRequest, RatingHistoryResponse,
};

use super::Reply;
use crate::{
    extract::{Id, Query},
    guests::Reader,
};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Board {
    /// The human board, unless a judge is named.
    #[default]
    #[serde(skip)]
    Unspecified,
    Human,
    Judged,
}

impl From<Board> for i32 {
    fn from(board: Board) -> Self {
        match board {
            Board::Unspecified => arena::Board::Unspecified.into(),
            Board::Human => arena::Board::Human.into(),
            Board::Judged => arena::Board::Judged.into(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Among {
    #[serde(default)]
    board: Board,
    #[serde(default)]
    judge: String,
    /// Ids, separated by commas.
    models: String,
}

pub(super) async fn head_to_head(
    Reader(reader): Reader,
    Query(Among { board, judge, models }): Query<Among>,
) -> Reply<HeadToHeadResponse> {
    let submission_ids = models.split(',').map(str::to_owned).collect();
    let request = HeadToHeadRequest { board: board.into(), judge, submission_ids };
    Ok(Json(reader.clients.arena().head_to_head(request).await?.into_inner()))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct On {
    board: Board,
    judge: String,
}

pub(super) async fn over_time(
    Reader(reader): Reader,
    Id(submission_id): Id,
    Query(On { board, judge }): Query<On>,
) -> Reply<RatingHistoryResponse> {
    let request = RatingHistoryRequest { board: board.into(), judge, submission_id };
    Ok(Json(reader.clients.arena().rating_history(request).await?.into_inner()))
}
