//! `deactivate`, `redeploy`, `evaluate` and `teardown`.

use tiltyard_domain::event::Action;
use tiltyard_host::net::grpc;
use tiltyard_wire::status::{Record, Status};

use super::follow::{Follower, expect, expect_scored, is_at_rest, is_deployed_or_at_rest};
use crate::{
    client::{Client, explain},
    output::Output,
    show,
};

#[derive(clap::Args)]
pub(crate) struct ActionArguments {
    pub(crate) id: String,
    #[command(flatten)]
    pub(crate) options: ActionOptions,
}

#[derive(clap::Args)]
pub(crate) struct ActionOptions {
    /// Follows it until that is done
    #[arg(long)]
    pub(crate) wait: bool,
    /// Why, for the log
    #[arg(long)]
    pub(crate) reason: Option<String>,
}

pub(crate) async fn run(
    client: &mut Client,
    action: Action,
    arguments: ActionArguments,
    output: Output,
) -> anyhow::Result<()> {
    let reason = arguments.options.reason.unwrap_or_default();
    if !arguments.options.wait {
        return output.document(&send(client, action, arguments.id, reason).await?, show::record);
    }
    let mut follower = Follower::new(client, &arguments.id);
    // Only what this request causes is shown.
    follower.catch_up(|_| Ok(())).await?;
    send(client, action, arguments.id, reason).await?;
    let record = follower
        .narrate_until(if action == Action::Redeploy { is_deployed_or_at_rest } else { is_at_rest })
        .await?;
    output.document(
        &record,
        if action == Action::Evaluate { show::record } else { show::standing },
    )?;
    match action {
        Action::Deactivate => expect(&record, Status::Inactive),
        Action::Redeploy => expect(&record, Status::Deployed),
        Action::Evaluate => expect_scored(&record),
        Action::Teardown => expect(&record, Status::Torndown),
    }
}

pub(crate) async fn send(
    client: &mut Client,
    action: Action,
    submission_id: String,
    reason: String,
) -> anyhow::Result<Record> {
    grpc::request_action(client, action, submission_id, reason).await.map_err(explain)
}
