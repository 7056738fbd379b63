//! The scorer: talks with each deployed model in the background, and has judges score its replies.
//! It also does the work of experiments, and trains and checks judges.

mod battles;
mod check;
mod evaluation;
mod experiments;
mod judges;
mod propriety;
mod reward;
mod script;

use std::{process::ExitCode, sync::Arc};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use futures_util::{FutureExt, future::try_join};
use tiltyard_cluster::ClusterSettings;
use tiltyard_domain::event::Stage;
use tiltyard_host::{config, process, settings::SafetyFloor};
use tiltyard_log::{RpcServer, Samples, Service, Topic, settings::ServiceSettings, worker};
use tiltyard_serving::EndpointSettings;

use crate::{
    battles::BattleJudges,
    check::Check,
    evaluation::Scorer,
    experiments::Experimenter,
    judges::{Panel, PanelSettings},
    propriety::Propriety,
    script::ScriptSettings,
};

/// Scores deployed models for character and safety, judges their replies in battles, and runs experiments.
#[derive(Parser)]
#[command(name = "tiltyard-scorer", version, subcommand_negates_reqs = true)]
#[command(
    after_help = "Examples:\n  tiltyard-scorer --config tiltyard.toml --safety-floor 0.8\n  tiltyard-scorer check"
)]
struct Arguments {
    #[command(flatten)]
    floor: SafetyFloor,
    #[command(flatten)]
    script: ScriptSettings,
    #[command(flatten)]
    panel: PanelSettings,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten)]
    endpoints: EndpointSettings,
    #[command(flatten)]
    service: ServiceSettings,
}

/// What it does with no platform running.
#[derive(Subcommand)]
enum Task {
    /// Prints how well each local judge does on labelled replies
    Check(Check),
    /// Trains a judge, and reports in JSON lines; `tiltyard reward train` runs this
    Train(reward::Train),
    /// Has a judge decide a file of pairs, and reports in JSON lines; `tiltyard reward check` runs this
    Agreement(reward::CheckPairs),
}

pub fn command() -> clap::Command {
    Arguments::command()
        .subcommands(Task::augment_subcommands(clap::Command::default()).get_subcommands())
}

pub fn main(all_settings: config::AllSettings) -> ExitCode {
    let given = config::matches(command(), all_settings);
    if given.subcommand().is_some() {
        let task = Task::from_arg_matches(&given).unwrap_or_else(|error| error.exit());
        let work = async {
            match task {
                Task::Check(check) => check.run().await,
                Task::Train(train) => train.run().await,
                Task::Agreement(check) => check.run().await,
            }
        };
        return process::run(|shutdown| async move {
            shutdown.run_until_cancelled(work).await.context("interrupted before the end")?
        });
    }
    let Arguments {
        floor: SafetyFloor { safety_floor },
        script,
        panel,
        cluster,
        endpoints,
        service,
    } = Arguments::from_arg_matches(&given).unwrap_or_else(|error| error.exit());
    process::run(|shutdown| async move {
        let script = script.read()?;
        let service = Service::start(Stage::Score.worker(), service).await?;
        let mut panel = Panel::new(panel, &service.data_dir)?;
        panel.has_floor = safety_floor.is_some();
        let panel = Arc::new(panel);
        let propriety = Propriety::open(&service, Arc::clone(&panel)).await?;
        let (cluster, samples) =
            (cluster.open(&service).await?, Samples::open(&service.bus).await?);
        let battles = Arc::new(BattleJudges::new(Arc::clone(&panel), script.persona_chats()));
        let questions = RpcServer::open(&service.bus, Topic::Scorer).await?;
        let router = cluster.router(&service, endpoints).await?;
        let experimenter =
            Experimenter::open(&service, router.clone(), Arc::clone(&battles)).await?;
        let scorer = Scorer { cluster, router, samples, panel, script, safety_floor };
        // Both have work to give back at the end.
        let work = try_join(
            worker::run(scorer.into(), &service, shutdown.clone()),
            experimenter.serve(&shutdown).map(Ok),
        );
        tokio::select! {
            result = work => result.map(drop),
            result = questions.serve(async |question| battles.answer(question).await) => result,
            never = propriety.run() => match never {},
        }
    })
}
