//! The MKMLKubeTemplater and ISVCDeployer stages: renders an inference service and starts it.

use std::{
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Parser;
use tiltyard_cluster::{Cluster, ServiceSpec};
use tiltyard_domain::{
    event::{Event, Stage, Success},
    failure::{Failure, Fault},
    id::ServiceName,
    submission::Submission,
};
use tiltyard_runtime::{
    Bus, EventLog, LogError, process,
    settings::{ServiceSettings, positive_duration},
    worker::{self, Job, Worker},
};
use tiltyard_store::{Store, StoreSettings};
use tokio::process::Command;

/// Starts the inference services of submitted models. They run as its children, and end with it.
#[derive(Parser)]
#[command(name = "tiltyard-deployer", version)]
struct Arguments {
    /// How long a service may take to load its model and answer
    #[arg(long, env = "TILTYARD_READY_LIMIT", default_value = "10m", value_parser = positive_duration)]
    ready_limit: Duration,
    /// The predictor's program [default: tiltyard-predictor, beside this one]
    #[arg(long, env = "TILTYARD_PREDICTOR", value_name = "FILE")]
    predictor: Option<PathBuf>,
    #[command(flatten)]
    store: StoreSettings,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn main() -> ExitCode {
    let Arguments { ready_limit, predictor, store, service } = Arguments::parse();
    process::run(|shutdown| async move {
        let data_dir = service.data_dir.resolve()?;
        let deployer = Deployer {
            cluster: Cluster::local(data_dir.services()),
            store: store.open(data_dir.store())?,
            store_environment: store.environment(),
            predictor: predictor.map_or_else(|| process::sibling("tiltyard-predictor"), Ok)?,
            ready_limit,
        };
        let bus = Bus::connect(&service.nats, "deployer").await?;
        shutdown.run_until_cancelled(deployer.restore(&bus.events)).await.transpose()?;
        let cluster = deployer.cluster.clone();
        let result = worker::run(deployer, bus, service.worker, shutdown).await;
        cluster.stop_own().await;
        result
    })
}

struct Deployer {
    cluster: Cluster,
    store: Store,
    store_environment: Vec<(&'static str, String)>,
    predictor: PathBuf,
    ready_limit: Duration,
}

impl Worker for Deployer {
    const STAGES: &[Stage] = &[Stage::Deploy];

    fn slots(&self) -> usize {
        2
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        let service = job.service();
        let spec = job.step("MKMLKubeTemplater", async { self.render(&job.submission) }).await?;
        let deploy = async {
            let started = Instant::now();
            job.log(format!("Creating inference service {service}"));
            job.log(format!("Waiting for inference service {service} to be ready"));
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
    fn render(&self, submission: &Submission) -> Result<ServiceSpec, Failure> {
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
    async fn start(&self, service: &ServiceName, spec: &ServiceSpec) -> Result<(), Failure> {
        let mut predictor = Command::new(&self.predictor);
        predictor.env(process::TETHERED, "1").envs(self.store_environment.clone());
        predictor.env_remove("TILTYARD_NATS_PASSWORD").env_remove("HF_TOKEN");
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

    /// Brings back the services that the log says are up. That adds no fact, unless one of them
    /// cannot be started: it then goes through the stage again, with its retries and its failure.
    async fn restore(&self, events: &EventLog) -> anyhow::Result<()> {
        for submission in
            events.submissions().await?.iter().filter(|submission| submission.is_serving())
        {
            let (id, service) = (&submission.accepted.id, submission.accepted.id.service());
            tracing::info!(%service, "restoring the inference service");
            if let Err(failure) =
                async { self.start(&service, &self.render(submission)?).await }.await
            {
                let lost = Event::ServiceLost {
                    reason: format!("the loss of its service: {}", failure.cause),
                };
                match events.append(id, |_| Ok(lost.clone())).await {
                    Ok(_) | Err(LogError::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            // It may have been deactivated while it was loading.
            if !events.submission(id).await?.is_serving() {
                self.cluster.stop(&service).await?;
            }
        }
        Ok(())
    }
}
