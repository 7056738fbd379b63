//! `compare` and `experiments`.

mod progress;
mod request;
mod show;

use std::{
    fs::{self, File},
    io::Read,
    path::PathBuf,
};

use anyhow::{Context, bail, ensure};
use tiltyard_host::net::grpc::Clients;
use tiltyard_wire::experiments::{
    Experiment, GetExperimentRequest, GetReportRequest, ListExperimentsRequest, Phase,
    PrepareExperimentRequest, StartExperimentRequest,
};

pub(crate) use self::{request::Compare, show::verdict};
use super::judge;
use crate::{
    client::answer,
    output::{Output, note, warn},
};

#[derive(clap::Args)]
pub(crate) struct Experiments {
    /// [default: lists them all]
    id: Option<String>,
    /// Writes its report, as one HTML page
    #[arg(long, value_name = "FILE", requires = "id")]
    report: Option<PathBuf>,
}

/// Where a report goes. It is checked before the work, and written after it.
pub(crate) struct ReportFile(Option<PathBuf>);

impl ReportFile {
    /// A report replaces an earlier one, and nothing else.
    pub(crate) fn new(path: Option<PathBuf>) -> anyhow::Result<Self> {
        const PAGE: &[u8] = b"<!doctype html>\n<html id=\"tiltyard-report\"";
        let Some(path) = path else { return Ok(Self(None)) };
        let check = || {
            let path = std::path::absolute(&path)?;
            if !path.exists() {
                return Ok(tempfile::tempfile_in(path.parent().unwrap_or(&path)).map(drop)?);
            }
            let mut start = Vec::new();
            let file = File::options().read(true).append(true).open(&path)?;
            file.take(if path.is_file() { PAGE.len() as u64 } else { 0 })
                .read_to_end(&mut start)?;
            ensure!(PAGE.starts_with(&start), "it holds something else; name a new file");
            Ok(())
        };
        check().with_context(|| format!("cannot write the report to {}", path.display()))?;
        Ok(Self(Some(path)))
    }

    pub(crate) async fn write(&self, clients: &Clients, of: &Experiment) -> anyhow::Result<()> {
        let Some(path) = &self.0 else { return Ok(()) };
        let request = GetReportRequest { experiment_id: of.experiment_id.clone() };
        let page = answer(clients.experiments().get_report(request).await)?.html;
        fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
        note(&format!("The report is {}", path.display()));
        Ok(())
    }
}

pub(crate) async fn run(
    clients: &Clients,
    request: StartExperimentRequest,
    report: ReportFile,
    output: Output,
) -> anyhow::Result<()> {
    let experiment = conduct(clients, request).await?;
    output.document(&experiment, show::experiment)?;
    expect_finished(&experiment)?;
    if report.0.is_none() {
        let id = &experiment.experiment_id;
        note(&format!("`tiltyard experiments {id} --report FILE` writes a page with the replies."));
    }
    report.write(clients, &experiment).await
}

/// Starts or resumes the experiment, and shows its progress until it has ended.
pub(crate) async fn conduct(
    clients: &Clients,
    request: StartExperimentRequest,
) -> anyhow::Result<Experiment> {
    let (judge, judge_submission_id) = (request.judge.clone(), request.judge_submission_id.clone());
    let named = PrepareExperimentRequest { judge, judge_submission_id };
    judge::until_ready(async || {
        Ok(answer(clients.experiments().prepare_experiment(named.clone()).await)?.awaited)
    })
    .await?;
    let started = answer(clients.experiments().start_experiment(request).await)?;
    warn(&started.warnings);
    progress::follow(clients, started.experiment.unwrap_or_default()).await
}

pub(crate) fn expect_finished(experiment: &Experiment) -> anyhow::Result<()> {
    let id = &experiment.experiment_id;
    match (experiment.status(), &experiment.failure) {
        (Phase::Finished, _) => Ok(()),
        (_, Some(failure)) => {
            let failed = experiment.contenders.iter().filter(|one| one.failure.is_some());
            let causes =
                String::from_iter(failed.map(|one| format!("\n{}: {}", one.label, one.failure())));
            bail!("{id} failed: {failure}. The same command goes on from here.{causes}")
        }
        _ => bail!("{id} was torn down"),
    }
}

pub(crate) async fn list_or_show(
    clients: &Clients,
    Experiments { id, report }: Experiments,
    output: Output,
) -> anyhow::Result<()> {
    let Some(experiment_id) = id else {
        let all = answer(clients.experiments().list_experiments(ListExperimentsRequest {}).await)?;
        return output.document(&all.experiments, |all| show::list(all));
    };
    let report = ReportFile::new(report)?;
    let found = clients.experiments().get_experiment(GetExperimentRequest { experiment_id }).await;
    let experiment = answer(found)?.experiment.unwrap_or_default();
    output.document(&experiment, show::experiment)?;
    report.write(clients, &experiment).await
}
