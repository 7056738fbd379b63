//! Status updates, for NATS subscribers and for gRPC watchers alike.

use futures_util::{Stream, TryStreamExt};
use jiff::Timestamp;
use tiltyard_domain::{
    event::Sequence,
    id::{ServiceName, SubmissionId},
    submission::Submission,
};
use tiltyard_runtime::{Bus, Delivery, EventLog, LogError, subjects};
use tiltyard_wire::status::StatusUpdate;

pub(crate) async fn publish(fact: &Delivery, bus: &Bus) -> Result<(), LogError> {
    if let Some(service) = ServiceName::parse(fact.topic())
        && let Some(update) = change_at(&bus.events, &service, fact.sequence).await?
    {
        bus.broadcast(format!("{}.{}", subjects::STATUS, update.submission_id), &update).await?;
    }
    Ok(())
}

/// The present state of one submission or of all, then every change, with no gap between.
pub(crate) fn watch(
    events: EventLog,
    id: Option<SubmissionId>,
) -> impl Stream<Item = Result<StatusUpdate, LogError>> {
    async_stream::try_stream! {
        let position = events.position().await?;
        let present = match &id {
            Some(id) => Vec::from([events.submission_at(id, position).await?]),
            None => events.submissions_at(position).await?,
        };
        for submission in present {
            yield StatusUpdate::new(&submission, position, Timestamp::now());
        }
        let mut facts = std::pin::pin!(events.follow(id.map(|id| id.service()).as_ref(), position));
        while let Some((service, sequence)) = facts.try_next().await? {
            if let Some(update) = change_at(&events, &service, sequence).await? {
                yield update;
            }
        }
    }
}

/// The state just after a fact, if that fact changed the status or the stage.
async fn change_at(
    events: &EventLog,
    service: &ServiceName,
    sequence: Sequence,
) -> Result<Option<StatusUpdate>, LogError> {
    let history = match events.history(service).await {
        // A newer manager will publish it.
        Err(LogError::Parked { .. }) => return Ok(None),
        history => history?,
    };
    let position = |submission: &Submission| (submission.status, submission.stage());
    let before = history.submission_at(sequence - 1).as_ref().map(position);
    let after = history.submission_at(sequence).filter(|after| Some(position(after)) != before);
    let time = history.facts.iter().find(|(at, _)| *at == sequence).map(|(_, fact)| fact.time);
    Ok(after.zip(time).map(|(after, time)| StatusUpdate::new(&after, sequence, time)))
}
