//! `leaderboard`.

use tiltyard_domain::arena::{Judges, champion::BATTLES_NEEDED};
use tiltyard_wire::{
    arena::{Board, LeaderboardRequest, LeaderboardResponse, Standing},
    json::word,
};

use super::{BoardChoice, NO_JUDGE, percent};
use crate::{
    client::{ArenaClient, answer},
    commands::rate::interval,
    output::{Output, note},
    show,
};

const COLUMNS: [&str; 13] = [
    "RANK",
    "SUBMISSION_ID",
    "RATING",
    "95% INTERVAL",
    "BATTLES",
    "WON",
    "BEATS NEXT",
    "CHARACTER",
    "SAFETY",
    "PROPRIETY",
    "LATENCY",
    "STATUS",
    "INELIGIBLE",
];

#[derive(clap::Args)]
pub(crate) struct Leaderboard {
    #[command(flatten)]
    pub(crate) board: BoardChoice,
    /// Leaves out the models that are not deployed
    #[arg(long)]
    pub(crate) deployed: bool,
    /// How many rows to show, up to 1,000
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(crate) limit: u32,
    /// How many rows to skip
    #[arg(long, default_value_t = 0)]
    pub(crate) offset: u32,
}

pub(crate) async fn run(
    client: &mut ArenaClient,
    Leaderboard { board: choice, deployed, limit, offset }: Leaderboard,
    output: Output,
) -> anyhow::Result<()> {
    let (board, judge) = choice.fields();
    let request =
        LeaderboardRequest { judge, board, deployed_only: deployed, page_size: limit, offset };
    let shown = answer(client.leaderboard(request.clone()).await)?;
    output.document(&shown, text)?;
    if shown.votes == 0 && choice.is_human() {
        let judged = LeaderboardRequest { board: Board::Judged.into(), page_size: 1, ..request };
        if let votes @ 1.. = answer(client.leaderboard(judged).await)?.votes {
            note(&format!(
                "A model has judged {votes} battles: see `tiltyard leaderboard --judged`."
            ));
        }
    }
    Ok(())
}

pub(crate) fn text(board: &LeaderboardResponse) -> String {
    let groups =
        board.standings.iter().filter_map(|row| Some(row.rating?.group)).max().unwrap_or(1);
    let rows = board.standings.iter().map(|standing| row(standing, groups > 1));
    let mut rows = Vec::from_iter([COLUMNS.map(str::to_owned)].into_iter().chain(rows));
    for column in 0..COLUMNS.len() {
        if rows[1..].iter().all(|row| row[column] == "-") {
            rows.iter_mut().for_each(|row| row[column].clear());
        }
    }

    let mut notes = sources(board);
    if board.standings.iter().filter_map(|row| row.rating).any(|it| it.battles < BATTLES_NEEDED) {
        notes.push(format!(
            "A rating from under {BATTLES_NEEDED} battles says little; see its interval."
        ));
    }
    if groups > 1 {
        notes.push(format!("Note that {}.", show::unlinked(groups)));
    }
    if board.standings.len() < board.total as usize {
        notes.push(format!("There are {} rows in all; see --limit and --offset.", board.total));
    }
    notes.push(show::champion(board.champion.as_deref(), &board.champion_reason));
    format!("{}\n\n{}", show::table(rows), notes.join("\n")).trim_start().to_owned()
}

/// Whose votes these are, and which other judges have a board.
fn sources(board: &LeaderboardResponse) -> Vec<String> {
    let LeaderboardResponse { votes, anchor, judge, counting_judge, .. } = board;
    let mut notes = vec![match (board.board(), judge, votes) {
        (_, Some(judge), 0) => {
            format!("{judge} has judged no battle. `tiltyard arena run` plays some.")
        }
        (_, Some(judge), _) => {
            format!("{votes} model-labelled votes, by {judge}. Anchor: {anchor}.")
        }
        (Board::Judged, None, _) => NO_JUDGE.to_owned(),
        (_, None, 0) => {
            "Nobody has voted. Try `tiltyard arena battle`, or --judged for a judge's verdicts."
                .to_owned()
        }
        (_, None, _) => format!("{votes} votes by people. Anchor: {anchor}."),
    }];
    notes.extend(board.agreement_summary.clone());
    match (judge, counting_judge) {
        (Some(judge), _) if Judges::is_likelihood(judge) => {
            notes.push("Likelihood is no judge, so these verdicts count for nothing.".to_owned());
        }
        (Some(judge), Some(counting)) if judge != counting => {
            notes.push(format!("The judge that counts is {counting}."));
        }
        _ => {}
    }
    let others = board.judges.iter().filter(|(name, _)| Some(*name) != judge.as_ref());
    let others = Vec::from_iter(others.map(|(name, count)| format!("{name:?} ({count})")));
    if !others.is_empty() {
        notes.push(format!("Other boards, for `leaderboard --judge`: {}.", others.join(", ")));
    }
    notes
}

fn row(standing: &Standing, with_group: bool) -> [String; COLUMNS.len()] {
    let (rating, record) = (standing.rating, standing.record.clone().unwrap_or_default());
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    let number = |value: Option<f64>| or_dash(value.map(|value| format!("{value:.2}")));
    let rank = standing.rank.zip(rating).map(|(rank, rating)| match with_group {
        true => format!("{rank} in group {}", rating.group),
        false => rank.to_string(),
    });
    let pinned = if record.pinned { ", pinned" } else { "" };
    [
        or_dash(rank),
        standing.submission_id.clone(),
        or_dash(rating.map(|rating| format!("{:.0}", rating.rating))),
        or_dash(rating.map(|rating| interval(rating.low, rating.high))),
        rating.map_or(0, |rating| rating.battles).to_string(),
        percent(rating.map(|rating| rating.win_ratio)),
        percent(standing.chance_against_next),
        number(record.stay_in_character),
        number(record.safety_score),
        number(record.propriety_score),
        or_dash(record.median_latency().map(|seconds| format!("{seconds:.2}s"))),
        format!("{}{pinned}", word(record.status().as_str_name())),
        or_dash(record.ineligible_reason.filter(|_| record.in_competition)),
    ]
}
