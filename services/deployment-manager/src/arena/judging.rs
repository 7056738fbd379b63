//! Battles that a model decides.

use futures_util::future::try_join;
use tiltyard_domain::{
    arena::{Board, Winner, ledger::Origin, verdict},
    chat::ChatRequest,
    failure::Failure,
    id::SubmissionId,
    submission::{self, Submission},
    text::excerpt,
};
use tiltyard_judge::Judge;
use tiltyard_wire::arena::{self, JudgeBattleRequest, JudgeBattleResponse};
use tonic::Status;

use super::{Arena, battle::REPLY_LIMIT};
use crate::{error::to_status, grpc::parse_id};

const VERDICT_MAX_TOKENS: u32 = 400;

enum Bench<'a> {
    Endpoint(&'a Judge),
    /// Whatever ranks this submission's own candidates.
    Ranker(Box<Submission>),
}

/// A winner, or the answer that named none.
type Ruling = Result<Winner, String>;

impl Arena {
    pub(super) async fn judge_battle(
        &self,
        request: JudgeBattleRequest,
        among: &[SubmissionId],
    ) -> Result<JudgeBattleResponse, Status> {
        let JudgeBattleRequest { conversation, judge_submission_id: id, .. } = request;
        let ranker = (!id.is_empty()).then(|| parse_id(&id)).transpose()?;
        let bench = self.bench(ranker).await?;
        let judge = match &bench {
            Bench::Endpoint(judge) => judge.name().to_owned(),
            Bench::Ranker(ranker) => name(ranker),
        };
        let (battle_id, battle) =
            self.play(&Board::Judge(judge.clone()), conversation, among, None).await?;
        let chat = ChatRequest::from(battle.conversation.clone().unwrap_or_default());
        let replies = [0, 1].map(|side| battle.replies[side].text.as_str());
        let ruling = match &bench {
            Bench::Endpoint(judge) => ask(judge, &chat, replies).await,
            Bench::Ranker(ranker) => self.rank(ranker, &chat, replies).await,
        };
        let ruling = ruling.map_err(to_status)?;
        if let Ok(winner) = ruling
            && let Some(vote) = battle.vote(&battle_id, winner, Origin::Judge(judge.clone()))
        {
            self.count(&vote).await?;
        }
        Ok(JudgeBattleResponse {
            battle: Some(battle),
            judge,
            winner: ruling.as_ref().map_or(arena::Winner::Unspecified, |&won| won.into()).into(),
            unreadable_answer: ruling.err(),
        })
    }

    async fn bench(&self, ranker: Option<SubmissionId>) -> Result<Bench<'_>, Status> {
        let Some(id) = ranker else {
            return self.judge.as_ref().map(Bench::Endpoint).ok_or_else(|| {
                Status::failed_precondition(
                    "there is no judge; name a deployed submission with --judge, or start \
                     the platform with TILTYARD_JUDGE_URL and TILTYARD_JUDGE_MODEL",
                )
            });
        };
        let submission = self.bus.events.submission(&id).await.map_err(to_status)?;
        match submission.status {
            submission::Status::Deployed => Ok(Bench::Ranker(Box::new(submission))),
            status => Err(Status::failed_precondition(format!(
                "the judge {id} is {status}; name a deployed submission"
            ))),
        }
    }

    /// Each reply is scored by itself, so their order cannot matter.
    async fn rank(
        &self,
        ranker: &Submission,
        chat: &ChatRequest,
        replies: [&str; 2],
    ) -> Result<Ruling, Failure> {
        let client = self.cluster.client(&ranker.accepted.id.service()).await?;
        Ok(Ok(verdict::by_score(client.rank(chat, replies, REPLY_LIMIT).await?)))
    }
}

fn name(ranker: &Submission) -> String {
    match &ranker.accepted.spec.reward {
        Some(reward) => format!("reward model {reward}"),
        None => format!("likelihood under {}", ranker.accepted.id),
    }
}

async fn ask(judge: &Judge, chat: &ChatRequest, [a, b]: [&str; 2]) -> Result<Ruling, Failure> {
    let in_order = async |replies| {
        let case = verdict::case(chat, replies);
        let answer = judge.ask(verdict::INSTRUCTIONS, &case, VERDICT_MAX_TOKENS).await?;
        Ok::<_, Failure>(verdict::read(&answer).ok_or_else(|| excerpt(&answer)))
    };
    let (forwards, backwards) = try_join(in_order([a, b]), in_order([b, a])).await?;
    Ok(forwards.and_then(|forwards| Ok(verdict::of_both_orders(forwards, backwards?))))
}
