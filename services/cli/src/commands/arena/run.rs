//! `arena run`: battles that a model judges.

use anyhow::{bail, ensure};
use serde::Serialize;
use tiltyard_domain::arena::conversations::Conversation;
use tiltyard_wire::arena::{
    Board, JudgeBattleRequest, JudgeBattleResponse, LeaderboardRequest, LeaderboardResponse, Winner,
};
use tonic::{Code, Response};

use super::leaderboard;
use crate::{
    client::{ArenaClient, answer, explain},
    commands::{chats::ChatFiles, judge},
    output::{Output, note},
};

/// After this many battles in a row without a vote, playing on would only waste the machine.
const FRUITLESS_MAX: u32 = 5;

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The models that may be picked [default: all that take traffic]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    battles: u32,
    /// `persona`, a reward model's Hub name or folder, a spec file with an `endpoint`, or a
    /// submission that has a reward model [default: the platform's judge endpoint]
    #[arg(long, value_name = "JUDGE")]
    judge: Option<String>,
    #[command(flatten)]
    files: ChatFiles,
}

#[derive(Default, Serialize)]
struct Summary {
    counted: u32,
    /// The judge's answer named no winner, or it gave none.
    unreadable: u32,
    /// A reply, or the judge, failed.
    void: u32,
    leaderboard: LeaderboardResponse,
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

/// Ends with the board of its own judge.
async fn play(client: &mut ArenaClient, run: Run) -> anyhow::Result<Summary> {
    let choice = judge::read(run.judge.as_deref())?;
    let is_persona = judge::is_persona(&choice);
    let mut chats = run.files.read(is_persona, |all| all)?;
    // For `persona`, the platform picks from the scorer's.
    if chats.is_empty() && !is_persona {
        chats = tiltyard_formats::chats::built_in();
    }
    let mut name = String::new();
    judge::until_ready(async || {
        let prepared = answer(client.prepare_judge(choice.clone()).await)?;
        name = prepared.name;
        Ok(prepared.awaited)
    })
    .await?;
    note(&format!("The judge is {name}."));
    // Each run goes on where the board left off, so that short runs do not all use the same chats.
    let before = board(client, &name).await?.votes;

    let (mut summary, mut fruitless) = (Summary::default(), 0);
    for (number, place) in (1..=run.battles).zip(before..) {
        let request = JudgeBattleRequest {
            judge_submission_id: choice.judge_submission_id.clone(),
            judge: choice.judge.clone(),
            submission_ids: run.ids.clone(),
            ..on_chat(&chats, place)
        };
        fruitless += 1;
        let outcome = match client.judge_battle(request).await.map(Response::into_inner) {
            Ok(JudgeBattleResponse { judge, .. }) if judge != name => bail!(
                "the judge has changed during the run, and is now {judge}; run again to go on with that one"
            ),
            Ok(JudgeBattleResponse { unreadable_answer: Some(answer), .. }) => {
                summary.unreadable += 1;
                format!("the judge named no winner: {answer:?}")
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
    Ok(Summary { leaderboard: board(client, &name).await?, ..summary })
}

/// A battle on the chat at that place, going round `chats`, or round the scorer's if there are none.
fn on_chat(chats: &[Conversation], place: u64) -> JudgeBattleRequest {
    let Some(index) = place.checked_rem(chats.len() as u64) else {
        return JudgeBattleRequest { persona_chat: place, ..JudgeBattleRequest::default() };
    };
    let Conversation { chat, truth, other_truths } = chats[index as usize].clone();
    JudgeBattleRequest {
        conversation: Some(chat.into()),
        truth: truth.unwrap_or_default(),
        other_truths,
        ..JudgeBattleRequest::default()
    }
}

/// Empty before the judge's first verdict.
async fn board(client: &mut ArenaClient, judge: &str) -> anyhow::Result<LeaderboardResponse> {
    let (board, judge) = (Board::Judged.into(), judge.to_owned());
    match client.leaderboard(LeaderboardRequest { board, judge, ..Default::default() }).await {
        Ok(response) => Ok(response.into_inner()),
        Err(status) if status.code() == Code::NotFound => Ok(LeaderboardResponse::default()),
        Err(status) => Err(explain(status)),
    }
}

fn describe(judged: &JudgeBattleResponse) -> String {
    let replies = judged.battle.iter().flat_map(|battle| &battle.replies);
    let mut models = Vec::from_iter(replies.map(|reply| reply.submission_id.as_str()));
    if judged.winner() == Winner::B {
        models.reverse();
    }
    models.join(if judged.winner() == Winner::Tie { " tied with " } else { " beat " })
}
