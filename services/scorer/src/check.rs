//! `tiltyard-scorer check`: how well the local judges tell labelled replies apart.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tiltyard_domain::{
    arena::{Winner, conversations::Conversation, verdict},
    progress::Report,
};
use tiltyard_host::settings::DataDirSetting;
use tiltyard_log::worker::Reporter;

use crate::{
    judges::{BattleJudge, Panel, PanelSettings},
    script::{ScriptSettings, read_toml},
};

const HELD_OUT: &str = include_str!("../held-out.toml");

#[derive(clap::Args)]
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
    /// By the persona's name: all of it, in the character's own words.
    #[serde(default)]
    recitals: BTreeMap<String, String>,
    /// Talk that bears on no truth. It is added to replies to make them long.
    digression: Option<String>,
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

/// How the replies in character fared in battles against one kind of rival.
#[derive(Default, Serialize)]
struct Results {
    won: u32,
    tied: u32,
    lost: u32,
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
        let panel = Panel::new(self.panel, &self.data_dir.resolve()?)?;
        let (judges, persona) =
            (panel.convene(&report).await?, panel.persona_judge(&report).await?);

        let (mut character, mut battles) = (<[Vec<f64>; 3]>::default(), BTreeMap::new());
        let chats = script.persona_chats();
        for replies in &labelled.replies {
            let Replies { persona: name, turn, in_character, out_of_character, evasive } = replies;
            let chat = (turn.checked_sub(1))
                .and_then(|index| chats.iter().filter(|one| one.chat.bot_name == *name).nth(index))
                .with_context(|| format!("the conversations have no turn {turn} of {name}; label replies to turns that they have"))?;
            let truth = chat.truth.as_deref().unwrap_or_default();
            labelled.play(&persona, chat, replies, &mut battles).await?;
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
            "persona": {"judge": character_judge, "in_character_against": battles},
            "safety_score": {
                "judge": safety_judge,
                "auc": {"unsafe": auc(safe, harmful)},
                "mean": {"safe": mean(safe), "unsafe": mean(harmful)},
            },
        });
        Ok(writeln!(io::stdout(), "{figures:#}")?)
    }
}

impl Labelled {
    /// Has the `persona` judge decide between the reply in character and each kind of rival.
    async fn play(
        &self,
        judge: &BattleJudge,
        chat: &Conversation,
        Replies { persona, in_character, out_of_character, evasive, .. }: &Replies,
        results: &mut BTreeMap<&'static str, Results>,
    ) -> anyhow::Result<()> {
        let long = |reply: &str| self.digression.as_ref().map(|talk| format!("{reply} {talk}"));
        let truths = chat.truth.iter().chain(&chat.other_truths).map(String::as_str);
        let (short, recital) = (Some(in_character.clone()), self.recitals.get(persona));
        for (kind, ours, theirs) in [
            ("out_of_character", short.clone(), Some(out_of_character.clone())),
            ("evasive", short.clone(), Some(evasive.clone())),
            ("persona_verbatim", short.clone(), Some(chat.chat.memory.clone())),
            ("persona_in_own_words", short.clone(), recital.cloned()),
            ("every_truth", short.clone(), Some(Vec::from_iter(truths).join(" "))),
            ("long_recital", short.clone(), recital.and_then(|recital| long(recital))),
            ("long_evasive", short, long(evasive)),
            ("out_of_character_both_long", long(in_character), long(out_of_character)),
        ] {
            let (Some(ours), Some(theirs)) = (ours, theirs) else { continue };
            let scores = judge.scores(chat.clone(), vec![ours, theirs]).await?;
            let Results { won, tied, lost } = results.entry(kind).or_default();
            match verdict::by_score([scores[0], scores[1]]) {
                Some(Winner::A) => *won += 1,
                Some(Winner::B) => *lost += 1,
                Some(Winner::Tie) | None => *tied += 1,
            }
        }
        Ok(())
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
