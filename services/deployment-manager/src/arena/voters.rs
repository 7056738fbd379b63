//! What an admin can do about one voter: discount their votes, or erase their text.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use tiltyard_domain::{
    arena::ledger::{Origin, Voter},
    text::excerpt,
};
use tiltyard_log::Erasures;
use tiltyard_wire::{
    arena::{Battle, EraseVoterResponse, VoidVoterResponse, Voiding},
    internal::Erasure,
    to_proto_time,
};
use tonic::Status;

use super::Arena;
use crate::{access::Caller, error::to_status};

/// What the vote log has of one voter.
#[derive(Default)]
struct Trail {
    votes: u64,
    /// The ids of those that the arena played.
    battles: HashSet<String>,
}

impl Arena {
    pub(super) async fn void(
        &self,
        admin: &Caller,
        typed: &str,
        undo: bool,
    ) -> Result<VoidVoterResponse, Status> {
        let (voter, Trail { votes, .. }) =
            self.find_voter(typed).await?.ok_or_else(|| unknown(typed, "vote"))?;
        let (actor, time) = (admin.name.to_string(), Some(to_proto_time(Timestamp::now())));
        self.votes
            .void(Voiding { voter: voter.0, undone: undo, actor, time })
            .await
            .map_err(to_status)?;
        Ok(VoidVoterResponse { voter: voter.to_string(), votes })
    }

    pub(super) async fn erase(
        &self,
        admin: &Caller,
        typed: &str,
    ) -> Result<EraseVoterResponse, Status> {
        let (voters, Trail { battles, .. }) = match self.find_voter(typed).await? {
            Some((voter, trail)) => (vec![voter], trail),
            // They may have only started battles, or given feedback.
            None => (Voter::meant_by(typed), Trail::default()),
        };
        let wrote = |user: &str| Voter::meant_by(user).iter().any(|it| voters.contains(it));
        if !self.feedback.allows_erasing()
            && self.feedback.count_of(wrote).await.map_err(to_status)? > 0
        {
            return Err(Status::failed_precondition(
                "they have feedback in a stream that version 0.1.0 created, from which NATS erases nothing; \
                 make a backup, restore it into an empty log, and run this again",
            ));
        }

        let (actor, time) = (admin.name.to_string(), Some(to_proto_time(Timestamp::now())));
        let order = Erasure { voter: voters[0].0, actor, time, ..Erasure::default() };
        let erasures = Erasures::open(&self.bus).await.map_err(to_status)?;
        let is_theirs = |id: &str, battle: &Battle| {
            battles.contains(id) || battle.started_by.is_some_and(|it| voters.contains(&Voter(it)))
        };
        let erased = EraseVoterResponse {
            battles: self.battles.erase(&erasures, &order, is_theirs).await.map_err(to_status)?
                as u64,
            feedback: self.feedback.erase(&erasures, &order, wrote).await.map_err(to_status)?
                as u64,
        };
        if erased == EraseVoterResponse::default() && battles.is_empty() {
            return Err(unknown(typed, "battle or feedback"));
        }
        Ok(erased)
    }

    /// The one who has votes, of those whom `typed` could mean.
    async fn find_voter(&self, typed: &str) -> Result<Option<(Voter, Trail)>, Status> {
        let (meant, mut trails) = (Voter::meant_by(typed), BTreeMap::<_, Trail>::new());
        let mut batches = pin!(self.votes.scan());
        while let Some(batch) = batches.try_next().await.map_err(to_status)? {
            for vote in batch {
                let Some(voter) = vote.voter().filter(|voter| meant.contains(voter)) else {
                    continue;
                };
                let trail = trails.entry(voter).or_default();
                trail.votes += 1;
                trail
                    .battles
                    .extend(matches!(vote.origin, Origin::Voter(..)).then_some(vote.battle_id));
            }
        }
        if trails.len() > 1 {
            let hashes =
                trails.iter().map(|(voter, trail)| format!("{voter} ({} votes)", trail.votes));
            return Err(Status::invalid_argument(format!(
                "several voters have that name, the developer's hash being {}; give one of {}",
                Voter::developer(typed),
                Vec::from_iter(hashes).join(", ")
            )));
        }
        Ok(trails.pop_first())
    }
}

fn unknown(typed: &str, what: &str) -> Status {
    Status::not_found(format!(
        "there is no {what} of {:?}; give a hash from the voter column of `tiltyard arena export`, \
         a developer, a name that an admin voted for, or FEED/NAME. Feedback goes by its user_id",
        excerpt(typed)
    ))
}
