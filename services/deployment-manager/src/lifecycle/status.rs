//! Status updates, for NATS subscribers and for gRPC watchers alike.

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use jiff::Timestamp;
use tiltyard_domain::{
    event::{Sequence, Stage},
    id::{ServiceName, SubmissionId},
    submission::Submission,
};
use tiltyard_log::{Bus, Delivery, EventLog, LogError, SecretKind, Secrets, subjects};
use tiltyard_wire::status::StatusUpdate;

use super::blends;
use crate::{access::Caller, arena::Arena};

/// A fact that changed a submission's [standing](Submission::standing).
struct Change {
    was_quantizing: bool,
    after: Submission,
    update: StatusUpdate,
}

/// Also erases a Hub token as soon as its stage is over, and deactivates a blend that has lost a member.
pub(crate) async fn publish(
    fact: &Delivery,
    bus: &Bus,
    secrets: &Secrets,
    arena: &Arena,
) -> Result<(), LogError> {
    let Some(service) = fact.service_concerned() else { return Ok(()) };
    let Some(Change { was_quantizing, after, update }) =
        change_at(&bus.events, arena, &service, fact.sequence).await?
    else {
        return Ok(());
    };
    let accepted = &after.accepted;
    if was_quantizing && after.stage() != Some(Stage::Quantize) {
        secrets.erase(SecretKind::HubToken, &accepted.request_key()).await?;
    }
    if !after.is_active() || accepted.spec.kind.is_blend() {
        blends::deactivate_incomplete(bus).await?;
    }
    bus.broadcast(format!("{}.{}", subjects::STATUS, accepted.id), &update).await?;
    let own = format!("{}.{}.{}", subjects::STATUS_OF, accepted.developer, accepted.id);
    Ok(bus.broadcast(own, &update).await?)
}

/// The present state of one submission, or of all that the caller may see and that are not torn
/// down, then every change, with no gap between.
pub(crate) fn watch(
    bus: Bus,
    arena: Arc<Arena>,
    caller: Caller,
    id: Option<SubmissionId>,
) -> impl Stream<Item = Result<StatusUpdate, LogError>> {
    async_stream::try_stream! {
        let (position, present) = present(&bus, id.as_ref()).await?;
        let records = arena.records().await?;
        for submission in present {
            if caller.may_act_for(&submission.accepted.developer) {
                yield StatusUpdate::new(records.of(&submission), position, Timestamp::now());
            }
        }
        let service = id.map(|id| id.service());
        let mut facts = std::pin::pin!(bus.events.follow(service.as_ref(), position));
        while let Some((service, sequence)) = facts.try_next().await? {
            let change = change_at(&bus.events, &arena, &service, sequence).await?;
            if let Some(change) = change.filter(|it| caller.may_act_for(&it.after.accepted.developer)) {
                yield change.update;
            }
        }
    }
}

async fn present(
    bus: &Bus,
    id: Option<&SubmissionId>,
) -> Result<(Sequence, Vec<Submission>), LogError> {
    if let Some(id) = id {
        let position = bus.events.position().await?;
        return Ok((position, vec![bus.events.submission_at(id, position).await?]));
    }
    let (position, mut live) = bus
        .catalog
        .read(|roster| (roster.position, Vec::from_iter(roster.live.values().cloned())))
        .await?;
    live.sort_by_key(|submission| submission.submitted_at);
    Ok((position, live))
}

async fn change_at(
    events: &EventLog,
    arena: &Arena,
    service: &ServiceName,
    sequence: Sequence,
) -> Result<Option<Change>, LogError> {
    let history = match events.history(service).await {
        // A newer manager will publish it.
        Err(LogError::Parked { .. }) => return Ok(None),
        history => history?,
    };
    let before = history.submission_at(sequence - 1);
    let standing = before.as_ref().map(Submission::standing);
    let after = history.submission_at(sequence).filter(|after| Some(after.standing()) != standing);
    let Some(after) = after else { return Ok(None) };
    Ok(Some(Change {
        was_quantizing: before.is_some_and(|before| before.stage() == Some(Stage::Quantize)),
        update: StatusUpdate::new(arena.record(&after).await?, sequence, after.updated_at),
        after,
    }))
}
