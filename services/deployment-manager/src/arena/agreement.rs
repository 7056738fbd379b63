//! What boards and experiments say of their judge's agreement with people, and keeping that current.
//!
//! A reward model is checked unasked, when it is looked at and the votes have changed. An endpoint
//! never is: that would cost its owner money, and send voters' chats to whoever named it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tiltyard_domain::preference::Check;
use tiltyard_log::{Unavailable, arena::Agreements};
use tiltyard_wire::{
    arena::{self, Agreement, JudgeCheck, judge::Kind},
    internal::{ChosenJudge, StoredCheck, chosen_judge::Source},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tonic::Status;

use super::{Arena, check::CHECKING};

/// Enough for an interval of about five points, in minutes on a CPU.
const VOTES_UNASKED: usize = 300;
/// A check is made again once the votes have grown by one part in so many.
const GROWTH_PARTS: u64 = 10;
/// Whoever sets off a check waits so long for it.
const FIRST_WAIT: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_mins(10);
const UNCHECKED: &str = "The judge has not been compared with people's votes. An admin can do that \
    with `tiltyard reward check JUDGE --from-votes`.";

#[derive(Default)]
pub(super) struct Upkeep {
    /// By each judge's key.
    attempts: Mutex<HashMap<String, Attempt>>,
    /// The scorer holds few judges at once, so checks take turns.
    turn: tokio::sync::Mutex<()>,
}

enum Attempt {
    Running(watch::Receiver<String>),
    Failed(Instant),
}

#[derive(Default)]
pub(crate) struct KnownAgreement {
    pub(crate) figure: Option<Agreement>,
    /// In words, or why there is no figure. `None` while there is nothing to compare the judge with.
    pub(crate) summary: Option<String>,
}

impl Upkeep {
    fn attempts(&self) -> MutexGuard<'_, HashMap<String, Attempt>> {
        self.attempts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn progress(&self, judge: &ChosenJudge) -> Option<String> {
        match self.attempts().get(&Agreements::key(judge))? {
            Attempt::Running(progress) => Some(progress.borrow().clone()),
            Attempt::Failed(_) => None,
        }
    }

    /// `None` if a check of that judge is running, or has lately failed.
    fn begin(&self, judge: &ChosenJudge) -> Option<watch::Sender<String>> {
        let (mut attempts, key) = (self.attempts(), Agreements::key(judge));
        attempts.retain(|_, it| !matches!(it, Attempt::Failed(at) if at.elapsed() > RETRY_AFTER));
        let (progress, watched) = watch::channel(CHECKING.to_owned());
        let is_new = !attempts.contains_key(&key);
        attempts.entry(key).or_insert(Attempt::Running(watched));
        is_new.then_some(progress)
    }

    fn end(&self, judge: &ChosenJudge, result: Result<(), Status>) {
        let key = Agreements::key(judge);
        match result {
            Ok(()) => self.attempts().remove(&key),
            Err(error) => {
                tracing::warn!(judge.name, cause = error.message(), "cannot check a judge");
                self.attempts().insert(key, Attempt::Failed(Instant::now()))
            }
        };
    }
}

impl Arena {
    pub(super) async fn agreement_of_board(
        self: &Arc<Self>,
        board: &str,
    ) -> Result<KnownAgreement, Unavailable> {
        let Some(judge) = self.agreements.judge_of(board).await? else {
            return Ok(KnownAgreement::default());
        };
        self.refresh_agreement(&judge).await?;
        self.known_agreement(&judge).await
    }

    pub(crate) async fn known_agreement(
        &self,
        judge: &ChosenJudge,
    ) -> Result<KnownAgreement, Unavailable> {
        let progress = self.agreement_upkeep.progress(judge);
        let check = self.agreements.of(judge).await?.and_then(|stored| stored.check);
        let summary = match (check, progress) {
            (Some(JudgeCheck { unseen: None, .. }) | None, Some(progress)) => {
                Some(format!("{progress}. Look again for the result."))
            }
            (Some(check), _) => Some(Check::from(check).summary_of_votes()),
            // `persona` cannot be, since votes have no truths.
            (None, None) if judge.source.is_none() => None,
            (None, None) => (self.battles.ever_kept().await? > 0).then(|| UNCHECKED.to_owned()),
        };
        Ok(KnownAgreement {
            figure: check.and_then(|check| check.unseen),
            summary: summary.filter(|summary| !summary.is_empty()),
        })
    }

    /// Starts a check if one is due. Says how far it has come, unless it is over.
    pub(crate) async fn refresh_agreement(
        self: &Arc<Self>,
        judge: &ChosenJudge,
    ) -> Result<Option<String>, Unavailable> {
        if matches!(judge.source, Some(Source::RewardModel(_) | Source::SubmissionId(_)))
            && is_due(self.agreements.of(judge).await?, self.votes_now().await?)
            && let Some(progress) = self.agreement_upkeep.begin(judge)
        {
            let (arena, judge) = (Arc::clone(self), judge.clone());
            let check = tokio::spawn(async move {
                arena.agreement_upkeep.end(&judge, arena.check_unasked(&judge, &progress).await);
            });
            timeout(FIRST_WAIT, check).await.ok();
        }
        Ok(self.agreement_upkeep.progress(judge))
    }

    async fn check_unasked(
        &self,
        chosen: &ChosenJudge,
        progress: &watch::Sender<String>,
    ) -> Result<(), Status> {
        let _turn = self.agreement_upkeep.turn.lock().await;
        let judge = match chosen.source.clone() {
            Some(Source::SubmissionId(id)) => self.deployed_judge(&id).await?,
            Some(Source::RewardModel(name)) => {
                let named = arena::Judge { kind: Some(Kind::RewardModel(name)) };
                self.choose_judge("", Some(named)).await?
            }
            Some(Source::EndpointModel(_)) | None => return Ok(()),
        };
        let identity = self.identify_for_check(&judge).await?;
        if judge.chosen(&identity).fingerprint != chosen.fingerprint {
            return Err(Status::failed_precondition("its folder now holds another judge"));
        }
        self.check_judge(&judge, &identity, VOTES_UNASKED, progress).await.map(drop)
    }
}

fn is_due(stored: Option<StoredCheck>, now: StoredCheck) -> bool {
    stored.map_or(now.texts > 0, |then| {
        now.voided != then.voided || now.texts > then.texts + then.texts / GROWTH_PARTS
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_is_due_when_the_votes_have_grown_by_a_tenth_or_a_voter_is_voided() {
        let votes = |texts, voided| StoredCheck { check: None, texts, voided };
        assert_eq!([0, 1].map(|texts| is_due(None, votes(texts, 0))), [false, true]);
        let since_100 = |now| is_due(Some(votes(100, 0)), now);
        assert_eq!(
            [votes(110, 0), votes(111, 0), votes(100, 7)].map(since_100),
            [false, true, true]
        );
    }
}
