//! Does the work of experiments: runs those that are started, and erases those that are torn down.

mod contender;
mod findings;
mod judge;
mod notebook;
mod retry;
mod run;
mod stopwatch;

use std::sync::Arc;

use tiltyard_domain::{experiment::Phase, failure::Failure, id::ExperimentId};
use tiltyard_log::{
    Delivery, Queue, SecretKind, Secrets, Service, Unavailable,
    experiments::{Experiment, ExperimentLog, ProgressBoard, Transcripts},
};
use tiltyard_serving::Router;
use tiltyard_wire::internal::{Mark, experiment_fact::Step as Fact};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::{notebook::Notebook, run::Run};
use crate::battles::{BattleJudges, LOADED_MAX};

const ACTOR: &str = "scorer";

pub(crate) struct Experimenter {
    service: Service,
    router: Router,
    judges: Arc<BattleJudges>,
    log: ExperimentLog,
    queue: Queue,
    transcripts: Transcripts,
    progress: ProgressBoard,
    secrets: Secrets,
    /// More runs at once would keep unloading each other's judges.
    turns: Semaphore,
}

impl Experimenter {
    pub(crate) async fn open(
        service: &Service,
        router: Router,
        judges: Arc<BattleJudges>,
    ) -> Result<Self, Unavailable> {
        let log = ExperimentLog::open(&service.bus).await?;
        Ok(Self {
            queue: log.queue(service.settings.worker.lease).await?,
            transcripts: Transcripts::open(&service.bus).await?,
            progress: ProgressBoard::open(&service.bus).await?,
            secrets: Secrets::open(service).await?,
            service: service.clone(),
            turns: Semaphore::new(LOADED_MAX),
            router,
            judges,
            log,
        })
    }

    pub(crate) async fn serve(&self, shutdown: &CancellationToken) {
        self.queue.serve_at_length(shutdown, async |delivery| self.wake(delivery).await).await;
    }

    /// A fact only wakes this, and the fold says what is owed.
    async fn wake(&self, delivery: &Delivery) -> Result<(), Unavailable> {
        let Ok(id) = delivery.topic().parse::<ExperimentId>() else { return Ok(()) };
        let is_ours =
            |it: &Experiment| it.phase == Phase::Running && it.trigger == delivery.sequence;
        if let Some(experiment) = self.log.get(&id).await?.filter(is_ours) {
            tokio::select! {
                result = self.run(&experiment) => result?,
                result = self.log.until_superseded(&experiment) => result?,
            }
        }
        // After a run too, since it may have stored a reply while another scorer was erasing.
        if let Some(experiment) = self.log.get(&id).await?.filter(|it| it.phase.is_torn_down()) {
            self.secrets.erase(SecretKind::JudgeUrl, &id.to_string()).await?;
            self.secrets.erase(SecretKind::JudgeKey, &id.to_string()).await?;
            self.transcripts.erase(&id, ACTOR).await?;
            self.end_phase(&experiment, Fact::Erased(Mark {})).await?;
        }
        Ok(())
    }

    async fn run(&self, experiment: &Experiment) -> Result<(), Unavailable> {
        let notebook = Notebook::open(self, experiment).await?;
        notebook.announce("Waiting for other experiments to end").await?;
        let _turn = self.turns.acquire().await;
        let fact = match Run::to_its_end(&notebook).await {
            Ok(findings) => Fact::Concluded(findings),
            Err(Stop::Outage(error)) => return Err(error),
            Err(Stop::Failure(failure)) => {
                notebook.report_failure(None, &failure).await?;
                Fact::Failed(failure.code)
            }
        };
        self.end_phase(experiment, fact).await
    }

    /// Does nothing if another fact has ended it meanwhile.
    async fn end_phase(&self, seen: &Experiment, fact: Fact) -> Result<(), Unavailable> {
        let appended = self.log.append(ACTOR, &seen.id, |all| {
            (all.0.get(&seen.id)?.trigger == seen.trigger).then(|| fact.clone())
        });
        appended.await.map(drop)
    }
}

/// Why a piece of work ended early.
enum Stop {
    /// Of NATS, which is nobody's failure. The run is taken up again later.
    Outage(Unavailable),
    Failure(Failure),
}

impl From<Unavailable> for Stop {
    fn from(error: Unavailable) -> Self {
        Self::Outage(error)
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}
