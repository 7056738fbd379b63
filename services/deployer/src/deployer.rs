//! The stage itself.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use tiltyard_cluster::{Cluster, ServiceSpec};
use tiltyard_domain::{
    budget::{Budget, predictor_bytes},
    event::{Stage, Success},
    failure::{Failure, Fault},
    id::ServiceName,
    submission::Submission,
};
use tiltyard_runtime::{
    process,
    worker::{Job, Worker},
};
use tiltyard_store::Store;
use tokio::process::Command;

/// Losses further apart than this are no crash loop.
const CRASH_WINDOW: Duration = Duration::from_mins(10);

pub(crate) struct Deployer {
    pub(crate) cluster: Cluster,
    pub(crate) store: Store,
    pub(crate) predictor: PathBuf,
    pub(crate) predictor_environment: Vec<(&'static str, String)>,
    pub(crate) ready_limit: Duration,
    pub(crate) memory: Budget,
    pub(crate) crash_limit: usize,
}

impl Worker for Deployer {
    const STAGES: &[Stage] = &[Stage::Deploy];

    fn slots(&self) -> usize {
        2
    }

    fn budget(&self) -> Option<Budget> {
        Some(self.memory)
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        self.check_crashes(&job.submission)?;
        if let Some(artifacts) = &job.submission.artifacts {
            let params = &job.submission.accepted.spec.generation;
            job.reserve(predictor_bytes(artifacts.bytes(), artifacts.model.parameters, params))
                .await?;
        }
        let service = job.service();
        let spec = job.step("MKMLKubeTemplater", async { self.render(&job.submission) }).await?;
        let deploy = async {
            let started = Instant::now();
            job.log(format!("Creating inference service {service}"));
            job.log(format!("Waiting for inference service {service} to be ready"));
            self.cluster.stop(&service, job.confirm()).await?;
            self.start(&service, &spec).await?;
            job.log(format!(
                "Inference service {service} ready after {:.3}s",
                started.elapsed().as_secs_f64()
            ));
            Ok(Success::ServiceReady)
        };
        job.step(Stage::Deploy.log_name(), deploy).await
    }
}

impl Deployer {
    pub(crate) fn render(&self, submission: &Submission) -> Result<ServiceSpec, Failure> {
        let no_artifacts = || {
            Failure::new(
                Fault::Operator,
                "artifact_missing",
                "the log shows no stored model",
                "Resubmit it",
            )
        };
        let artifacts = submission.artifacts.as_ref().ok_or_else(no_artifacts)?;
        let spec = &submission.accepted.spec;
        let uri = |model| self.store.locate(model).map(|location| self.store.uri(location));
        Ok(ServiceSpec {
            model: uri(&artifacts.model)?,
            reward: artifacts.reward.as_ref().map(uri).transpose()?,
            formatter: spec.formatter.templates().clone(),
            reward_formatter: spec.reward_formatter.templates().clone(),
            generation_params: spec.generation.clone(),
        })
    }

    /// Ready means that it has answered a real request.
    pub(crate) async fn start(
        &self,
        service: &ServiceName,
        spec: &ServiceSpec,
    ) -> Result<(), Failure> {
        let mut predictor = Command::new(&self.predictor);
        predictor.env(process::TETHERED, "1").envs(self.predictor_environment.clone());
        for secret in ["TILTYARD_NATS_PASSWORD", "TILTYARD_JUDGE_KEY", "HF_TOKEN"] {
            predictor.env_remove(secret);
        }
        let start = async {
            self.cluster.start(service, spec, predictor).await?;
            Ok(self.cluster.client(service)?.probe(self.ready_limit).await?)
        };
        tokio::time::timeout(self.ready_limit, start).await.unwrap_or_else(|_| {
            let cause =
                format!("{service} was not ready within {}s", self.ready_limit.as_secs_f64());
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
        let remedy = "The operator should check that there is memory for the model, and read its log under services/ in the data directory; then redeploy";
        Err(Failure::new(Fault::Operator, "crash_loop", cause, remedy))
    }
}
