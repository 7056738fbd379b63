//! What a worker is handed.

use std::{sync::Arc, time::Instant};

use tiltyard_domain::{
    budget::Budget,
    event::{Commits, Event, FactId, Outcome, Stage, StoredModel},
    failure::{Failure, Fault},
    id::ServiceName,
    progress::Report,
    sharing,
    submission::Submission,
};
use tokio_util::sync::CancellationToken;

use crate::Bus;

/// Takes log lines and progress, from any thread, without blocking.
pub type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

pub struct Job {
    /// The state just after the claim.
    pub submission: Submission,
    pub stage: Stage,
    /// Set on shutdown, at the deadline, and when the claim is cancelled or taken over.
    pub cancel: CancellationToken,
    pub(super) claim: FactId,
    pub(super) is_last_attempt: bool,
    pub(super) budget: Option<Budget>,
    pub(super) bus: Bus,
}

impl Job {
    /// The submission's own name. Its inference service may have another.
    pub fn name(&self) -> ServiceName {
        self.submission.accepted.id.service()
    }

    /// Adds a line to the submission's log.
    pub fn log(&self, text: impl Into<String>) {
        self.bus.journal.write(&self.name(), Report::info(text));
    }

    pub fn reporter(&self) -> Reporter {
        let (journal, service) = (self.bus.journal.clone(), self.name());
        Arc::new(move |report| journal.write(&service, report))
    }

    /// Runs a named step of the pipeline, and drops it if the job is cancelled.
    pub async fn step<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.step_to_its_end(name, unless_cancelled(&self.cancel, work)).await
    }

    /// As [`step`](Self::step), for work that watches [`cancel`](Self::cancel) and winds itself down.
    pub async fn step_to_its_end<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.log(format!("Running pipeline stage {name}"));
        let started = Instant::now();
        let result = work.await;
        let ending = match &result {
            Ok(_) => "completed in",
            Err(_) if self.cancel.is_cancelled() => "was stopped after",
            Err(_) => "failed after",
        };
        self.log(format!("Pipeline stage {name} {ending} {:.2}s", started.elapsed().as_secs_f64()));
        result
    }

    /// Fixes in the log the commits that this attempt and all later ones read.
    pub async fn fix_commits(&self, commits: Commits) -> Result<(), Failure> {
        self.note(Outcome::CommitsResolved(commits)).await.map(drop)
    }

    /// Takes a place in the line for the worker's budget, and fails until that place's turn comes.
    pub async fn reserve(&self, bytes: u64) -> Result<(), Failure> {
        let Some(budget) = self.budget else { return Ok(()) };
        budget.could_hold(bytes)?;
        let submission = match budget.share_of(&self.submission) {
            Some(share) if share.bytes == bytes => self.submission.clone(),
            _ => self.note(Outcome::Reserved { bytes }).await?,
        };
        self.bus.catalog.read(|roster| budget.admit(&submission, roster.live.values())).await?
    }

    /// Logs that it means to share these artifacts. Returns whether it may: their last holder may
    /// have been torn down first.
    pub async fn refer_to(&self, models: Vec<StoredModel>) -> Result<bool, Failure> {
        let referenced = self.note(Outcome::Referenced(models)).await?.referenced;
        let are_on_offer = self.bus.catalog.read(|roster| {
            referenced
                .iter()
                .all(|model| sharing::is_on_offer(roster.live.values(), &model.location))
        });
        Ok(are_on_offer.await?)
    }

    async fn note(&self, outcome: Outcome) -> Result<Submission, Failure> {
        let event = Event::Reported { claim: self.claim.clone(), outcome };
        Ok(self.bus.events.append(&self.submission.accepted.id, |_| Ok(event.clone())).await?.1)
    }

    /// Asks the log, which knows of a takeover before [`cancel`](Self::cancel) does. What was there
    /// before this succeeded is no successor's, and may be removed.
    pub async fn confirm(&self) -> Result<(), Failure> {
        let now = self.bus.events.submission(&self.submission.accepted.id).await?;
        (now.is_held_by(&self.claim) && !self.cancel.is_cancelled())
            .then_some(())
            .ok_or_else(Failure::cancelled)
    }

    pub fn is_retried_after(&self, failure: &Failure) -> bool {
        failure.is_waited_out() || (failure.fault == Fault::Passing && !self.is_last_attempt)
    }
}

/// For work that has nothing to wind down, and so is simply dropped.
pub async fn unless_cancelled<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(Failure::cancelled()))
}
