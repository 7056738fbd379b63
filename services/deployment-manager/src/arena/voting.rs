//! Votes on the battles that the arena played.

use jiff::{SignedDuration, Timestamp};
use tiltyard_domain::arena::{
    Winner,
    ledger::{Origin, Refusal, Role, Vote, Voter},
};
use tiltyard_log::{Delivery, LogError, Unavailable, arena::VoteLog};
use tiltyard_wire::arena::{self, Battle, Board};
use tonic::Status;

use super::Arena;
use crate::error::to_status;

pub(super) const UNKNOWN_BATTLE: &str =
    "no battle that is open to votes has that id; a battle closes after an hour, so start another";
/// After this a developer may read their model's reply, so the battle is blind no longer.
pub(crate) const OPEN_FOR: SignedDuration = SignedDuration::from_hours(1);
pub(super) const NO_WINNER: &str = "the vote names no winner; give a, b or tie";

pub(super) fn winner(winner: arena::Winner) -> Result<Winner, Status> {
    winner.read().ok_or_else(|| Status::invalid_argument(NO_WINNER))
}

impl Arena {
    /// `None` if there is no such battle, or it is not blind: it was played for a judge, or long ago.
    pub(super) async fn ballot(
        &self,
        battle_id: &str,
        winner: Winner,
        (voter, role): (Voter, Role),
    ) -> Result<Option<(Vote, Battle)>, Unavailable> {
        let battle = self.battles.get(battle_id).await?.filter(|one| one.board() == Board::Human);
        let vote =
            battle.as_ref().and_then(|it| it.vote(battle_id, winner, Origin::Voter(voter, role)));
        let open = vote.filter(|vote| Timestamp::now().duration_since(vote.played_at) < OPEN_FOR);
        Ok(open.zip(battle))
    }

    pub(super) async fn check_room_for_guests(&self) -> Result<(), Status> {
        let cast = self.votes.read(|ledger, _| ledger.guest_votes).await.map_err(to_status)?;
        if cast < self.settings.guest_votes {
            return Ok(());
        }
        Err(Status::resource_exhausted(
            "guests have cast all the votes that they may; use a key, or have the operator raise TILTYARD_GUEST_VOTES",
        ))
    }

    /// For a message of the vote log.
    pub(crate) async fn keep_texts(&self, counted: &Delivery) -> Result<(), LogError> {
        for vote in VoteLog::votes_in(counted) {
            self.keep_text(&vote).await?;
        }
        Ok(())
    }

    /// A judge can give any number of verdicts again, so only people's battles are kept.
    async fn keep_text(&self, vote: &Vote) -> Result<(), Unavailable> {
        match vote.voter() {
            Some(_) => self.battles.keep(&vote.battle_id).await,
            None => Ok(()),
        }
    }

    /// Whether it was the battle's first vote.
    pub(super) async fn count(&self, vote: &Vote) -> Result<bool, Status> {
        let verdicts = self.votes.add(std::slice::from_ref(vote), self.settings.votes_per_minute);
        match verdicts.await.map_err(to_status)?.into_iter().find_map(Result::err) {
            None => {
                // So that a backup which is made at once has it. Should this fail, the queue keeps it.
                self.keep_text(vote).await.ok();
                Ok(true)
            }
            Some(refusal @ Refusal::Voided) => Err(Status::permission_denied(refusal.to_string())),
            Some(Refusal::Repeated) => Ok(false),
            Some(refusal @ Refusal::TooFast(_)) => {
                Err(Status::resource_exhausted(refusal.to_string()))
            }
            Some(refusal @ (Refusal::TooLate | Refusal::TooEarly)) => {
                Err(Status::failed_precondition(refusal.to_string()))
            }
        }
    }
}
