//! `reward check`.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Serialize;
use tiltyard_domain::{
    preference::{Agreement, JudgeCheck},
    spec::source_on_main,
};
use tiltyard_host::net::grpc::Clients;
use tiltyard_wire::arena::{CheckJudgeRequest, PrepareJudgeRequest};

use super::{NO_VOTES, Pairs, PairsInput, Setting};
use crate::{
    client::{answer, explain},
    commands::judge::{self, Named},
    output::{Output, note},
};

#[derive(clap::Args)]
pub(crate) struct Check {
    /// A reward model's Hugging Face name or folder, a spec file with an endpoint, or `persona`;
    /// with --from-votes also a submission that has a reward model
    judge: String,
    #[command(flatten)]
    pairs: Pairs,
}

#[derive(Serialize)]
struct Checked {
    #[serde(flatten)]
    agreement: Agreement,
    trained_on: u32,
    unseen: Option<Agreement>,
    unreadable: u32,
}

pub(super) async fn run(check: Check, setting: Setting<'_>, output: Output) -> anyhow::Result<()> {
    let (found, agreement, summary) = match check.pairs.pairs {
        Some(path) => {
            let found = against_a_file(&check.judge, path, setting).await?;
            (found, found.all, found.summary_of_file())
        }
        None => {
            let choice = judge::read(Some(&check.judge))?;
            let found = setting.with_platform(async |it| against_votes(it, choice).await).await?;
            (found, found.unseen, found.summary_of_votes())
        }
    };
    ensure!(!summary.is_empty(), NO_VOTES);
    let agreement = agreement.with_context(|| format!("there is no figure. {summary}"))?;
    let JudgeCheck { unseen, trained_on, unreadable, .. } = found;
    output.document(&Checked { agreement, trained_on, unseen, unreadable }, |_| summary)
}

async fn against_a_file(
    judge: &str,
    pairs: PathBuf,
    Setting { data_dir, shutdown, .. }: Setting<'_>,
) -> anyhow::Result<JudgeCheck> {
    let mut task: Vec<OsString> =
        vec!["agreement".into(), "--data-dir".into(), data_dir.resolve()?.root().into()];
    match Named::by(judge)? {
        Named::Persona => {}
        Named::SpecFile(path) => task.extend(["--endpoint-file".into(), path.into()]),
        Named::RewardModel(name) => {
            let source = source_on_main(name.trim()).map_err(|why| anyhow!("the judge {why}"))?;
            task.extend(["--reward-model".into(), source.as_str().into()]);
        }
        Named::Submission(word) => bail!(
            "there is no folder or file {word}. Name a reward model's folder or Hub name, a spec file with an `endpoint`, or `persona`; a submission can only be checked with --from-votes"
        ),
    }
    let task = Vec::from_iter(task.iter().map(OsString::as_os_str));
    PairsInput::open(pairs, shutdown).await?.give_to_scorer(&task, shutdown).await
}

async fn against_votes(
    clients: &Clients,
    choice: PrepareJudgeRequest,
) -> anyhow::Result<JudgeCheck> {
    let mut arena = clients.arena();
    if !judge::is_persona(&choice) {
        judge::until_ready(async || Ok(answer(arena.prepare_judge(choice.clone()).await)?.awaited))
            .await?;
    }
    let PrepareJudgeRequest { judge_submission_id, judge } = choice;
    let mut news =
        answer(arena.check_judge(CheckJudgeRequest { judge_submission_id, judge }).await)?;
    let mut said = None;
    loop {
        let next = news.message().await.map_err(explain)?;
        let next = next.context("the check was cut short; try again")?;
        if let Some(check) = next.check {
            return Ok(check.into());
        }
        if next.progress != said {
            note(next.progress());
            said = next.progress;
        }
    }
}
