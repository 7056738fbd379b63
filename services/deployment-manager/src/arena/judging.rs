//! Battles that a model decides.

use tiltyard_domain::{
    arena::{
        Board, Winner, conversations::OTHER_TRUTHS_MAX, judge::Identity, ledger::Origin, verdict,
    },
    chat::ChatRequest,
    failure::Failure,
    id::SubmissionId,
};
use tiltyard_serving::Ranking;
use tiltyard_wire::{
    arena::{self, JudgeBattleRequest, JudgeBattleResponse, JudgedChat},
    internal::JudgeQuestion,
};
use tonic::Status;

use super::{
    Arena,
    battle::REPLY_LIMIT,
    judges::{Judge, ScorerJudge},
};
use crate::error::to_status;

/// A truth is one short statement, which an NLI model reads beside each passage of a reply.
const TRUTH_MAX_BYTES: usize = 1000;

/// A winner, or the answer that named none.
type Ruling = Result<Winner, String>;

pub(super) struct Judgement {
    /// Of who ruled, since a folder can be trained again at any time.
    pub(super) identity: Identity,
    pub(super) ruling: Ruling,
    pub(super) was_trained_on: bool,
}

impl Arena {
    pub(super) async fn judge_battle(
        &self,
        request: JudgeBattleRequest,
        among: &[SubmissionId],
    ) -> Result<JudgeBattleResponse, Status> {
        let JudgeBattleRequest { conversation, truth, other_truths, persona_chat, .. } = request;
        let judge = self.choose_judge(&request.judge_submission_id, request.judge).await?;
        let chat = JudgedChat { conversation, truth, other_truths };
        // The judge comes first, so that no reply is generated for one that cannot be had.
        let (identity, chat) = self.ready(&judge, chat, persona_chat).await?;
        let board = Board::Judge(self.judge_names.of(&identity).await.map_err(to_status)?);
        let (battle_id, battle) = self.play(&board, chat.conversation.clone(), among, None).await?;

        let replies = [0, 1].map(|side| battle.replies[side].text.as_str());
        let Judgement { identity, ruling, .. } = self.rule(&judge, chat, replies, false).await?;
        let name = match ruling {
            Ok(_) => self.judge_names.claim(&identity).await,
            Err(_) => self.judge_names.of(&identity).await,
        };
        let name = name.map_err(to_status)?;
        if let Ok(winner) = ruling
            && let Some(vote) = battle.vote(&battle_id, winner, Origin::Judge(name.clone()))
        {
            let chosen = judge.chosen(&identity);
            self.agreements.set_judge_of(&name, &chosen).await.map_err(to_status)?;
            self.count(&vote).await?;
        }
        Ok(JudgeBattleResponse {
            battle: Some(battle),
            judge: name,
            winner: ruling.as_ref().map_or(arena::Winner::Unspecified, |&won| won.into()).into(),
            unreadable_answer: ruling.err(),
        })
    }

    /// Who the judge is, and the chat to play: that which was given, or one of the scorer's.
    pub(super) async fn ready(
        &self,
        judge: &Judge,
        given: JudgedChat,
        persona_chat: u64,
    ) -> Result<(Identity, JudgedChat), Status> {
        let judge = match judge {
            Judge::Endpoint(client, _) => return Ok((client.identity(), given)),
            Judge::Deployed(_, identity) => return Ok((identity.clone(), given)),
            Judge::Scorer(judge) => judge,
        };
        let mut question = judge.question();
        match (judge, &given.conversation) {
            (ScorerJudge::Persona, None) => question.persona_chat = Some(persona_chat),
            (ScorerJudge::Persona, Some(_)) => check_truths(&given)?,
            (ScorerJudge::RewardModel(_), _) => {}
        }
        let answer = self.ask_scorer(&question).await?;
        Ok((judge.identity(&answer), answer.chats.into_iter().next().unwrap_or(given)))
    }

    /// With `only_unseen`, it need not rule on a chat that it was trained on.
    pub(super) async fn rule(
        &self,
        judge: &Judge,
        judged: JudgedChat,
        replies: [&str; 2],
        only_unseen: bool,
    ) -> Result<Judgement, Status> {
        let chat = ChatRequest::from(judged.conversation.clone().unwrap_or_default());
        let (identity, ruling, was_trained_on) = match judge {
            Judge::Endpoint(client, _) => {
                let ruling = client.rule_in_both_orders(&chat, replies).await.map_err(to_status)?;
                (client.identity(), ruling, false)
            }
            Judge::Deployed(id, identity) => {
                let ranking = self.rank(id, &chat, replies).await.map_err(to_status)?;
                (identity.clone(), by_score(&ranking.scores), ranking.trained_on)
            }
            Judge::Scorer(judge) => {
                let replies = replies.map(str::to_owned).into();
                let question =
                    JudgeQuestion { chat: Some(judged), replies, only_unseen, ..judge.question() };
                let answer = self.ask_scorer(&question).await?;
                (judge.identity(&answer), by_score(&answer.scores), answer.trained_on)
            }
        };
        Ok(Judgement { identity, ruling, was_trained_on })
    }

    async fn rank(
        &self,
        ranker: &SubmissionId,
        chat: &ChatRequest,
        replies: [&str; 2],
    ) -> Result<Ranking, Failure> {
        Ok(self.route(ranker).await?.rank(chat, &replies, REPLY_LIMIT).await?)
    }
}

pub(crate) fn check_truths(
    JudgedChat { truth, other_truths, .. }: &JudgedChat,
) -> Result<(), Status> {
    Err(Status::invalid_argument(if truth.trim().is_empty() {
        "the persona judge needs a truth with each chat; give one, or leave the chat out to play the scorer's".to_owned()
    } else if other_truths.len() > OTHER_TRUTHS_MAX {
        format!("there are too many other_truths; give at most {OTHER_TRUTHS_MAX}")
    } else if other_truths.iter().chain([truth]).any(|truth| truth.len() > TRUTH_MAX_BYTES) {
        format!("a truth is too long; state one fact in at most {TRUTH_MAX_BYTES} bytes")
    } else {
        return Ok(());
    }))
}

/// Each reply is scored by itself, so their order cannot matter.
fn by_score(scores: &[f32]) -> Ruling {
    let winner = scores.try_into().ok().and_then(verdict::by_score);
    winner.ok_or_else(|| format!("its scores are {scores:?}"))
}
