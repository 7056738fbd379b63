//! `demo`: a real comparison, from submission to teardown, on a platform of its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use tiltyard_domain::spec::Draft;
use tiltyard_host::{DataDir, net::grpc::Clients};
use tiltyard_wire::{
    admin::Change,
    arena::{Judge, PersonaJudge, judge::Kind as JudgeKind},
    experiments::{Entry, Experiment, StartExperimentRequest, Variation},
};
use tokio_util::sync::CancellationToken;

use super::{
    compare::{self, ReportFile},
    target::locate,
    teardown,
};
use crate::{
    client,
    connection::Connection,
    output::{Output, note},
    platform::{Kind, Platform},
};

const TEMPERATURES: [&str; 3] = ["0.3", "1.2", "2.0"];
/// Among the forty likeliest tokens, any temperature writes sense. Short replies keep the demo short.
const SETTINGS: [(&str, &str); 2] = [("top_k", "0"), ("max_output_tokens", "48")];

#[derive(clap::Args)]
pub(crate) struct Demo {
    /// A Hugging Face name or a folder
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A reward model, which then picks the best of four replies
    #[arg(long)]
    reward: Option<String>,
    /// Writes the report, as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub(crate) async fn run(
    demo: Demo,
    output: Output,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let (here, report) = ([Path::new("")], ReportFile::new(demo.report)?);
    let reward_repo = demo.reward.map(|reward| locate(&reward, &here));
    let draft = Draft { model_repo: locate(&demo.model, &here), reward_repo, ..Draft::default() };
    let scratch = tempfile::Builder::new()
        .prefix("tiltyard-demo-")
        .tempdir()
        .context("cannot make a scratch folder")?;
    let data_dir = DataDir::new(scratch.path())?;

    let settings = String::from_iter(SETTINGS.map(|(key, value)| format!(" --set {key}={value}")));
    note(&format!(
        "Which temperature keeps a model in character best? This runs in {}:\n  tiltyard compare {} --vary temperature={}{settings} --judge persona\n",
        scratch.path().display(),
        demo.model,
        TEMPERATURES.join(",")
    ));
    let show = async |connection: Connection| {
        let (clients, _) =
            client::connect(&connection.grpc, &connection.token, &connection.trust()).await?;
        let experiment = compare_and_clean_up(&clients, draft, &report).await?;
        let left = files_under(&data_dir.store()) + files_under(&data_dir.services());
        ensure!(left == 0, "teardown left {left} files behind");
        Ok(experiment)
    };
    let experiment = Platform::run(&data_dir, Kind::Scratch, shutdown, show)
        .await?
        .context("the demo was interrupted")?;
    scratch.close().context("cannot remove the scratch folder")?;
    note("The store is empty, every process has stopped, and the scratch folder is gone.\n");
    output.document(&experiment, |experiment| {
        format!(
            "{}\n\nTo keep the models, run `tiltyard compare` yourself.",
            compare::verdict(experiment)
        )
    })
}

async fn compare_and_clean_up(
    clients: &Clients,
    draft: Draft,
    report: &ReportFile,
) -> anyhow::Result<Experiment> {
    let label = draft.model_repo.rsplit('/').next().unwrap_or_default().to_owned();
    let request = StartExperimentRequest {
        contenders: vec![Entry { spec: Some(draft.into()), label, ..Entry::default() }],
        set: SETTINGS.map(|(key, value)| Change { key: key.into(), value: value.into() }).into(),
        vary: vec![Variation {
            key: "temperature".into(),
            values: TEMPERATURES.map(Into::into).into(),
        }],
        judge: Some(Judge { kind: Some(JudgeKind::Persona(PersonaJudge {})) }),
        ..StartExperimentRequest::default()
    };
    let experiment = compare::conduct(clients, request).await?;
    compare::expect_finished(&experiment)?;
    report.write(clients, &experiment).await?;
    let removal = teardown::of_experiment(clients, experiment.experiment_id.clone()).await?;
    teardown::until_gone(clients, &removal).await.map(|()| experiment)
}

fn files_under(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| if entry.path().is_dir() { files_under(&entry.path()) } else { 1 }).sum()
}
