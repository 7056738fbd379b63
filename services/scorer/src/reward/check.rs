//! `tiltyard-scorer agreement`.

use std::{path::PathBuf, sync::Arc};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tiltyard_domain::{
    arena::{Winner, verdict},
    failure::Failure,
    preference::{CheckTally, Choices, PromptDigest},
    progress::{Report, Said},
    spec::Source,
};
use tiltyard_host::{judge_file, process::blocking, settings::DataDirSetting};
use tiltyard_log::worker::Reporter;
use tiltyard_serving::judge::Judge as EndpointJudge;

use super::{
    report, say,
    spool::{PairsFile, Spool},
};
use crate::judges::{BattleJudge, Panel, PanelSettings};

/// Of one prompt's pairs, by an endpoint.
const ASKED_AT_ONCE: usize = 2;

#[derive(clap::Args)]
pub(crate) struct CheckPairs {
    #[command(flatten)]
    file: PairsFile,
    /// A Hugging Face name, or a folder's absolute path [default: the persona judge]
    #[arg(long)]
    reward_model: Option<Source>,
    /// A spec file with an endpoint
    #[arg(long, value_name = "FILE", conflicts_with = "reward_model")]
    endpoint_file: Option<PathBuf>,
    #[command(flatten)]
    panel: PanelSettings,
    #[command(flatten)]
    data_dir: DataDirSetting,
}

enum Judge {
    Scoring(BattleJudge),
    Endpoint(EndpointJudge),
}

impl CheckPairs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { file, reward_model, endpoint_file, panel, data_dir } = self;
        let spool = blocking(move || Spool::fill(&file, tempfile::tempfile()?)).await?;
        let reporter: Reporter = Arc::new(report);
        let panel = || Panel::new(panel, &data_dir.resolve()?);
        let judge = match (endpoint_file, reward_model) {
            (Some(path), _) => Judge::Endpoint(EndpointJudge::at(&judge_file::read(&path)?)?),
            (None, Some(source)) => {
                Judge::Scoring(panel()?.reward_judge(&source, &reporter).await?)
            }
            (None, None) => {
                ensure!(
                    spool.all_have_truths(),
                    "the persona judge needs a truth with each pair, such as \"truth\": \"I run a bakery.\"; add them, or check another judge"
                );
                Judge::Scoring(panel()?.persona_judge(&reporter).await?)
            }
        };

        report(Report::info(format!(
            "Judging {} pairs on {} prompts",
            spool.pairs(),
            spool.prompts()
        )));
        let mut tally = CheckTally::default();
        for batch in spool.batches(report) {
            let batch = batch?;
            let winners = try_join_all(batch.iter().map(|choices| judge.winners(choices))).await?;
            for (Choices { prompt, replies, pairs }, winners) in batch.iter().zip(winners) {
                let digest = PromptDigest::of(&prompt.chat);
                let is_known =
                    matches!(&judge, Judge::Scoring(it) if it.was_trained_on(&prompt.chat));
                for (pair, winner) in pairs.iter().zip(winners) {
                    tally.add(digest, pair.map(|reply| &*replies[reply]), winner, is_known);
                }
            }
        }
        Ok(say(&Said::Result { result: tally.finish() })?)
    }
}

impl Judge {
    /// Of each pair. `None` where it names none.
    async fn winners(
        &self,
        Choices { prompt, replies, pairs }: &Choices,
    ) -> Result<Vec<Option<Winner>>, Failure> {
        match self {
            Self::Scoring(judge) => {
                let scores = judge.scores(prompt.clone(), replies.clone()).await?;
                Ok(pairs.iter().map(|pair| verdict::by_score(pair.map(|it| scores[it]))).collect())
            }
            Self::Endpoint(judge) => {
                let rulings = stream::iter(pairs).map(|pair| {
                    judge.rule_in_both_orders(&prompt.chat, pair.map(|it| &*replies[it]))
                });
                rulings.buffered(ASKED_AT_ONCE).map_ok(Result::ok).try_collect().await
            }
        }
    }
}
