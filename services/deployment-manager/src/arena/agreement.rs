//! What boards and experiments say of their judge's agreement with people, and keeping that current.
//!
//! A reward model is checked unasked, when it is looked at and the votes have changed. An endpoint
//! never is: that would cost its owner money, and send voters' chats to whoever named it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tiltyard_domain::{arena::judge::PERSONA, preference::JudgeCheck};
use tiltyard_log::{Unavailable, arena::Agreements};
use tiltyard_wire::{
    arena::{self, Agreement, judge::Kind},
    internal::{ChosenJudge, StoredCheck, VotesMark, chosen_judge::Source},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tonic::{Code, Status};

use super::{Arena, check::CHECKING};

/// Enough for an interval of about five points, in minutes on a CPU.
const VOTES_UNASKED: u32 = 300;
/// A check is made again once there is a new vote for each so many that it rests on.
const VOTES_PER_NEW_ONE: u64 = 4;
/// Whoever sets off a check waits so long for it.
const FIRST_WAIT: Duration = Duration::from_secs(3);
/// A judge rests so many times as long as its check took, so that readers cannot keep it busy.
const REST_FACTOR: u32 = 4;
const REST_AFTER_FAILURE: Duration = Duration::from_mins(10);
/// After its folder has been trained again, or its submission has stopped.
const REST_WHEN_GONE: Duration = Duration::from_hours(24);
const UNCHECKED: &str = "The judge has not been compared with people's votes. An admin can do that \
    with `tiltyard reward check JUDGE --from-votes`.";
const UNFINISHED: &str = "The judge's comparison with people's votes had not ended. Look again, or \
    wait for it with `tiltyard reward check JUDGE --from-votes`.";

#[derive(Default)]
pub(super) struct Upkeep {
    /// By each judge's key.
    attempts: Mutex<HashMap<String, Attempt>>,
    /// The scorer holds few judges at once, so checks take turns.
    turn: tokio::sync::Mutex<()>,
}

enum Attempt {
    Running(watch::Receiver<String>),
    RestingUntil(Instant),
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
            Attempt::RestingUntil(_) => None,
        }
    }

    /// `None` if that judge is being checked, or is resting.
    fn begin(&self, judge: &ChosenJudge) -> Option<watch::Sender<String>> {
        let (mut attempts, key) = (self.attempts(), Agreements::key(judge));
        attempts.retain(|_, it| !matches!(it, Attempt::RestingUntil(end) if *end < Instant::now()));
        let (progress, watched) = watch::channel(CHECKING.to_owned());
        let is_new = !attempts.contains_key(&key);
        attempts.entry(key).or_insert(Attempt::Running(watched));
        is_new.then_some(progress)
    }

    /// `result` is how long the check took.
    fn end(&self, judge: &ChosenJudge, result: Result<Duration, Status>) {
        let rest = result.map(|took| took * REST_FACTOR).unwrap_or_else(|error| {
            tracing::warn!(judge.name, cause = error.message(), "cannot check a judge");
            let is_gone = error.code() == Code::FailedPrecondition;
            if is_gone { REST_WHEN_GONE } else { REST_AFTER_FAILURE }
        });
        self.attempts()
            .insert(Agreements::key(judge), Attempt::RestingUntil(Instant::now() + rest));
    }
}

impl Arena {
    pub(super) async fn agreement_of_board(
        self: &Arc<Self>,
        board: &str,
    ) -> Result<KnownAgreement, Unavailable> {
        let unknown = || ChosenJudge { name: board.to_owned(), ..ChosenJudge::default() };
        let judge = self.agreements.judge_of(board).await?.unwrap_or_else(unknown);
        self.refresh_agreement(&judge).await?;
        self.known_agreement(&judge).await
    }

    pub(crate) async fn known_agreement(
        &self,
        judge: &ChosenJudge,
    ) -> Result<KnownAgreement, Unavailable> {
        let is_running = self.agreement_upkeep.progress(judge).is_some();
        let check = self.agreements.of(judge).await?.and_then(|stored| stored.check);
        let figure = check.and_then(|check| check.unseen);
        let summary = match check {
            _ if is_running && figure.is_none() => Some(UNFINISHED.to_owned()),
            Some(check) => {
                Some(JudgeCheck::from(check).summary_of_votes()).filter(|it| !it.is_empty())
            }
            // Votes have no truths.
            None if judge.name.split('@').next() == Some(PERSONA) => None,
            None => self.battles.any_has_a_vote().await?.then(|| UNCHECKED.to_owned()),
        };
        Ok(KnownAgreement { figure, summary })
    }

    /// Starts a check if one is due. While the judge's first one runs, says how far that has come.
    pub(crate) async fn refresh_agreement(
        self: &Arc<Self>,
        judge: &ChosenJudge,
    ) -> Result<Option<String>, Unavailable> {
        if !matches!(judge.source, Some(Source::RewardModel(_) | Source::SubmissionId(_))) {
            return Ok(None);
        }
        let stored = self.agreements.of(judge).await?;
        if is_due(stored.unwrap_or_default(), self.votes.mark().await?)
            && self.battles.any_has_a_vote().await?
            && let Some(progress) = self.agreement_upkeep.begin(judge)
        {
            let window = stored.map_or(VOTES_UNASKED, |stored| stored.window);
            let (arena, judge) = (Arc::clone(self), judge.clone());
            let check = tokio::spawn(async move {
                let result = arena.check_unasked(&judge, window, &progress).await;
                arena.agreement_upkeep.end(&judge, result);
            });
            timeout(FIRST_WAIT, check).await.ok();
        }
        Ok(self.agreement_upkeep.progress(judge).filter(|_| stored.is_none()))
    }

    /// Returns how long the judge was at work.
    async fn check_unasked(
        &self,
        chosen: &ChosenJudge,
        window: u32,
        progress: &watch::Sender<String>,
    ) -> Result<Duration, Status> {
        let _turn = self.agreement_upkeep.turn.lock().await;
        let judge = match chosen.source.clone() {
            Some(Source::SubmissionId(id)) => self.deployed_judge(&id).await?,
            Some(Source::RewardModel(name)) => {
                let named = arena::Judge { kind: Some(Kind::RewardModel(name)) };
                self.choose_judge("", Some(named)).await?
            }
            Some(Source::EndpointModel(_)) | None => return Ok(Duration::ZERO),
        };
        let identity = self.identify_for_check(&judge).await?;
        if judge.chosen(&identity).fingerprint != chosen.fingerprint {
            return Err(Status::failed_precondition("its folder now holds another judge"));
        }
        let began = Instant::now();
        self.check_judge(&judge, &identity, window, progress).await.map(|_| began.elapsed())
    }
}

fn is_due(stored: StoredCheck, now: VotesMark) -> bool {
    let then = stored.mark.unwrap_or_default();
    let pairs = stored.check.and_then(|check| check.unseen).map_or(0, |unseen| unseen.pairs);
    now.voided != then.voided
        || now.by_people > then.by_people + u64::from(pairs) / VOTES_PER_NEW_ONE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_is_due_when_new_votes_could_move_its_figure_or_a_voter_is_voided() {
        let mark = |by_people, voided| VotesMark { by_people, voided };
        let resting_on = |pairs| {
            let unseen = Some(Agreement { pairs, ..Agreement::default() });
            let check = Some(arena::JudgeCheck { unseen, ..Default::default() });
            StoredCheck { check, mark: Some(mark(9000, 0)), window: VOTES_UNASKED }
        };
        assert_eq!([0, 1].map(|it| is_due(StoredCheck::default(), mark(it, 0))), [false, true]);
        let since = |now| is_due(resting_on(100), now);
        assert_eq!([mark(9025, 0), mark(9026, 0), mark(9000, 7)].map(since), [false, true, true]);
        assert!(is_due(resting_on(0), mark(9001, 0)), "it was trained on all the others");
    }
}
