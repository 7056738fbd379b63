//! One attempt at a stage, from its claim to its outcome.

use std::time::{Duration, Instant};

use tiltyard_domain::{
    event::{Event, FactId, Outcome},
    failure::{Failure, Fault},
    id::SubmissionId,
    submission::{Refusal, Submission, Work},
};
use tokio::time::{sleep, timeout};

use super::{Job, OUTAGE_DELAY, Runner, since};
use crate::{Delivery, LogError};

/// How long a cancelled job may take to clean up after itself.
const CANCEL_GRACE: Duration = Duration::from_secs(5);
const RETRY_DELAY_MAX: Duration = Duration::from_mins(15);
/// Each look costs two facts, so a long wait looks seldom.
const WAIT_DELAY_MAX: Duration = Duration::from_mins(5);
/// Room is made by hand, by somebody who then expects it to be noticed.
const DISK_WAIT_DELAY_MAX: Duration = Duration::from_secs(15);
const RENEWALS_PER_LEASE: u32 = 3;

impl Runner {
    pub(super) async fn attempt(
        &self,
        id: &SubmissionId,
        work: &Work,
        delivery: &Delivery,
    ) -> Result<(), LogError> {
        let events = &self.bus.events;
        let unchanged = |now: &Submission, event| {
            if now.work.as_ref() == Some(work) { Ok(event) } else { Err(Refusal::OutOfTurn) }
        };
        // Checked before any work starts, in case it is this submission that kills the worker.
        if let Some(claim) = &work.claim
            && work.attempts >= self.settings.attempts.get()
        {
            let outcome =
                Outcome::Failed { failure: worker_lost(work, events.service()), retry_after: None };
            let event = Event::Reported { claim: claim.clone(), outcome };
            return events.append(id, |now| unchanged(now, event.clone())).await.map(drop);
        }

        let attempt = work.attempts + 1;
        let (claim, submission) = events
            .append(id, |now| unchanged(now, Event::Claimed { stage: work.stage, attempt }))
            .await?;
        let job = Job {
            submission,
            stage: work.stage,
            claim,
            is_last_attempt: attempt >= self.settings.attempts.get(),
            cancel: self.shutdown.child_token(),
            budget: self.worker.budget,
            bus: self.bus.clone(),
        };
        let started = Instant::now();
        let outcome = self.perform(&job, attempt, delivery).await;
        self.metrics.observe_attempt(work.stage.to_string(), label(&outcome), started.elapsed());
        match self.report(id, &job.claim, outcome).await {
            // The claim was cancelled just as the work ended, and the next stage awaits our word.
            Err(LogError::Refused(_)) => self.report(id, &job.claim, Outcome::Yielded).await,
            other => other,
        }
    }

    async fn perform(&self, job: &Job, attempt: u32, delivery: &Delivery) -> Outcome {
        let mut work = self.worker.performer.perform(job);
        let interruption = tokio::select! {
            result = &mut work => match result {
                Ok(success) => return Outcome::Succeeded(success),
                Err(_) if job.cancel.is_cancelled() => return Outcome::Yielded,
                Err(failure) => return self.failed(job, attempt, failure),
            },
            () = sleep(self.settings.stage_deadline) => self.failed(job, attempt, self.overdue(job)),
            () = self.until_fenced(job) => Outcome::Yielded,
            () = job.cancel.cancelled() => Outcome::Yielded,
            never = self.keep_lease(delivery) => never,
        };
        job.cancel.cancel();
        match timeout(CANCEL_GRACE, work).await {
            Ok(Ok(success)) => Outcome::Succeeded(success),
            Ok(Err(_)) | Err(_) => interruption,
        }
    }

    async fn keep_lease(&self, delivery: &Delivery) -> Outcome {
        loop {
            sleep(self.settings.lease / RENEWALS_PER_LEASE).await;
            delivery.renew_lease().await;
        }
    }

    /// Returns once the log shows that the job's claim was cancelled or taken over.
    async fn until_fenced(&self, job: &Job) {
        let mut news = self.bus.events.notifications(&job.name()).await.ok();
        loop {
            let now = self.bus.events.submission(&job.submission.accepted.id).await;
            if now.is_ok_and(|now| !now.is_held_by(&job.claim)) {
                return;
            }
            match &mut news {
                Some(news) => news.wait().await,
                None => sleep(OUTAGE_DELAY).await,
            }
        }
    }

    /// Keeps the outcome through an outage, so that finished work is not done again.
    async fn report(
        &self,
        id: &SubmissionId,
        claim: &FactId,
        outcome: Outcome,
    ) -> Result<(), LogError> {
        let event = Event::Reported { claim: claim.clone(), outcome };
        loop {
            match self.bus.events.append(id, |_| Ok(event.clone())).await {
                Err(error @ LogError::Unavailable(_)) if !self.shutdown.is_cancelled() => {
                    tracing::warn!("{error}");
                    sleep(OUTAGE_DELAY).await;
                }
                result => return result.map(drop),
            }
        }
    }

    fn failed(&self, job: &Job, attempt: u32, failure: Failure) -> Outcome {
        if failure.is_waited_out() {
            return self.waiting(job, failure);
        }
        let delay = self.settings.retry_delay.saturating_mul(2_u32.saturating_pow(attempt - 1));
        let retry_after = job.is_retried_after(&failure).then_some(delay.min(RETRY_DELAY_MAX));
        Outcome::Failed { failure, retry_after }
    }

    fn waiting(&self, job: &Job, failure: Failure) -> Outcome {
        let wait = job.submission.work.as_ref().and_then(|work| work.wait.as_ref());
        let wait = wait.filter(|wait| wait.failure.code == failure.code);
        let (waited, limit) =
            (wait.map_or(Duration::ZERO, |wait| since(wait.since)), self.settings.wait_limit);
        if waited < limit {
            let most =
                if failure.code == "disk_full" { DISK_WAIT_DELAY_MAX } else { WAIT_DELAY_MAX };
            let retry_after = (waited / 2).min(most).max(self.settings.retry_delay);
            return Outcome::Waiting { failure, retry_after: retry_after.min(limit - waited) };
        }
        let cause = format!(
            "{}, even after a wait of {}",
            failure.cause,
            humantime::format_duration(limit)
        );
        let remedy = format!("{}; then try again", failure.remedy);
        Outcome::Failed { failure: Failure { cause, remedy, ..failure }, retry_after: None }
    }

    fn overdue(&self, job: &Job) -> Failure {
        let deadline = humantime::format_duration(self.settings.stage_deadline);
        let cause = format!("{} did not finish within {deadline}", job.stage.log_name());
        let remedy = "Use a smaller model, or have the operator raise TILTYARD_STAGE_DEADLINE";
        Failure::new(Fault::Passing, "deadline_exceeded", cause, remedy)
    }
}

fn label(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded(_) => "succeeded",
        Outcome::Failed { retry_after: Some(_), .. } => "retried",
        Outcome::Failed { retry_after: None, .. } => "failed",
        Outcome::Waiting { .. } => "waiting",
        Outcome::Yielded
        | Outcome::CommitsResolved(_)
        | Outcome::Reserved { .. }
        | Outcome::Referenced(_) => "yielded",
    }
}

fn worker_lost(work: &Work, service: &str) -> Failure {
    let cause =
        format!("the {service} stopped without a result in attempt {}, the last", work.attempts);
    let remedy = "The operator should look in that service's log for a crash or a lack of memory";
    Failure::new(Fault::Operator, "worker_lost", cause, remedy)
}
