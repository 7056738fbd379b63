//! A roster on disk. It holds only names: the live submissions are folded from the log again.

use std::path::Path;

use futures_util::{StreamExt, stream};
use prost::Message;

use tiltyard_domain::{id::ServiceName, submission::Status};

use super::Roster;
use crate::{EventLog, LogError, Unavailable, sealed};

const CONCURRENT_READS: usize = 16;

#[derive(Message)]
struct Checkpoint {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(bytes, tag = "2")]
    anchor: Vec<u8>,
    #[prost(string, repeated, tag = "3")]
    ids: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    developers: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    unfinished: Vec<String>,
}

pub(super) async fn save(path: &Path, roster: &Roster) {
    let (ids, developers) =
        roster.all.iter().map(|(id, developer)| (id.to_string(), developer.to_string())).unzip();
    let unfinished = roster.live.keys().chain(&roster.parked).map(ToString::to_string).collect();
    let (position, anchor) = (roster.position, roster.anchor.clone());
    sealed::save(path, &Checkpoint { position, anchor, ids, developers, unfinished }).await;
}

/// One that is absent or damaged stands for an empty log.
pub(super) async fn load(path: &Path, events: &EventLog) -> Result<Roster, Unavailable> {
    let Some((mut roster, unfinished)) = sealed::load(path).await.and_then(parse) else {
        return Ok(Roster::default());
    };
    let mut histories = stream::iter(unfinished)
        .map(|service| async move { (events.history(&service).await, service) })
        .buffer_unordered(CONCURRENT_READS);
    while let Some((history, service)) = histories.next().await {
        match history {
            Ok(history) => {
                let submission = history
                    .submission_at(roster.position)
                    .filter(|one| one.status != Status::TornDown);
                roster.live.extend(submission.map(|submission| (service, submission)));
            }
            Err(LogError::Unavailable(error)) => return Err(error),
            Err(_) => roster.park(service),
        }
    }
    Ok(roster)
}

fn parse(checkpoint: Checkpoint) -> Option<(Roster, Vec<ServiceName>)> {
    let Checkpoint { position, anchor, ids, developers, unfinished } = checkpoint;
    let all = ids
        .iter()
        .zip(&developers)
        .map(|(id, developer)| id.parse().ok().zip(developer.parse().ok()));
    let roster = Roster { position, anchor, all: all.collect::<Option<_>>()?, ..Roster::default() };
    Some((roster, unfinished.iter().map(|name| ServiceName::parse(name)).collect::<Option<_>>()?))
}
