//! The arena's gRPC API.

use std::sync::Arc;

use futures_util::{TryStreamExt, stream::BoxStream};
use tiltyard_domain::{
    arena::{
        Board,
        ledger::{Role, Voter},
    },
    event::Event,
    id::SubmissionId,
    submission::Refusal,
};
use tiltyard_log::LogError;
use tiltyard_wire::arena::{arena_service_server::ArenaService, *};
use tonic::{Request, Response, Status};

use super::{
    Arena,
    battle::Starter,
    champion::Champion,
    disclosure::judge_for,
    feed,
    voting::{self, UNKNOWN_BATTLE},
};
use crate::{
    access::{Access, Caller},
    error::{Answer, parse_id, to_status},
};

const COMPARED_MAX: usize = 100;

pub(crate) struct Api {
    pub(crate) access: Access,
    pub(crate) arena: Arc<Arena>,
}

#[tonic::async_trait]
impl ArenaService for Api {
    type CheckJudgeStream = BoxStream<'static, Result<CheckJudgeResponse, Status>>;
    type ExportVotesStream = BoxStream<'static, Result<ExportVotesResponse, Status>>;

    async fn start_battle(
        &self,
        request: Request<StartBattleRequest>,
    ) -> Answer<StartBattleResponse> {
        let (caller, StartBattleRequest { mut conversation, voter, submission_ids }) =
            self.access.open(request).await?;
        let (starter, role) = voter_of(&caller, &voter)?;
        let named = named_models(&caller, &submission_ids)?;
        if role == Role::Guest {
            self.arena.check_room_for_guests().await?;
        }
        if role != Role::Admin {
            let limit = self.arena.settings.battles_per_minute;
            if self.arena.battle_limit.charge(&starter).is_err() {
                return Err(Status::resource_exhausted(format!(
                    "a voter may start {limit} battles a minute; slow down"
                )));
            }
            conversation.iter_mut().for_each(|chat| chat.seed = None);
        }
        let developer = (!caller.is_admin && !caller.is_guest).then_some(&caller.name);
        let starter = Some(Starter { voter: starter, role, developer });
        let (battle_id, battle) =
            self.arena.play(&Board::Human, conversation, &named, starter).await?;
        let [a, b] = [0, 1].map(|side| battle.replies[side].clone());
        Ok(Response::new(StartBattleResponse {
            battle_id,
            conversation_cut: a.dropped.or(b.dropped).is_some(),
            hit_limit_a: a.hit_limit,
            hit_limit_b: b.hit_limit,
            reply_a: a.text,
            reply_b: b.text,
        }))
    }

    async fn vote(&self, request: Request<VoteRequest>) -> Answer<VoteResponse> {
        let (caller, request) = self.access.open(request).await?;
        let voter = voter_of(&caller, &request.voter)?;
        if caller.is_guest {
            self.arena.check_room_for_guests().await?;
        }
        let ballot =
            self.arena.ballot(&request.battle_id, voting::winner(request.winner())?, voter);
        let (vote, battle) =
            ballot.await.map_err(to_status)?.ok_or_else(|| Status::not_found(UNKNOWN_BATTLE))?;
        for id in vote.models.iter().filter(|_| !caller.is_admin) {
            let submission = self.arena.bus.events.submission(id).await.map_err(to_status)?;
            if caller.may_act_for(&submission.accepted.developer) {
                return Err(Status::permission_denied(
                    "one of your own models is in that battle; start another",
                ));
            }
        }
        let counted = self.arena.count(&vote).await?;
        let [model_a, model_b] = vote.models.map(|id| id.to_string());
        let [dropped_a, dropped_b] = [0, 1].map(|side| battle.replies[side].dropped);
        Ok(Response::new(VoteResponse { counted, model_a, model_b, dropped_a, dropped_b }))
    }

    async fn leaderboard(
        &self,
        request: Request<LeaderboardRequest>,
    ) -> Answer<LeaderboardResponse> {
        let (caller, request) = self.access.open(request).await?;
        let board = self.arena.board(request.board(), &request.judge).await?;
        let mut shown =
            self.arena.leaderboard(&caller, &board, request).await.map_err(to_status)?;
        if let Some(judge) = board.judge() {
            let known = self.arena.agreement_of_board(judge).await.map_err(to_status)?;
            (shown.agreement, shown.agreement_summary) = (known.figure, known.summary);
        }
        Ok(Response::new(shown))
    }

    async fn head_to_head(
        &self,
        request: Request<HeadToHeadRequest>,
    ) -> Answer<HeadToHeadResponse> {
        let (caller, request) = self.access.open(request).await?;
        if !(2..=COMPARED_MAX).contains(&request.submission_ids.len()) {
            return Err(Status::invalid_argument(format!("name 2 to {COMPARED_MAX} submissions")));
        }
        let ids = parse_ids(&request.submission_ids)?;
        let board = self.arena.board(request.board(), &request.judge).await?;
        let matchups = self.arena.head_to_head(&board, &ids).await.map_err(to_status)?;
        Ok(Response::new(HeadToHeadResponse {
            matchups,
            judge: board.judge().map(|it| judge_for(&caller, it)),
        }))
    }

    async fn rating_history(
        &self,
        request: Request<RatingHistoryRequest>,
    ) -> Answer<RatingHistoryResponse> {
        let (caller, request) = self.access.open(request).await?;
        let id = parse_id(&request.submission_id)?;
        let board = self.arena.board(request.board(), &request.judge).await?;
        let points = self.arena.rating_history(&board, &id).await.map_err(to_status)?;
        Ok(Response::new(RatingHistoryResponse {
            points,
            judge: board.judge().map(|it| judge_for(&caller, it)),
        }))
    }

    async fn cast_votes(&self, request: Request<CastVotesRequest>) -> Answer<CastVotesResponse> {
        let CastVotesRequest { feed, batch } = self.access.open_as_admin(request).await?;
        let batch = batch.unwrap_or_default();
        feed::check_batch(&feed, &batch).map_err(Status::invalid_argument)?;
        let receipt = self.arena.take(&feed, batch).await.map_err(to_status)?;
        Ok(Response::new(CastVotesResponse { receipt: Some(receipt) }))
    }

    async fn prepare_judge(
        &self,
        request: Request<PrepareJudgeRequest>,
    ) -> Answer<PrepareJudgeResponse> {
        let request = self.access.open_as_admin(request).await?;
        self.arena.prepare_judge(request).await.map(Response::new)
    }

    async fn judge_battle(
        &self,
        request: Request<JudgeBattleRequest>,
    ) -> Answer<JudgeBattleResponse> {
        let request = self.access.open_as_admin(request).await?;
        let among = parse_ids(&request.submission_ids)?;
        self.arena.judge_battle(request, &among).await.map(Response::new)
    }

    async fn check_judge(
        &self,
        request: Request<CheckJudgeRequest>,
    ) -> Answer<Self::CheckJudgeStream> {
        let (caller, request) = self.access.open(request).await?;
        caller.must_be_admin()?;
        let judge = self.arena.choose_judge(&request.judge_submission_id, request.judge).await?;
        let progress = Arc::clone(&self.arena).check_on_request(judge);
        Ok(Response::new(self.access.while_valid(&caller, progress)))
    }

    async fn export_votes(
        &self,
        request: Request<ExportVotesRequest>,
    ) -> Answer<Self::ExportVotesStream> {
        let (caller, request) = self.access.open(request).await?;
        caller.must_be_admin()?;
        let board = self.arena.board(request.board(), &request.judge).await?;
        let chunks = Arc::clone(&self.arena).export(board, request.format());
        Ok(Response::new(self.access.while_valid(&caller, chunks.map_err(to_status))))
    }

    async fn pin(&self, request: Request<PinRequest>) -> Answer<PinResponse> {
        let (caller, PinRequest { submission_id, pinned }) = self.access.open(request).await?;
        caller.must_be_admin()?;
        let (id, events) = (parse_id(&submission_id)?, &self.arena.bus.events);
        let actor = caller.name.to_string();
        let pin = events.append_as(&actor, &id, None, |_| Ok(Event::PinChanged { pinned }));
        let submission = match pin.await {
            Err(LogError::Refused(Refusal::Redundant)) => events.submission(&id).await,
            Err(LogError::Refused(_)) => {
                return Err(Status::failed_precondition(format!("{id} is torndown; resubmit it")));
            }
            result => result.map(|(_, submission)| submission),
        };
        let record = self.arena.record(&submission.map_err(to_status)?).await.map_err(to_status)?;
        Ok(Response::new(PinResponse { record: Some(record) }))
    }

    async fn promote(&self, request: Request<PromoteRequest>) -> Answer<PromoteResponse> {
        let (caller, PromoteRequest { submission_id, automatic }) =
            self.access.open(request).await?;
        caller.must_be_admin()?;
        match (submission_id.as_str(), automatic) {
            ("", true) => self.arena.end_promotion(&caller).await.map_err(to_status)?,
            (id, false) => self.arena.promote(&caller, id).await?,
            (_, true) => {
                return Err(Status::invalid_argument("give submission_id or automatic, not both"));
            }
        }
        let Champion { id, reason } = self.arena.review_title().await.map_err(to_status)?;
        let champion = id.map(|id| id.to_string());
        Ok(Response::new(PromoteResponse { champion, champion_reason: reason }))
    }

    async fn void_voter(&self, request: Request<VoidVoterRequest>) -> Answer<VoidVoterResponse> {
        let (caller, VoidVoterRequest { voter, undo }) = self.access.open(request).await?;
        caller.must_be_admin()?;
        self.arena.void(&caller, &voter, undo).await.map(Response::new)
    }

    async fn erase_voter(&self, request: Request<EraseVoterRequest>) -> Answer<EraseVoterResponse> {
        let (caller, EraseVoterRequest { voter }) = self.access.open(request).await?;
        caller.must_be_admin()?;
        self.arena.erase(&caller, &voter).await.map(Response::new)
    }
}

fn voter_of(caller: &Caller, named: &str) -> Result<(Voter, Role), Status> {
    let own = caller.name.to_string();
    match named {
        "" if caller.is_guest => Ok((Voter::named(&own), Role::Guest)),
        "" if caller.is_admin => Ok((Voter::developer(&own), Role::Admin)),
        "" => Ok((Voter::developer(&own), Role::Member)),
        name if caller.is_admin => Ok((Voter::named(name), Role::Member)),
        _ => Err(Status::permission_denied("only admins vote for others; leave voter out")),
    }
}

/// Whoever chooses the models is half way to knowing whose reply is whose.
fn named_models(caller: &Caller, ids: &[String]) -> Result<Vec<SubmissionId>, Status> {
    match ids {
        [] => Ok(Vec::new()),
        _ if !caller.is_admin => {
            Err(Status::permission_denied("only admins name a battle's models; leave them out"))
        }
        [a, b] if a != b => parse_ids(ids),
        _ => Err(Status::invalid_argument("name two different models for a battle, or none")),
    }
}

fn parse_ids(ids: &[String]) -> Result<Vec<SubmissionId>, Status> {
    ids.iter().map(|id| parse_id(id)).collect()
}
