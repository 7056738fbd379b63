//! A vote as a line of a file that [`Votes::read`](super::Votes::read) reads back.

use jiff::Timestamp;
use serde::Serialize;
use tiltyard_domain::arena::{Winner, ledger::Vote};

pub const CSV_HEADER: &str = "model_a,model_b,winner,played_at,battle_id,judge,voter";

/// Its lines have no ending.
#[derive(Debug, Serialize)]
pub struct Row<'a> {
    model_a: &'a str,
    model_b: &'a str,
    winner: &'static str,
    played_at: Timestamp,
    battle_id: &'a str,
    /// `None` for a person's vote.
    judge: Option<&'a str>,
    /// A hash. `None` for a judge's verdict.
    voter: Option<String>,
}

impl<'a> From<&'a Vote> for Row<'a> {
    fn from(vote: &'a Vote) -> Self {
        Self {
            model_a: vote.models[0].as_str(),
            model_b: vote.models[1].as_str(),
            winner: match vote.winner {
                Winner::A => "model_a",
                Winner::B => "model_b",
                Winner::Tie => "tie",
            },
            played_at: vote.played_at,
            battle_id: &vote.battle_id,
            judge: vote.judge(),
            voter: vote.voter().map(|voter| voter.to_string()),
        }
    }
}

impl Row<'_> {
    pub fn json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn csv(&self) -> String {
        let Self { model_a, model_b, winner, played_at, battle_id, judge, voter } = self;
        let voter = voter.as_deref().unwrap_or_default();
        let (battle_id, judge) = (cell(battle_id), cell(judge.unwrap_or_default()));
        format!("{model_a},{model_b},{winner},{played_at},{battle_id},{judge},{voter}")
    }
}

/// Text from outside, which a spreadsheet must not take for a formula.
pub fn cell(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    if text.contains([',', '"', '\n', '\r', ';', '\t']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}
