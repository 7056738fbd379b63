//! `arena run`: battles that a model judges.

use std::{fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use tiltyard_domain::arena::conversations;
use tiltyard_wire::{
    admin::ChatRequest,
    arena::{
        Board, JudgeBattleRequest, JudgeBattleResponse, LeaderboardRequest, LeaderboardResponse,
        Winner,
    },
};
use tonic::Code;

use super::leaderboard;
use crate::{
    client::{ArenaClient, answer, explain},
    output::{Output, note},
};

const BUILT_IN: &[u8] = include_bytes!("../../../../../examples/conversations.jsonl");
/// After this many battles in a row without a vote, playing on would only waste the machine.
const FRUITLESS_MAX: u32 = 5;

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The models that may be picked [default: all that take traffic]
    #[arg(value_name = "ID")]
    pub(crate) ids: Vec<String>,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) battles: u32,
    /// A deployed submission, whose reward model judges [default: the platform's judge endpoint]
    #[arg(long, value_name = "ID")]
    pub(crate) judge: Option<String>,
    /// JSON Lines of chats, in the form of examples/conversations.jsonl [default: those]
    #[arg(long, value_name = "FILE")]
    pub(crate) conversations: Option<PathBuf>,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    counted: u32,
    /// The judge's answer named no winner.
    unreadable: u32,
    /// A reply, or the judge, failed.
    void: u32,
    pub(crate) leaderboard: LeaderboardResponse,
}

pub(super) async fn command(
    client: &mut ArenaClient,
    run: Run,
    output: Output,
) -> anyhow::Result<()> {
    output.document(&play(client, run).await?, |Summary { counted, unreadable, void, leaderboard }| {
        format!(
            "{}\nThis run: {counted} counted, {unreadable} with an unreadable verdict, {void} void.",
            leaderboard::text(leaderboard)
        )
    })
}

pub(crate) async fn play(client: &mut ArenaClient, run: Run) -> anyhow::Result<Summary> {
    let chats = match &run.conversations {
        Some(path) => (fs::read(path).map_err(anyhow::Error::from))
            .and_then(|bytes| Ok(conversations::read(&bytes)?))
            .with_context(|| format!("cannot use {}", path.display()))?,
        None => conversations::read(BUILT_IN)?,
    };
    // Each run goes on where the board left off, so that short runs do not all use the same chats.
    let before = board(client).await?.votes as usize;
    let chats = chats.iter().cycle().skip(before % chats.len());

    let (mut summary, mut fruitless) = (Summary::default(), 0);
    for (number, chat) in (1..=run.battles).zip(chats) {
        let request = JudgeBattleRequest {
            conversation: Some(ChatRequest::from(chat.clone())),
            judge_submission_id: run.judge.clone().unwrap_or_default(),
            submission_ids: run.ids.clone(),
            judge: None,
        };
        fruitless += 1;
        let outcome = match client.judge_battle(request).await.map(tonic::Response::into_inner) {
            Ok(JudgeBattleResponse { unreadable_answer: Some(answer), .. }) => {
                summary.unreadable += 1;
                format!("the judge named no winner in {answer:?}")
            }
            Ok(judged) => {
                (summary.counted, fruitless) = (summary.counted + 1, 0);
                describe(&judged)
            }
            Err(status) if status.code() == Code::Unavailable => {
                summary.void += 1;
                explain(status).to_string()
            }
            Err(status) => bail!(explain(status)),
        };
        note(&format!("Battle {number} of {}: {outcome}", run.battles));
        ensure!(
            fruitless < FRUITLESS_MAX.min(run.battles),
            "stopped after {fruitless} battles in a row without a vote; mend what is reported above"
        );
    }
    Ok(Summary { leaderboard: board(client).await?, ..summary })
}

async fn board(client: &mut ArenaClient) -> anyhow::Result<LeaderboardResponse> {
    let request =
        LeaderboardRequest { board: Board::Judged.into(), ..LeaderboardRequest::default() };
    answer(client.leaderboard(request).await)
}

fn describe(judged: &JudgeBattleResponse) -> String {
    let replies = judged.battle.iter().flat_map(|battle| &battle.replies);
    let mut models = Vec::from_iter(replies.map(|reply| reply.submission_id.as_str()));
    if judged.winner() == Winner::B {
        models.reverse();
    }
    models.join(if judged.winner() == Winner::Tie { " tied with " } else { " beat " })
}
