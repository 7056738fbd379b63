//! The one loop that every stage runs in: claim in the log, do the work, append the outcome, ack.
//!
//! The delivery of the fact that made a stage due is also the lease on that stage. Its holder keeps
//! it alive, so a second delivery means that the holder has gone quiet and may be replaced.

mod attempt;
mod job;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tiltyard_domain::{
    budget::Budget,
    event::{Sequence, Stage, Success},
    failure::Failure,
    submission::{Submission, Work},
};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

pub use self::job::{Job, Reporter, unless_cancelled};
use tiltyard_host::telemetry::{Metrics, TraceParent};

use crate::{Bus, Delivery, LogError, Service, queue::OUTAGE_DELAY, settings::WorkerSettings};

/// How often to see whether this service has been upgraded enough to read a parked submission.
const PARKED_DELAY: Duration = Duration::from_secs(60);

pub trait Worker: Send + Sync + 'static {
    const STAGES: &[Stage];

    /// How many jobs run at once.
    fn slots(&self) -> usize;

    /// What its jobs [reserve](Job::reserve) from, if anything.
    fn budget(&self) -> Option<Budget> {
        None
    }

    /// May run twice for one submission, with the same effect as running once. It should return
    /// soon after the job is cancelled; if it does not, it is dropped.
    fn perform(&self, job: &Job) -> impl Future<Output = Result<Success, Failure>> + Send;
}

/// Announces that the service is ready, then works until `shutdown`.
pub async fn run<W: Worker>(
    worker: Arc<W>,
    service: &Service,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (stages, slots, budget) = (W::STAGES, worker.slots(), worker.budget());
    run_any(AnyWorker { stages, slots, budget, performer: worker }, service, shutdown).await
}

/// A worker without its type, so that the loop is compiled once and not in every service.
struct AnyWorker {
    stages: &'static [Stage],
    slots: usize,
    budget: Option<Budget>,
    performer: Arc<dyn Perform>,
}

trait Perform: Send + Sync {
    fn perform<'a>(&'a self, job: &'a Job) -> BoxFuture<'a, Result<Success, Failure>>;
}

impl<W: Worker> Perform for W {
    fn perform<'a>(&'a self, job: &'a Job) -> BoxFuture<'a, Result<Success, Failure>> {
        Box::pin(Worker::perform(self, job))
    }
}

fn run_any(
    worker: AnyWorker,
    service: &Service,
    shutdown: CancellationToken,
) -> BoxFuture<'_, anyhow::Result<()>> {
    Box::pin(async move {
        let (bus, settings) = (service.bus.clone(), service.settings.worker.clone());
        let queue = bus.facts(bus.events.service(), worker.stages, settings.lease).await?;
        let slots = Arc::new(Semaphore::new(worker.slots));
        let tasks = TaskTracker::new();
        let metrics = service.metrics.clone();
        let runner = Arc::new(Runner {
            worker,
            bus,
            settings,
            metrics,
            shutdown,
            in_hand: Mutex::default(),
        });
        service.announce_ready(None);

        let next = || async { (Arc::clone(&slots).acquire_owned().await, queue.next().await) };
        while let Some((slot, delivery)) = runner.shutdown.run_until_cancelled(next()).await {
            let runner = Arc::clone(&runner);
            tasks.spawn(async move {
                runner.handle(delivery).await;
                drop(slot);
            });
        }
        tasks.close();
        tasks.wait().await;
        Ok(())
    })
}

struct Runner {
    worker: AnyWorker,
    metrics: Metrics,
    bus: Bus,
    settings: WorkerSettings,
    shutdown: CancellationToken,
    /// After an outage the server may deliver again what this process is still working on.
    in_hand: Mutex<HashSet<Sequence>>,
}

/// What becomes of a delivery.
enum Verdict {
    /// The log shows its work finished or moot.
    Settled,
    Later(Duration),
    /// Another worker has claimed it, and any answer from this one would disturb that lease.
    Theirs,
}

impl Runner {
    async fn handle(&self, delivery: Delivery) {
        let Some(_in_hand) = InHand::take(&self.in_hand, delivery.sequence) else { return };
        match self.work_on(&delivery).await {
            Ok(Verdict::Settled) => delivery.acknowledge().await,
            Ok(Verdict::Later(delay)) => delivery.come_back_after(delay).await,
            Ok(Verdict::Theirs) => {}
            Err(error) => {
                tracing::warn!("{error}");
                let parked = matches!(error, LogError::Parked { .. });
                delivery.come_back_after(if parked { PARKED_DELAY } else { OUTAGE_DELAY }).await;
            }
        }
    }

    async fn work_on(&self, delivery: &Delivery) -> Result<Verdict, LogError> {
        let Some((submission, work, trace)) = self.owed(delivery).await? else {
            return Ok(Verdict::Settled);
        };

        // The holder of a cancelled claim gets one lease in which to stop writing and say so.
        let grace = if work.void_claim.is_some() { self.settings.lease } else { Duration::ZERO };
        let start = work.not_before.checked_add(grace).unwrap_or(work.not_before);
        // A first attempt is due at once, whatever the clock of the machine that logged it said.
        let may_wait = work.attempts > 0 || work.void_claim.is_some() || work.wait.is_some();
        if may_wait && let Ok(wait) = Duration::try_from(start.duration_since(Timestamp::now())) {
            return Ok(Verdict::Later(wait));
        }

        if self.is_still_in_line(&submission).await? {
            return Ok(Verdict::Later(self.settings.retry_delay));
        }
        let id = &submission.accepted.id;
        let span =
            tracing::info_span!("attempt", otel.name = work.stage.log_name(), submission = %id);
        match self
            .attempt(id, &work, delivery)
            .instrument(TraceParent::adopt(trace.as_ref(), span))
            .await
        {
            Ok(()) | Err(LogError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(if self.owed(delivery).await?.is_some() { Verdict::Theirs } else { Verdict::Settled })
    }

    /// Looking again costs no fact, so a wait for the budget can be long and still end promptly.
    async fn is_still_in_line(&self, submission: &Submission) -> Result<bool, LogError> {
        let (Some(budget), Some(wait)) = (self.worker.budget, submission.wait()) else {
            return Ok(false);
        };
        if since(wait.since) >= self.settings.wait_limit {
            return Ok(false);
        }
        let must_wait = self.bus.catalog.read(|roster| {
            let (live, model) = (roster.live.values(), &submission.accepted.spec.kind);
            // It may need no room after all, if it can share what has been stored meanwhile.
            let may_share = submission.artifacts.is_none()
                && live.clone().any(|it| {
                    let is_new =
                        submission.work.as_ref().is_some_and(|work| it.deployment > work.trigger);
                    is_new && it.artifacts.is_some() && it.accepted.spec.kind == *model
                });
            !may_share && budget.admit(submission, live).is_err_and(|it| it.is_waited_out())
        });
        Ok(must_wait.await?)
    }

    /// The work that this very fact made due, if it is ours and still unfinished.
    async fn owed(
        &self,
        delivery: &Delivery,
    ) -> Result<Option<(Submission, Work, Option<TraceParent>)>, LogError> {
        let Some(service) = delivery.service_concerned() else { return Ok(None) };
        let history = self.bus.events.history(&service).await?;
        let Some(submission) = history.submission() else { return Ok(None) };
        let work = (submission.work.clone()).filter(|work| {
            work.trigger == delivery.sequence && self.worker.stages.contains(&work.stage)
        });
        Ok(work.map(|work| (submission, work, history.trace)))
    }
}

fn since(time: Timestamp) -> Duration {
    Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default()
}

/// Leaves the set when dropped, so that a panic does not strand a delivery.
struct InHand<'a>(&'a Mutex<HashSet<Sequence>>, Sequence);

impl<'a> InHand<'a> {
    fn take(set: &'a Mutex<HashSet<Sequence>>, sequence: Sequence) -> Option<Self> {
        let is_new = set.lock().unwrap_or_else(PoisonError::into_inner).insert(sequence);
        is_new.then(|| Self(set, sequence))
    }
}

impl Drop for InHand<'_> {
    fn drop(&mut self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.1);
    }
}
