//! `deactivate`, `redeploy`, `evaluate` and `teardown`.

use tiltyard_domain::event::Action;
use tiltyard_runtime::net::grpc;
use tiltyard_wire::status::{Record, Status};

use super::follow::{Follower, expect, expect_scored, is_at_rest, is_deployed_or_at_rest};
use crate::{
    arguments::Order,
    client::{Client, explain},
    output::Output,
    show,
};

pub(super) async fn run(
    client: &mut Client,
    action: Action,
    order: Order,
    output: Output,
) -> anyhow::Result<()> {
    let reason = order.reason.unwrap_or_default();
    if !order.wait {
        return output.document(&send(client, action, order.id, reason).await?, show::record);
    }
    let mut follower = Follower::new(client, &order.id);
    // Only what this request causes is shown.
    follower.catch_up(|_| Ok(())).await?;
    send(client, action, order.id, reason).await?;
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

pub(super) async fn send(
    client: &mut Client,
    action: Action,
    submission_id: String,
    reason: String,
) -> anyhow::Result<Record> {
    grpc::order(client, action, submission_id, reason).await.map_err(explain)
}
