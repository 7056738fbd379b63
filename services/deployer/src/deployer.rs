//! The stage itself.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use tiltyard_cluster::{Cluster, ServiceSpec, kserve::StartLimits, local::Processes};
use tiltyard_domain::{
    budget::{Budget, predictor_bytes},
    event::{Artifacts, Stage, StoredModel, Success},
    failure::{Failure, Fault},
    id::{ServiceName, SubmissionId},
    submission::Submission,
};
use tiltyard_host::process;
use tiltyard_log::{
    Bus,
    worker::{Job, Worker},
};
use tiltyard_store::Store;
use tiltyard_wire::admin::{RenderRequest, RenderResponse};
use tokio::process::Command;

use crate::template::Templater;

/// Losses further apart than this are no crash loop.
const CRASH_WINDOW: Duration = Duration::from_mins(10);

const TEMPLATER: &str = "MKMLKubeTemplater";

pub(crate) struct Deployer {
    pub(crate) cluster: Cluster,
    pub(crate) store: Store,
    pub(crate) predictor: PathBuf,
    pub(crate) predictor_environment: Vec<(&'static str, String)>,
    pub(crate) templater: Templater,
    pub(crate) limits: StartLimits,
    pub(crate) memory: Budget,
    pub(crate) crash_limit: usize,
}

impl Worker for Deployer {
    const STAGES: &[Stage] = &[Stage::Deploy];

    fn slots(&self) -> usize {
        self.cluster.slots(2, 64)
    }

    fn budget(&self) -> Option<Budget> {
        Some(self.memory)
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        self.check_crashes(&job.submission)?;
        if let Some(artifacts) = &job.submission.artifacts {
            let params = &job.submission.settings().generation;
            job.reserve(predictor_bytes(artifacts.bytes(), artifacts.model.parameters, params))
                .await?;
        }
        let (service, submission) = (job.service(), &job.submission);
        match &self.cluster {
            Cluster::Local(processes) => {
                let spec = job.step(TEMPLATER, async { self.spec(submission) }).await?;
                let replace = async {
                    self.cluster.stop(&service, job.confirm()).await?;
                    self.spawn(processes, &service, &spec).await
                };
                deploy(job, Box::pin(replace)).await
            }
            Cluster::KServe(kserve) => {
                // That also makes sure that the artifacts are in this store.
                let render =
                    async { self.spec(submission).and_then(|_| self.templater.render(submission)) };
                let manifest = job.step(TEMPLATER, render).await?;
                deploy(job, Box::pin(kserve.start(&service, &manifest, self.limits, job.confirm())))
                    .await
            }
        }
    }
}

impl Deployer {
    pub(crate) fn spec(&self, submission: &Submission) -> Result<ServiceSpec, Failure> {
        let artifacts = artifacts(submission)?;
        let uri = |model| self.store.locate(model).map(|location| self.store.uri(location));
        Ok(ServiceSpec {
            model: uri(&artifacts.model)?,
            reward: artifacts.reward.as_ref().map(uri).transpose()?,
            fingerprints: artifacts.models().map(StoredModel::fingerprint).collect(),
            settings: submission.settings().into(),
        })
    }

    /// What `tiltyard render` prints.
    pub(crate) async fn show(
        &self,
        bus: &Bus,
        request: RenderRequest,
    ) -> Result<RenderResponse, Failure> {
        let id = request.submission_id.parse::<SubmissionId>();
        let id = id.map_err(|error| {
            Failure::new(Fault::Submitter, "invalid_request", error, "Check it")
        })?;
        let json = self.templater.render(&bus.events.submission(&id).await?)?.to_string();
        let unused = "this platform runs predictors as processes; this is what it would apply with the kserve backend and S3";
        let warnings =
            Vec::from_iter(matches!(self.cluster, Cluster::Local(_)).then(|| unused.to_owned()));
        Ok(RenderResponse { json, warnings })
    }

    /// Ready means that it has answered a real request.
    pub(crate) async fn spawn(
        &self,
        processes: &Processes,
        service: &ServiceName,
        spec: &ServiceSpec,
    ) -> Result<(), Failure> {
        let mut predictor = Command::new(&self.predictor);
        // It reads strangers' files, so it gets no secret that it does not need.
        predictor.env(process::TETHERED, "1").envs(self.predictor_environment.clone());
        for secret in [
            "HF_TOKEN",
            "TILTYARD_ADMIN_TOKEN",
            "TILTYARD_GUEST_KEY",
            "TILTYARD_HF_AUTH_TOKEN",
            "TILTYARD_JUDGE_KEY",
            "TILTYARD_NATS_PASSWORD",
            "TILTYARD_TOKEN",
        ] {
            predictor.env_remove(secret);
        }
        let start = async {
            processes.start(service, spec, predictor).await?;
            Ok(processes.client(service)?.probe(self.limits.ready).await?)
        };
        tokio::time::timeout(self.limits.ready, start).await.unwrap_or_else(|_| {
            let cause =
                format!("{service} was not ready within {}s", self.limits.ready.as_secs_f64());
            let remedy = "Use a smaller model, or have the operator raise TILTYARD_READY_LIMIT";
            Err(Failure::new(Fault::Passing, "not_ready", cause, remedy))
        })
    }

    fn check_crashes(&self, submission: &Submission) -> Result<(), Failure> {
        let Some(latest) = submission.losses.last() else { return Ok(()) };
        let is_recent = |loss| latest.duration_since(loss).unsigned_abs() <= CRASH_WINDOW;
        let recent = submission.losses.iter().filter(|&&loss| is_recent(loss)).count();
        // One that loads slowly and never gets through the stress check is in a loop too.
        let losses = recent.max(submission.losses_since_passing);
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

async fn deploy(job: &Job, start: BoxFuture<'_, Result<(), Failure>>) -> Result<Success, Failure> {
    let narrated = async {
        let (service, started) = (job.service(), Instant::now());
        job.log(format!("Creating inference service {service}"));
        job.log(format!("Waiting for inference service {service} to be ready"));
        start.await?;
        let seconds = started.elapsed().as_secs_f64();
        job.log(format!("Inference service {service} ready after {seconds:.3}s"));
        Ok(Success::ServiceReady)
    };
    job.step(Stage::Deploy.log_name(), narrated).await
}

pub(crate) fn artifacts(submission: &Submission) -> Result<&Artifacts, Failure> {
    submission.artifacts.as_ref().ok_or_else(|| {
        let cause = format!("the log shows no stored model of {}", submission.accepted.id);
        Failure::new(
            Fault::Operator,
            "artifact_missing",
            cause,
            "Wait until it is quantized, or resubmit it",
        )
    })
}
