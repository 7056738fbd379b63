//! The StressChecker stage: the gate between a service that answers and a deployed model.

mod check;
mod workload;

use std::{process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser};
use tiltyard_cluster::{Cluster, ClusterSettings};
use tiltyard_domain::{
    event::{Stage, StressReport, Success},
    failure::Failure,
    id::SubmissionId,
    sharing,
    submission::{Status, Submission},
};
use tiltyard_host::{config, process, settings::LatencyLimit};
use tiltyard_log::{
    Catalog, Roster, Service,
    settings::ServiceSettings,
    worker::{self, Job, Worker},
};
use tiltyard_serving::{EndpointSettings, Router};

use crate::check::Check;

/// Sends requests of a fixed size to each new inference service, and fails those that are slow or wrong.
#[derive(Parser)]
#[command(name = "tiltyard-stress-checker", version)]
#[command(
    after_help = "Examples:\n  tiltyard-stress-checker --config tiltyard.toml --latency-limit 10s"
)]
struct Arguments {
    #[command(flatten)]
    latency: LatencyLimit,
    #[command(flatten)]
    endpoints: EndpointSettings,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten)]
    service: ServiceSettings,
}

pub fn command() -> clap::Command {
    Arguments::command()
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let Arguments { latency: LatencyLimit { latency_limit }, endpoints, cluster, service } =
        config::parse::<Arguments>(all_settings);
    process::run(|shutdown| async move {
        let service = Service::start(Stage::StressCheck.worker(), service).await?;
        let (cluster, catalog) = (cluster.open(&service).await?, service.bus.catalog.clone());
        let router = cluster.router(&service, endpoints).await?;
        let checker = StressChecker { cluster, router, catalog, latency_limit };
        worker::run(checker.into(), &service, shutdown).await
    })
}

struct StressChecker {
    cluster: Cluster,
    router: Router,
    catalog: Catalog,
    latency_limit: Duration,
}

impl Worker for StressChecker {
    const STAGES: &[Stage] = &[Stage::StressCheck];

    /// Two checks on one machine would measure each other.
    fn slots(&self) -> usize {
        self.cluster.slots(1, 8)
    }

    async fn perform(&self, job: &Job) -> Result<Success, Failure> {
        let work = async {
            let (kind, params) =
                (&job.submission.accepted.spec.kind, job.submission.settings().generation);
            let route = self.router.to(&job.submission);
            let check = Check {
                connect: &|draw| Box::pin(route.connect(draw)),
                params: kind.checkpoint().map(|_| &params),
                members: kind.members().len(),
                latency_limit: self.latency_limit,
                log: &|line| job.log(line),
            };
            match self.catalog.read(|roster| precedent(roster, &job.submission)).await? {
                Some((other, report)) => check.run_short(&other, &report).await,
                None => check.run().await,
            }
        };
        job.step(Stage::StressCheck.log_name(), work).await.map(Success::StressPassed)
    }
}

/// A deployed submission whose check holds for this one too.
fn precedent(roster: &Roster, submission: &Submission) -> Option<(SubmissionId, StressReport)> {
    // Endpoints share a service for their reward model, and that says nothing of their servers.
    submission.accepted.spec.kind.checkpoint()?;
    let (service, settings) = (submission.service(), submission.settings());
    let other = sharing::users(roster.live.values(), &service).find(|other| {
        other.status == Status::Deployed && workload::is_same_work(&other.settings(), &settings)
    })?;
    Some((other.accepted.id.clone(), other.stress.clone()?))
}
