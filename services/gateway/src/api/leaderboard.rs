//! The leaderboard: one flat row for each model, in the shapes that its readers know.

use std::collections::{HashMap, HashSet};

use axum::{Json, http::header, response::IntoResponse};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tiltyard_formats::votes::csv_cell;
use tiltyard_wire::{
    arena::{LeaderboardRequest, LeaderboardResponse, Standing},
    from_proto_time,
    gateway::{CountFeedbackRequest, Thumbs},
    status::Record,
};

use super::{Reply, ratings::Board};
use crate::{
    error::ApiError,
    extract::{Body, Query},
    guests::{Reader, Visitor},
};

/// Where Chaiverse starts a model. Its clients cannot show a null.
const UNRATED_ELO: f64 = 1000.0;

/// What anybody may know of a record. A new field stays out until it is named here.
const OPEN_FIELDS: [&str; 28] = [
    "display_name",
    "developer_uid",
    "status",
    "model_name",
    "model_repo",
    "reward_repo",
    "model_group",
    "model_architecture",
    "model_num_parameters",
    "model_size",
    "quantization",
    "best_of",
    "max_input_tokens",
    "max_output_tokens",
    "timestamp",
    "us_pacific_date",
    "stay_in_character",
    "user_preference",
    "entertaining",
    "safety_score",
    "propriety_score",
    "propriety_total_count",
    "repetition",
    "ineligible_reason",
    "mean_reply_characters",
    "takes_traffic",
    "under_safety_floor",
    "submission_type",
];

type Row = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Choice {
    board: Board,
    judge: String,
    /// These two bound when a model was submitted.
    start_date: Option<Timestamp>,
    end_date: Option<Timestamp>,
}

/// The board's own fields, less its standings, and then the rows, best first.
async fn read(
    reader: Visitor,
    choice: Choice,
) -> Result<(LeaderboardResponse, Vec<Row>), ApiError> {
    let mut request = LeaderboardRequest {
        board: choice.board.into(),
        judge: choice.judge,
        page_size: u32::MAX,
        ..Default::default()
    };
    let mut standings = Vec::new();
    let board = loop {
        let mut page = reader.clients.arena().leaderboard(request.clone()).await?.into_inner();
        let is_empty = page.standings.is_empty();
        standings.append(&mut page.standings);
        // Another judge may have come to count by the next page.
        request.judge = page.judge().to_owned();
        request.offset = standings.len() as u32;
        if is_empty || request.offset >= page.total {
            break page;
        }
    };
    let thumbs =
        reader.clients.gateway().count_feedback(CountFeedbackRequest {}).await?.into_inner().thumbs;

    // A vote between two pages can move a model from one to the next.
    let mut seen = HashSet::new();
    let rows =
        standings.iter().filter(|one| seen.insert(&one.submission_id)).filter_map(|standing| {
            let record = standing.record.as_ref()?;
            let submitted = from_proto_time(record.timestamp)?;
            let is_wanted = choice.start_date.is_none_or(|start| start <= submitted)
                && choice.end_date.is_none_or(|end| submitted <= end);
            let thumbs = thumbs.get(&standing.submission_id).copied().unwrap_or_default();
            is_wanted.then(|| row(standing, record, thumbs))
        });
    Ok((board, rows.collect()))
}

fn row(standing: &Standing, record: &Record, thumbs: Thumbs) -> Row {
    let rating = standing.rating;
    let own = [
        ("submission_id", json!(standing.submission_id)),
        ("rank", json!(standing.rank)),
        ("group", json!(rating.map(|it| it.group))),
        ("celo_rating", json!(rating.map(|it| it.rating))),
        ("celo_low", json!(rating.map(|it| it.low))),
        ("celo_high", json!(rating.map(|it| it.high))),
        ("num_battles", json!(rating.map_or(0, |it| it.battles))),
        ("num_wins", json!(rating.map_or(0, |it| it.wins))),
        ("num_ties", json!(rating.map_or(0, |it| it.ties))),
        ("win_ratio", json!(rating.map(|it| it.win_ratio))),
        ("latency_seconds", json!(record.median_latency())),
        ("thumbs_up", json!(thumbs.thumbs_up)),
        ("thumbs_down", json!(thumbs.thumbs_down)),
        ("is_custom_reward", json!(record.reward_repo.is_some())),
    ];
    let mut record = json!(record);
    let open = OPEN_FIELDS.map(|name| (name, record[name].take()));
    own.into_iter().chain(open).map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(super) async fn ranked(Reader(reader): Reader, Query(choice): Query<Choice>) -> Reply {
    let (board, rows) = read(reader, choice).await?;
    Ok(Json(json!({
        "anchor": board.anchor,
        "votes": board.votes,
        "judge": board.judge,
        "counting_judge": board.counting_judge,
        "judges": board.judges,
        "agreement": board.agreement,
        "agreement_summary": board.agreement_summary,
        "champion": board.champion,
        "champion_reason": board.champion_reason,
        "rows": rows,
    })))
}

pub(super) async fn csv(
    Reader(reader): Reader,
    Query(choice): Query<Choice>,
) -> Result<impl IntoResponse, ApiError> {
    Ok(as_csv(read(reader, choice).await?.1))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    models: Vec<String>,
}

/// The rows of those models, in their order.
pub(super) async fn csv_of_some(
    Reader(reader): Reader,
    Query(choice): Query<Choice>,
    Body(Selection { models }): Body<Selection>,
) -> Result<impl IntoResponse, ApiError> {
    let mut rows: HashMap<_, _> = read(reader, choice).await?.1.into_iter().map(keyed).collect();
    Ok(as_csv(models.iter().filter_map(|id| rows.remove(id)).collect()))
}

fn keyed(row: Row) -> (String, Row) {
    (row["submission_id"].as_str().unwrap_or_default().to_owned(), row)
}

fn as_csv(rows: Vec<Row>) -> impl IntoResponse {
    let line = |cells: Vec<String>| cells.join(",") + "\r\n";
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => csv_cell(text),
        number => number.to_string(),
    };
    let blank = row(&Standing::default(), &Record::default(), Thumbs::default());
    let mut text = line(blank.keys().cloned().collect());
    text.extend(rows.into_iter().map(|row| line(row.values().map(cell).collect())));
    ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], text)
}

/// As Chaiverse's clients read it.
pub(super) async fn by_id(Reader(reader): Reader, Query(choice): Query<Choice>) -> Reply<Row> {
    let rows = read(reader, choice).await?.1.into_iter().map(keyed).map(|(id, mut row)| {
        row.insert(
            "elo_rating".to_owned(),
            row["celo_rating"].as_f64().unwrap_or(UNRATED_ELO).into(),
        );
        (id, row.into())
    });
    Ok(Json(rows.collect()))
}

/// Its last clients read one of these two fields, depending on their age.
pub(super) async fn latest(reader: Reader, choice: Query<Choice>) -> Reply {
    let Json(rows) = by_id(reader, choice).await?;
    Ok(Json(json!({
        "timestamp": Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string(),
        "leaderboard_rows": Vec::from_iter(rows.values()),
        "leaderboard_dict": rows,
    })))
}
