//! The stage itself, and the questions that the deployer answers.

use std::{
    future::ready,
    time::{Duration, Instant},
};

use tiltyard_cluster::{Launch, Launcher};
use tiltyard_domain::{
    budget::Budget,
    event::{Stage, Success},
    failure::{Failure, Fault},
    id::SubmissionId,
    submission::Submission,
};
use tiltyard_log::{
    Bus,
    worker::{Job, Worker},
};
use tiltyard_wire::{
    admin::{RenderRequest, RenderResponse},
    internal::{LoadAnswer, LoadQuestion},
};
use tokio::time::timeout;

use crate::{crashes, footprints, losses};

const TEMPLATER: &str = "MKMLKubeTemplater";
/// Whoever waits for a load hears this often, and so notices a deployer that has died.
const LOAD_ANSWER_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Deployer {
    pub(crate) bus: Bus,
    pub(crate) launcher: Launcher,
    pub(crate) crash_limit: usize,
}

impl Worker for Deployer {
    const STAGES: &[Stage] = &[Stage::Deploy];

    fn slots(&self) -> usize {
        self.launcher.cluster.slots(2, 64)
    }

    /// Where services load on demand, nothing waits in line for memory.
    fn budget(&self) -> Option<Budget> {
        self.launcher.loader().is_none().then_some(self.launcher.memory)
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        self.check_crashes(&job.submission)?;
        let launch = self.launch(&job.submission).await?;
        job.reserve(launch.memory_bytes()).await?;
        job.step(TEMPLATER, async { self.launcher.check(&launch) }).await?;
        let start = async {
            let (service, started) = (&launch.service, Instant::now());
            job.log(match launch.is_in_use {
                true => format!("Sharing inference service {service} with other submissions"),
                false => format!("Creating inference service {service}"),
            });
            job.log(format!("Waiting for inference service {service} to be ready"));
            Box::pin(self.launcher.start(&launch, job.confirm())).await?;
            let seconds = started.elapsed().as_secs_f64();
            job.log(format!("Inference service {service} ready after {seconds:.3}s"));
            Ok(Success::ServiceReady)
        };
        job.step(Stage::Deploy.log_name(), start).await
    }
}

impl Deployer {
    pub(crate) async fn launch(&self, submission: &Submission) -> Result<Launch, Failure> {
        let submission = &footprints::complete(&self.launcher.store, submission).await?;
        let Launcher { cache_limits, memory, local_gpus, .. } = self.launcher;
        let launch = self
            .bus
            .catalog
            .read(|roster| Launch::of(submission, roster.live.values(), cache_limits, local_gpus));
        let mut launch = launch.await??;
        // Another submission that asks for too much must not take this one down with it.
        if memory.could_hold(launch.memory_bytes()).is_err() {
            launch.caches.needed_tokens = submission.pool_tokens();
        }
        Ok(launch)
    }

    async fn submission(&self, id: &str) -> Result<Submission, Failure> {
        let id = id.parse::<SubmissionId>();
        let id = id.map_err(|error| {
            Failure::new(Fault::Submitter, "invalid_request", error, "Check it")
        })?;
        Ok(self.bus.events.submission(&id).await?)
    }

    /// What `tiltyard render` prints.
    pub(crate) async fn render(&self, request: RenderRequest) -> Result<RenderResponse, Failure> {
        let launch = self.launch(&self.submission(&request.submission_id).await?).await?;
        let unused = "this platform runs predictors as processes; this is what it would apply with the kserve backend and S3";
        let warnings = Vec::from_iter(self.launcher.loader().map(|_| unused.to_owned()));
        Ok(RenderResponse { json: self.launcher.render(&launch)?.to_string(), warnings })
    }

    /// A load that succeeds adds no fact: the submission was deployed all along.
    pub(crate) async fn load(&self, question: LoadQuestion) -> Result<LoadAnswer, Failure> {
        let submission = self.submission(&question.submission_id).await?;
        let loader =
            self.launcher.loader().filter(|_| submission.is_serving()).ok_or_else(|| {
                let cause = format!("{} is {}", submission.accepted.id, submission.status);
                Failure::new(
                    Fault::Passing,
                    "service_unreachable",
                    cause,
                    "Try again once it is deployed",
                )
            })?;
        let launch = match self.launch(&submission).await {
            Ok(launch) => launch,
            Err(failure) => {
                losses::report_failed_load(&self.bus, &submission, &failure).await;
                return Err(failure);
            }
        };
        let (bus, cluster) = (self.bus.clone(), self.launcher.cluster.clone());
        let afterwards = async move |failure: Option<Failure>| {
            if let Some(failure) = failure {
                return losses::report_failed_load(&bus, &submission, &failure).await;
            }
            // Its last user may have been deactivated before the deleter could see its process.
            // Should this fail, the sweep will see to it.
            cluster.stop_if_unused(&submission.service(), &bus.catalog, ready(Ok(()))).await.ok();
        };
        let load = loader.load_on_demand(launch, afterwards);
        timeout(LOAD_ANSWER_INTERVAL, load).await.unwrap_or(Ok(())).map(|()| LoadAnswer {})
    }

    fn check_crashes(&self, submission: &Submission) -> Result<(), Failure> {
        let losses = crashes::in_a_row(&submission.losses, submission.losses_since_passing);
        if losses < self.crash_limit {
            return Ok(());
        }
        let cause = format!(
            "its predictor was lost {losses} times in a row, last by {}",
            submission.status_reason
        );
        let remedy = "The operator should check that there is memory for the model, and read its log (its pod's, or under services/ in the data directory); then redeploy";
        Err(Failure::new(Fault::Operator, "crash_loop", cause, remedy))
    }
}
