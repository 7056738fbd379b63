//! Shows an experiment's standings and the time left, until it has ended.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish};
use tiltyard_domain::progress::Report;
use tiltyard_host::net::grpc::Clients;
use tiltyard_wire::{
    admin::logs_response::Item,
    experiments::{Experiment, GetExperimentRequest, Phase},
};
use tonic::Code;

use super::show;
use crate::{
    client::explain,
    commands::follow::{Follower, is_deployed_or_at_rest},
    output::{Narrator, note, printable},
};

const POLL: Duration = Duration::from_millis(300);
/// A service that has crashed is back well within this.
const OUTAGE_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn follow(clients: &Clients, mut now: Experiment) -> anyhow::Result<Experiment> {
    if now.status() != Phase::Running {
        note(&format!("This is {}, which has been run before.", now.experiment_id));
        return Ok(now);
    }
    let (id, count, chats) = (&now.experiment_id, now.contenders.len(), now.chats);
    note(&format!(
        "This is {id}, with {count} contenders, {chats} chats and the judge {}.",
        now.judge
    ));
    show_preparation(clients, &now).await;

    let board = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let (mut chats_shown, mut failures_shown) = (0, BTreeSet::new());
    while now.status() == Phase::Running {
        for one in now.contenders.iter().filter(|one| one.failure.is_some()) {
            if failures_shown.insert(one.label.clone()) {
                board.suspend(|| {
                    note(&format!("warning: {} drops out: {}", one.label, one.failure()))
                });
            }
        }
        if io::stderr().is_terminal() {
            let (activity, standings) = (now.activity(), show::standings(&now.contenders));
            board.set_message(printable(&format!("{activity}\n{}\n{standings}", how_far(&now))));
            board.tick();
        } else if now.chats_played != chats_shown {
            chats_shown = now.chats_played;
            note(&format!("{} {}", how_far(&now), show::standings_in_a_line(&now.contenders)));
        }
        tokio::time::sleep(POLL).await;
        now = look(clients, &now.experiment_id).await?;
    }
    Ok(now)
}

/// The downloads and the quantizing of each. Their failures are the experiment's to report.
async fn show_preparation(clients: &Clients, experiment: &Experiment) {
    for one in &experiment.contenders {
        note(&format!("Preparing {}, as {}", one.label, one.submission_id));
        let (mut narrator, mut log) =
            (Narrator::default(), Follower::new(&clients.admin(), &one.submission_id));
        let show_progress = |item: Item| {
            if let progress @ Report::Progress { .. } = item.into() {
                narrator.show(progress);
            }
            Ok(())
        };
        log.until(is_deployed_or_at_rest, show_progress).await.ok();
    }
}

async fn look(clients: &Clients, id: &str) -> anyhow::Result<Experiment> {
    let began = Instant::now();
    loop {
        let request = GetExperimentRequest { experiment_id: id.to_owned() };
        match clients.experiments().get_experiment(request).await {
            Ok(found) => return Ok(found.into_inner().experiment.unwrap_or_default()),
            Err(status)
                if status.code() != Code::Unauthenticated && began.elapsed() < OUTAGE_LIMIT =>
            {
                tokio::time::sleep(POLL).await;
            }
            Err(status) => {
                return Err(explain(status).context("the same command resumes the experiment"));
            }
        }
    }
}

fn how_far(now: &Experiment) -> String {
    let time = now.seconds_left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let left = time.map(|time| format!(", at most about {} left", HumanDuration(time)));
    format!("{} of {} chats{}.", now.chats_played, now.chats, left.unwrap_or_default())
}
