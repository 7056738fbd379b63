//! `teardown`, of submissions and of experiments.

use std::time::Duration;

use serde::Serialize;
use tiltyard_domain::{
    event::Action,
    id::{ExperimentId, SubmissionId},
};
use tiltyard_host::net::grpc::Clients;
use tiltyard_wire::{
    admin::GetRequest,
    experiments::{
        GetExperimentRequest, Phase, TeardownExperimentRequest, TeardownExperimentResponse,
    },
    status::{Record, Status},
};

use super::{
    action::{self, ActionArguments, ActionOptions},
    follow::{Follower, expect, is_at_rest},
};
use crate::{client::answer, output::Output, show};

const ERASURE_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Teardown {
    /// Submissions, or experiments with their chats and the submissions that they created
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    #[command(flatten)]
    pub(crate) options: ActionOptions,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Removal {
    Submission(Box<Record>),
    Experiment(TeardownExperimentResponse),
}

pub(crate) async fn run(
    clients: &Clients,
    teardown: Teardown,
    output: Output,
) -> anyhow::Result<()> {
    let Teardown { ids, options } = teardown;
    if let [id] = &ids[..]
        && !is_an_experiment(id)
    {
        let arguments = ActionArguments { id: id.clone(), options };
        return action::run(&mut clients.admin(), Action::Teardown, arguments, output).await;
    }
    // So that a slip in the last id does not leave the work half done.
    for id in &ids {
        if is_an_experiment(id) {
            phase_of(clients, id).await?;
        } else {
            id.parse::<SubmissionId>()?;
            answer(clients.admin().get(GetRequest { submission_id: id.clone() }).await)?;
        }
    }
    let mut removals = Vec::new();
    for id in ids {
        removals.push(if is_an_experiment(&id) {
            Removal::Experiment(of_experiment(clients, id).await?)
        } else {
            let reason = options.reason.clone().unwrap_or_default();
            Removal::Submission(
                action::send(&mut clients.admin(), Action::Teardown, id, reason).await?.into(),
            )
        });
    }
    for removal in removals.iter_mut().filter(|_| options.wait) {
        match removal {
            Removal::Submission(record) => {
                **record = until_torn_down(clients, &record.submission_id).await?
            }
            Removal::Experiment(experiment) => until_gone(clients, experiment).await?,
        }
    }
    match &removals[..] {
        [one] => output.document(one, describe),
        all => output.document(&all, |all| Vec::from_iter(all.iter().map(describe)).join("\n")),
    }
}

pub(super) async fn of_experiment(
    clients: &Clients,
    experiment_id: String,
) -> anyhow::Result<TeardownExperimentResponse> {
    answer(
        clients
            .experiments()
            .teardown_experiment(TeardownExperimentRequest { experiment_id })
            .await,
    )
}

pub(super) async fn until_gone(
    clients: &Clients,
    of: &TeardownExperimentResponse,
) -> anyhow::Result<()> {
    for id in &of.removed {
        until_torn_down(clients, id).await?;
    }
    while phase_of(clients, &of.experiment_id).await? != Phase::Erased {
        tokio::time::sleep(ERASURE_POLL).await;
    }
    Ok(())
}

async fn until_torn_down(clients: &Clients, id: &str) -> anyhow::Result<Record> {
    let record = Follower::new(&clients.admin(), id).until(is_at_rest, |_| Ok(())).await?;
    expect(&record, Status::Torndown).map(|()| record)
}

async fn phase_of(clients: &Clients, id: &str) -> anyhow::Result<Phase> {
    let request = GetExperimentRequest { experiment_id: id.to_owned() };
    let found = answer(clients.experiments().get_experiment(request).await)?;
    Ok(found.experiment.unwrap_or_default().status())
}

fn is_an_experiment(id: &str) -> bool {
    id.parse::<ExperimentId>().is_ok()
}

fn describe(removal: &Removal) -> String {
    let TeardownExperimentResponse { experiment_id, removed, kept } = match removal {
        Removal::Submission(record) => return show::standing(record),
        Removal::Experiment(experiment) => experiment,
    };
    let with = removed.iter().map(|id| format!("\n  {id} goes with it"));
    let without =
        kept.iter().map(|id| format!("\n  {id} stays, since it is pinned or was promoted"));
    format!("{experiment_id} is torn down, with its chats and replies")
        + &String::from_iter(with.chain(without))
}
