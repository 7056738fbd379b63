//! Plays one battle.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use prost::Message;
use tiltyard_domain::{
    arena::{
        Board, Ratings,
        ledger::{Role, Voter},
        matchmaking,
    },
    blend,
    chat::ChatRequest,
    id::{Developer, SubmissionId},
    progress::Report,
    submission::Submission,
};
use tiltyard_log::{LogError, Roster};
use tiltyard_serving::{CallError, Route};
use tiltyard_wire::{
    admin,
    arena::{self, Battle, Reply},
    to_proto_time,
};
use tonic::Status;

use super::{
    Arena,
    field::{self, FieldError},
};
use crate::error::to_status;

pub(super) const REPLY_LIMIT: Duration = Duration::from_mins(5);
/// Far more than any model reads, and well within one message of NATS.
pub(super) const CONVERSATION_MAX_BYTES: usize = 64 << 10;
/// It is kept for ever once it has a vote.
const GUEST_CONVERSATION_MAX_BYTES: usize = 16 << 10;
const PAIRS_TRIED_MAX: usize = 3;

/// The person who starts a battle.
pub(super) struct Starter<'a> {
    pub(super) voter: Voter,
    pub(super) role: Role,
    pub(super) developer: Option<&'a Developer>,
}

impl Arena {
    pub(super) fn takes_traffic(&self, roster: &Roster, submission: &Submission) -> bool {
        blend::takes_traffic(&roster.live, submission, self.settings.floor.safety_floor)
    }

    pub(super) fn contenders(&self, roster: &Roster) -> Vec<SubmissionId> {
        let live = roster.live.values().filter(|submission| self.takes_traffic(roster, submission));
        live.map(|submission| submission.accepted.id.clone()).collect()
    }

    /// Between two of `among`, or of all contenders if that is empty. Also returns the battle's id.
    pub(super) async fn play(
        &self,
        board: &Board,
        conversation: Option<admin::ChatRequest>,
        among: &[SubmissionId],
        starter: Option<Starter<'_>>,
    ) -> Result<(String, Battle), Status> {
        let by_guest = starter.as_ref().is_some_and(|starter| starter.role == Role::Guest);
        let voter = starter.as_ref().and_then(|starter| starter.developer);
        let max_bytes =
            if by_guest { GUEST_CONVERSATION_MAX_BYTES } else { CONVERSATION_MAX_BYTES };
        let conversation =
            check(conversation.unwrap_or_default(), max_bytes).map_err(Status::invalid_argument)?;
        let mut field = self.field(voter, among).await?;
        let ratings = self.standings(board).await.map_err(to_status)?.poll.ratings;

        let (chat, mut failure) = (ChatRequest::from(conversation.clone()), None);
        for _ in 0..PAIRS_TRIED_MAX {
            let Some(pair) = self.pick(board, &field, &ratings).await? else { break };
            let results = join_all(pair.iter().map(|id| self.reply(id, &chat))).await;
            let mut replies = Vec::new();
            for (id, result) in pair.iter().zip(results) {
                match result {
                    Ok(reply) => replies.push(reply),
                    Err(error) => {
                        let line = Report::warning(format!("A battle is void, because {error}"));
                        self.bus.journal.write(&id.service(), line);
                        field.retain(|other| other != id);
                        failure = Some(error);
                    }
                }
            }
            if replies.len() == pair.len() {
                let mut battle = Battle {
                    played_at: Some(to_proto_time(Timestamp::now())),
                    board: arena::Board::from(board).into(),
                    conversation: Some(conversation),
                    replies,
                    started_by: starter.map(|starter| starter.voter.0),
                    by_guest,
                    ..Battle::default()
                };
                return Ok((self.battles.add(&mut battle).await.map_err(to_status)?, battle));
            }
        }
        Err(unplayed(failure, voter.is_some()))
    }

    async fn field(
        &self,
        voter: Option<&Developer>,
        named: &[SubmissionId],
    ) -> Result<Vec<SubmissionId>, Status> {
        let field = self.bus.catalog.read(|roster| {
            // Only admins name models, and naming an endpoint is their word that it may have the chat.
            let may_play = |it: &&Submission| match named {
                [] => self.takes_traffic(roster, it),
                _ => it.is_fit_for_battle(self.settings.floor.safety_floor),
            };
            let live = roster.live.values().filter(may_play);
            field::choose(live.map(|it| (&it.accepted.id, &it.accepted.developer)), voter, named)
        });
        match field.await.map_err(to_status)? {
            Ok(field) => Ok(field),
            Err(FieldError::Absent(id)) => {
                self.bus.events.submission(&id).await.map_err(to_status)?;
                Err(Status::failed_precondition(format!(
                    "{id} takes no traffic; `tiltyard status {id}` says why"
                )))
            }
            Err(FieldError::OnlyOneNamed) => Err(Status::invalid_argument(
                "a battle needs two models; name another, or none to use all",
            )),
        }
    }

    pub(crate) async fn route(&self, id: &SubmissionId) -> Result<Route, LogError> {
        let live = self
            .bus
            .catalog
            .read(|roster| roster.live.get(&id.service()).map(|it| self.router.to(it)));
        live.await?.ok_or_else(|| LogError::NotFound(id.to_string()))
    }

    /// Returns the ids of the next two to meet.
    async fn pick(
        &self,
        board: &Board,
        field: &[SubmissionId],
        ratings: &Ratings,
    ) -> Result<Option<[SubmissionId; 2]>, Status> {
        let likely = self.bus.catalog.read(|roster| {
            let is_loaded = |id: &SubmissionId| {
                roster
                    .live
                    .get(&id.service())
                    .is_some_and(|it| self.router.is_loaded(&roster.live, it))
            };
            matchmaking::favour_loaded(field, is_loaded, rand::random())
        });
        let likely = likely.await.map_err(to_status)?;
        let pick = match board {
            Board::Human => matchmaking::pick,
            Board::Judge(_) => matchmaking::pick_for_a_judge,
        };
        let names = Vec::from_iter(likely.iter().map(|id| id.as_str()));
        Ok(pick(&names, ratings, rand::random()).map(|pair| pair.map(|at| likely[at].clone())))
    }

    async fn reply(&self, id: &SubmissionId, chat: &ChatRequest) -> Result<Reply, CallError> {
        let route = self.route(id).await.map_err(|error| CallError::Unavailable(error.into()))?;
        let reply = route.chat(chat, REPLY_LIMIT).await?;
        Ok(Reply {
            submission_id: id.to_string(),
            text: reply.model_output,
            dropped: (!reply.dropped.is_nothing()).then(|| reply.dropped.into()),
            hit_limit: reply.hit_limit,
        })
    }
}

pub(super) fn check(
    conversation: admin::ChatRequest,
    max_bytes: usize,
) -> Result<admin::ChatRequest, String> {
    Err(if !conversation.submission_id.is_empty() {
        "a battle has two models, and its conversation none; leave submission_id out".to_owned()
    } else if conversation.chat_history.is_empty() {
        "the conversation has no message; put one in chat_history".to_owned()
    } else if conversation.encoded_len() > max_bytes {
        format!("the conversation is too long; send at most its last {max_bytes} bytes")
    } else {
        return Ok(conversation);
    })
}

/// Which model failed is in that model's log. Here it would give away who is in the next battle.
fn unplayed(last_failure: Option<CallError>, spares_own: bool) -> Status {
    match last_failure {
        None if !spares_own => Status::failed_precondition(
            "a battle needs two models that take traffic; submit or redeploy another, wait for its safety score, or admit an endpoint",
        ),
        None => Status::failed_precondition(
            "a battle needs two models that take traffic and are not the voter's own; submit or redeploy another",
        ),
        Some(error @ CallError::Refused(_)) => Status::invalid_argument(error.to_string()),
        Some(_) => {
            Status::unavailable("a model gave no reply, so the battle is void; try again shortly")
        }
    }
}
