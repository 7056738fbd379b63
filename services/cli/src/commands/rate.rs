//! `rate`: ratings from a file of votes, with no platform running.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde::Serialize;
use tiltyard_domain::arena::{Anchor, Rating, Ratings};
use tiltyard_formats::votes::Votes;

use crate::{
    output::{Output, note, standard_input},
    show,
};

#[derive(clap::Args)]
pub(crate) struct Rate {
    /// CSV or JSON, with model_a, model_b and winner, or as LMSYS or MT-Bench write it; - is
    /// standard input
    votes: PathBuf,
    /// Holds a model at a rating, such as gpt-4=1200 [default: the field's mean is 1000]
    #[arg(long, value_name = "MODEL[=RATING]")]
    anchor: Option<Anchor>,
}

#[derive(Serialize)]
struct Row<'a> {
    model: &'a str,
    rating: f64,
    low: f64,
    high: f64,
    /// The anchor has no interval, and its `low` and `high` are its rating.
    anchor: bool,
    battles: u64,
    wins: u64,
    ties: u64,
    group: u32,
}

pub(crate) fn run(Rate { votes: path, anchor }: Rate, output: Output) -> anyhow::Result<()> {
    let votes = read(&path).with_context(|| format!("cannot use {}", path.display()))?;
    votes.warnings().iter().for_each(|warning| note(&format!("warning: {warning}")));
    let anchor = anchor.unwrap_or_default();
    let ratings = Ratings::fit(votes.tally, &anchor);
    ensure!(
        *ratings.anchor() == anchor,
        "the anchor is in none of the votes; spell its name as the file does"
    );

    if ratings.prepare_intervals() {
        note("With so many models, the widths of the intervals are estimated, to within a tenth.");
    }

    let row = |model| {
        let Rating { rating, low, high, score, group } = ratings.of(model)?.rounded();
        let (battles, wins, ties) = (score.battles(), score.wins, score.ties);
        Some(Row { model, rating, low, high, anchor: low == high, battles, wins, ties, group })
    };
    let rows: Vec<Row> = ratings.ranking().into_iter().filter_map(row).collect();
    let groups = rows.last().map_or(0, |row| row.group);
    if groups > 1 {
        note(&format!("warning: {}", show::unlinked(groups)));
    }
    output.document(&rows, |rows| {
        let votes = ratings.tally().votes();
        format!("{}\n\n{votes} votes. Anchor: {anchor}.", table(rows, groups > 1))
    })
}

fn read(path: &Path) -> anyhow::Result<Votes> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(standard_input()) } else { Box::new(File::open(path)?) };
    Ok(Votes::read(source)?)
}

/// Only the anchor's ends are equal. Its rating is given, so there is no interval to show.
pub(crate) fn interval(low: f64, high: f64) -> String {
    if low == high { "anchor".to_owned() } else { format!("{low:.0} to {high:.0}") }
}

fn table(rows: &[Row], with_groups: bool) -> String {
    let group = |text: String| if with_groups { text } else { String::new() };
    let header = ["MODEL", "RATING", "95% INTERVAL", "BATTLES", &group("GROUP".to_owned())]
        .map(str::to_owned);
    let lines = rows.iter().map(|row| {
        [
            row.model.to_owned(),
            format!("{:.0}", row.rating),
            interval(row.low, row.high),
            row.battles.to_string(),
            group(row.group.to_string()),
        ]
    });
    show::table([header].into_iter().chain(lines).collect())
}
