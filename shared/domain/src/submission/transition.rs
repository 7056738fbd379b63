//! The one table of what may follow what. It guards appends and drives replay.

use jiff::Timestamp;

use super::{Evaluation, Share, Status, Submission, Wait, Work};
use crate::{
    event::{Action, Event, Fact, FactId, Outcome, Sequence, Stage, Success},
    failure::{Failure, Fault},
};

const PIPELINE: &str = "DeploymentManager action";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The request is already met, or being met.
    #[error("that is already done or under way")]
    Redundant,
    #[error("cannot {action} a submission that is {status}; {remedy}")]
    WrongStatus { action: Action, status: Status, remedy: &'static str },
    #[error("the claim is no longer the current one")]
    Fenced,
    #[error("the event does not follow from the ones before it")]
    OutOfTurn,
}

impl Submission {
    /// A refused fact changes nothing.
    pub fn apply(&mut self, sequence: Sequence, fact: &Fact) -> Result<(), Refusal> {
        self.on_fact(sequence, fact)?;
        self.updated_at = fact.time;
        Ok(())
    }

    fn on_fact(&mut self, sequence: Sequence, fact: &Fact) -> Result<(), Refusal> {
        match &fact.event {
            Event::Accepted(_) => Err(Refusal::OutOfTurn),
            Event::Requested { action, reason } => self.on_request(*action, reason, sequence, fact),
            Event::Claimed { stage, attempt } => self.on_claim(*stage, *attempt, &fact.id),
            Event::Reported { claim, outcome } => {
                self.on_report(claim, outcome, sequence, fact.time)
            }
            Event::ServiceLost { reason } if self.is_serving() => {
                self.losses.push(fact.time);
                self.losses_since_passing += 1;
                (self.status, self.status_reason) = (Status::Pending, reason.clone());
                self.make_due(Stage::Deploy, sequence, fact.time);
                Ok(())
            }
            Event::ServiceLost { .. } => Err(Refusal::OutOfTurn),
            Event::Retired(why) if self.status == Status::Deployed && !self.is_pinned => {
                self.set_status(Status::Inactive, &format!("auto deactivation ({why})"));
                self.retirement = Some(why.clone());
                self.make_due(Stage::Release, sequence, fact.time);
                Ok(())
            }
            Event::PinChanged { pinned } if *pinned == self.is_pinned => Err(Refusal::Redundant),
            Event::PinChanged { pinned } if self.status != Status::TornDown => {
                self.is_pinned = *pinned;
                Ok(())
            }
            Event::AdmissionChanged { admitted } if *admitted == self.is_admitted => {
                Err(Refusal::Redundant)
            }
            Event::AdmissionChanged { admitted }
                if self.accepted.spec.kind.endpoint().is_some() && self.teardowns == 0 =>
            {
                self.is_admitted = *admitted;
                Ok(())
            }
            // Who holds the title concerns all submissions, so `Title` folds that.
            Event::Promoted if self.may_be_promoted(None) => {
                let was_on_trial = self.on_trial_in.take().is_some();
                if was_on_trial && self.work.is_none() && !self.has_every_score() {
                    self.make_due(Stage::Score, sequence, fact.time);
                }
                Ok(())
            }
            Event::PromotionEnded if self.status != Status::TornDown => Ok(()),
            Event::Crowned(why) if self.takes_traffic(None) => {
                self.crowning = Some(why.clone());
                Ok(())
            }
            Event::Retired(_)
            | Event::PinChanged { .. }
            | Event::AdmissionChanged { .. }
            | Event::Promoted
            | Event::PromotionEnded
            | Event::Crowned(_) => Err(Refusal::OutOfTurn),
            Event::ProprietyCounted(score) => {
                let known = self.propriety.as_ref().map_or(0, |known| known.samples);
                if score.samples <= known || self.status == Status::TornDown {
                    return Err(Refusal::OutOfTurn);
                }
                self.propriety = Some(score.clone());
                Ok(())
            }
            Event::Retriggered => {
                self.work.as_mut().map(|work| work.trigger = sequence).ok_or(Refusal::OutOfTurn)
            }
        }
    }

    fn on_request(
        &mut self,
        action: Action,
        reason: &str,
        sequence: Sequence,
        fact: &Fact,
    ) -> Result<(), Refusal> {
        use {Action::*, Status::*};
        let refuse = |remedy| Err(Refusal::WrongStatus { action, status: self.status, remedy });
        let can_redeploy = self.first_stage() != Stage::Quantize && self.teardowns == 0;
        let (status, stage) = match (action, self.status, self.stage()) {
            (Teardown, TornDown, _)
            | (Teardown, _, Some(Stage::Delete))
            | (Deactivate, Inactive, _)
            | (Redeploy, Pending | Deployed, _)
            | (Evaluate, _, Some(Stage::Score)) => return Err(Refusal::Redundant),
            (Teardown, Failed, _) => (Failed, Stage::Delete),
            (Teardown, Pending | Deployed | Inactive, _) => (Inactive, Stage::Delete),
            (Deactivate, Deployed, _) => (Inactive, Stage::Release),
            (Deactivate, Pending, _) => {
                return refuse("wait until it is deployed, or tear it down");
            }
            (Deactivate, Failed | TornDown, _) => return refuse("it serves nothing already"),
            (Redeploy, Inactive | Failed, _) if can_redeploy => (Pending, self.first_stage()),
            (Redeploy, ..) => return refuse("it has no stored model, so resubmit it"),
            (Evaluate, Deployed, _) => (Deployed, Stage::Score),
            (Evaluate, ..) => return refuse("it must be deployed first"),
        };
        match action {
            Teardown => self.teardowns = self.teardowns.saturating_add(1),
            Redeploy => {
                (self.failure, self.losses, self.losses_since_passing) = (None, Vec::new(), 0)
            }
            Evaluate => self.failure = None,
            Deactivate => {}
        }
        let why = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        self.set_status(status, &format!("{action} requested by {}{why}", fact.actor));
        self.make_due(stage, sequence, fact.time);
        Ok(())
    }

    fn on_claim(&mut self, stage: Stage, attempt: u32, claim: &FactId) -> Result<(), Refusal> {
        let work = (self.work.as_mut())
            .filter(|work| work.stage == stage && work.attempts.checked_add(1) == Some(attempt))
            .ok_or(Refusal::OutOfTurn)?;
        work.attempts = attempt;
        work.claim = Some(claim.clone());
        work.void_claim = None;
        Ok(())
    }

    fn on_report(
        &mut self,
        claim: &FactId,
        outcome: &Outcome,
        sequence: Sequence,
        time: Timestamp,
    ) -> Result<(), Refusal> {
        let work = self.work.as_mut().ok_or(Refusal::Fenced)?;
        if work.void_claim.as_ref() == Some(claim) && *outcome == Outcome::Yielded {
            work.void_claim = None;
            work.reopen(sequence, time);
            return Ok(());
        }
        if work.claim.as_ref() != Some(claim) {
            return Err(Refusal::Fenced);
        }
        let stage = work.stage;
        match outcome {
            Outcome::CommitsResolved(commits)
                if stage == Stage::Quantize && self.commits.is_none() =>
            {
                self.commits = Some(commits.clone());
            }
            Outcome::Referenced(models) if stage == Stage::Quantize => {
                self.referenced.clone_from(models)
            }
            Outcome::Succeeded(success) if success.stage() == stage => {
                self.work = None;
                if let Some(next) = self.on_success(success, sequence) {
                    self.make_due(next, sequence, time);
                }
            }
            Outcome::CommitsResolved(_) | Outcome::Referenced(_) | Outcome::Succeeded(_) => {
                return Err(Refusal::OutOfTurn);
            }
            Outcome::Reserved { bytes } => match stage {
                Stage::Quantize => resize(&mut self.storage, *bytes, sequence),
                Stage::Deploy => resize(&mut self.memory, *bytes, sequence),
                _ => return Err(Refusal::OutOfTurn),
            },
            Outcome::Waiting { failure, retry_after } => {
                let since = work
                    .wait
                    .take()
                    .filter(|wait| wait.failure.code == failure.code)
                    .map_or(time, |wait| wait.since);
                work.wait = Some(Wait { since, failure: failure.clone() });
                work.attempts -= 1;
                work.reopen(sequence, time.checked_add(*retry_after).unwrap_or(time));
            }
            Outcome::Failed { retry_after: Some(delay), .. } => {
                work.reopen(sequence, time.checked_add(*delay).unwrap_or(time));
            }
            Outcome::Failed { failure, retry_after: None } => {
                self.work = None;
                if let Some(next) = self.on_giving_up(stage, failure) {
                    self.make_due(next, sequence, time);
                }
            }
            Outcome::Yielded => {
                work.attempts -= 1;
                work.reopen(sequence, time);
            }
        }
        Ok(())
    }

    /// Returns the stage that follows.
    fn on_success(&mut self, success: &Success, sequence: Sequence) -> Option<Stage> {
        self.failure.take_if(|(stage, _)| *stage == success.stage());
        match success {
            Success::Quantized(artifacts) => {
                self.artifacts = Some((**artifacts).clone());
                self.referenced.clear();
                resize(&mut self.storage, artifacts.bytes(), sequence);
                Some(Stage::Deploy)
            }
            Success::ServiceReady => {
                self.service_was_ready = true;
                Some(Stage::StressCheck)
            }
            Success::StressPassed(report) => {
                self.stress = Some(report.clone());
                self.losses_since_passing = 0;
                self.set_status(Status::Deployed, PIPELINE);
                // A redeployed model has the same weights and settings, so its scores stand.
                (!self.has_every_score() && self.on_trial_in.is_none()).then_some(Stage::Score)
            }
            Success::Scored(card) => {
                self.scorecard = Some(card.clone());
                if let Some(failure) = &card.shortfall {
                    return self.on_giving_up(Stage::Score, failure);
                }
                self.evaluations += 1;
                self.evaluation = Some(Evaluation::Success);
                None
            }
            Success::ServiceStopped => {
                self.memory = None;
                self.storage.take_if(|_| self.artifacts.is_none());
                None
            }
            Success::Deleted => {
                (self.memory, self.storage) = (None, None);
                self.set_status(Status::TornDown, PIPELINE);
                None
            }
        }
    }

    /// Returns the stage that follows.
    fn on_giving_up(&mut self, stage: Stage, failure: &Failure) -> Option<Stage> {
        // Why the model failed matters more than why the tidying up did.
        if stage != Stage::Release || self.status != Status::Failed {
            self.failure = Some((stage, failure.clone()));
        }
        if stage == Stage::Score {
            self.evaluation = Some(Evaluation::Failed);
            return None;
        }
        self.set_status(Status::Failed, PIPELINE);
        match stage {
            // A faulty model is found out before anything is uploaded.
            Stage::Quantize if failure.fault == Fault::Submitter => {
                self.storage = None;
                None
            }
            Stage::Quantize | Stage::Deploy | Stage::StressCheck => Some(Stage::Release),
            Stage::Score | Stage::Release | Stage::Delete => None,
        }
    }

    fn set_status(&mut self, status: Status, reason: &str) {
        if self.status != status {
            self.status = status;
            reason.clone_into(&mut self.status_reason);
        }
    }

    /// Cancels whatever was due or running.
    pub(super) fn make_due(&mut self, stage: Stage, trigger: Sequence, not_before: Timestamp) {
        if stage == Stage::Score {
            self.evaluation = Some(Evaluation::Pending);
        } else if self.evaluation == Some(Evaluation::Pending) {
            let scored = self.has_every_score();
            self.evaluation =
                Some(if scored { Evaluation::Success } else { Evaluation::Cancelled });
        }
        if stage == Stage::Deploy {
            self.deployment = trigger;
        }
        let void_claim = self.work.take().and_then(|work| work.claim.or(work.void_claim));
        self.work = Some(Work {
            stage,
            trigger,
            not_before,
            attempts: 0,
            claim: None,
            void_claim,
            wait: None,
        });
    }
}

/// A share keeps its place in the line.
fn resize(share: &mut Option<Share>, bytes: u64, sequence: Sequence) {
    share.get_or_insert(Share { place: sequence, bytes }).bytes = bytes;
}

impl Work {
    fn reopen(&mut self, trigger: Sequence, not_before: Timestamp) {
        self.claim = None;
        self.trigger = trigger;
        self.not_before = not_before;
    }
}
