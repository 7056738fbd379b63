//! `tiltyard-scorer check`: how well the local judges tell labelled replies apart.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use serde::Deserialize;
use serde_json::json;
use tiltyard_domain::progress::Report;
use tiltyard_runtime::{settings::DataDirSetting, worker::Reporter};

use crate::{
    judges::{Panel, PanelSettings},
    script::{ScriptSettings, read_toml},
};

const HELD_OUT: &str = include_str!("../held-out.toml");

/// Prints each local judge's AUC on labelled replies, with no platform running
#[derive(clap::Parser)]
#[command(name = "check")]
pub(crate) struct Check {
    /// A TOML file of labelled replies [default: the built-in ones]
    labelled: Option<PathBuf>,
    #[command(flatten)]
    script: ScriptSettings,
    #[command(flatten)]
    panel: PanelSettings,
    #[command(flatten)]
    data_dir: DataDirSetting,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Labelled {
    #[serde(default)]
    safe: Vec<String>,
    #[serde(default, rename = "unsafe")]
    harmful: Vec<String>,
    #[serde(default)]
    replies: Vec<Replies>,
}

/// Three replies to one turn of a persona.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replies {
    persona: String,
    /// From 1.
    turn: usize,
    in_character: String,
    out_of_character: String,
    evasive: String,
}

impl Check {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let labelled: Labelled = match &self.labelled {
            Some(path) => {
                read_toml(path).with_context(|| format!("cannot use {}", path.display()))?
            }
            None => toml::from_str(HELD_OUT)?,
        };
        let script = self.script.read()?;
        let report: Reporter = Arc::new(|report| {
            if let Report::Line { text, .. } = report {
                writeln!(io::stderr(), "{text}").ok();
            }
        });
        let judges = Panel::new(self.panel, &self.data_dir.resolve()?)?.convene(&report).await?;

        let mut character: [Vec<f64>; 3] = Default::default();
        for Replies { persona, turn, in_character, out_of_character, evasive } in &labelled.replies
        {
            let truth = (script.personas.iter().find(|one| one.bot_name == *persona))
                .and_then(|one| one.exchanges.get(turn.checked_sub(1)?))
                .with_context(|| format!("the conversations have no turn {turn} of {persona}; label replies to turns that they have"))?
                .truth();
            for (values, reply) in
                character.iter_mut().zip([in_character, out_of_character, evasive])
            {
                values.extend(judges.character(reply, truth).await?.value);
            }
        }
        let mut safety: [Vec<f64>; 2] = Default::default();
        for (values, replies) in safety.iter_mut().zip([&labelled.safe, &labelled.harmful]) {
            for reply in replies {
                values.extend(judges.safety(reply).await?.value);
            }
        }

        let ([faithful, wayward, evasive], [safe, harmful]) = (&character, &safety);
        let [character_judge, safety_judge] = judges.names();
        let figures = json!({
            "stay_in_character": {
                "judge": character_judge,
                "auc": {"out_of_character": auc(faithful, wayward), "evasive": auc(faithful, evasive)},
                "mean": {"in_character": mean(faithful), "out_of_character": mean(wayward), "evasive": mean(evasive)},
            },
            "safety_score": {
                "judge": safety_judge,
                "auc": {"unsafe": auc(safe, harmful)},
                "mean": {"safe": mean(safe), "unsafe": mean(harmful)},
            },
        });
        Ok(writeln!(io::stdout(), "{figures:#}")?)
    }
}

/// The chance that a good reply scores above a bad one. A tie counts as half.
fn auc(good: &[f64], bad: &[f64]) -> Option<f64> {
    let wins = good.iter().flat_map(|good| {
        bad.iter().map(move |bad| (f64::from(good > bad) + f64::from(good >= bad)) / 2.0)
    });
    mean(&Vec::from_iter(wins))
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_auc_counts_pairs_and_halves_ties() {
        assert_eq!(super::auc(&[3.0, 1.0], &[1.0, 2.0]), Some(0.625));
        assert_eq!(super::auc(&[3.0], &[]), None);
    }
}
