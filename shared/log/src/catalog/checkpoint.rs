//! A roster on disk. It holds only names: the live submissions are folded from the log again.

use std::path::Path;

use futures_util::{StreamExt, stream};
use prost::Message;
use tiltyard_domain::{arena::champion::Title, id::ServiceName, submission::Status};

use super::Roster;
use crate::{
    EventLog, LogError, Unavailable, checkpoint_file,
    projection::{Cursor, Projection},
};

const CONCURRENT_READS: usize = 16;

#[derive(Message)]
struct Checkpoint {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(bytes, tag = "2")]
    last_payload: Vec<u8>,
    #[prost(string, repeated, tag = "3")]
    ids: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    developers: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    unfinished: Vec<String>,
    #[prost(string, optional, tag = "6")]
    promoted: Option<String>,
    #[prost(string, optional, tag = "7")]
    crowned: Option<String>,
}

impl From<&Projection<Roster>> for Checkpoint {
    fn from(Projection { state: roster, cursor, .. }: &Projection<Roster>) -> Self {
        let (ids, developers) = roster
            .all
            .iter()
            .map(|(id, developer)| (id.to_string(), developer.to_string()))
            .unzip();
        Self {
            position: roster.position,
            last_payload: cursor.payload.clone(),
            ids,
            developers,
            unfinished: roster.live.keys().chain(&roster.parked).map(ToString::to_string).collect(),
            promoted: roster.title.promoted.as_ref().map(ToString::to_string),
            crowned: roster.title.crowned.as_ref().map(ToString::to_string),
        }
    }
}

pub(super) async fn save(path: &Path, roster: &Projection<Roster>) {
    checkpoint_file::save(path, &Checkpoint::from(roster)).await;
}

/// One that is absent or damaged stands for an empty log.
pub(super) async fn load(
    path: &Path,
    events: &EventLog,
) -> Result<Projection<Roster>, Unavailable> {
    let Some((mut roster, cursor, unfinished)) = checkpoint_file::load(path).await.and_then(parse)
    else {
        return Ok(Projection::default());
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
    Ok(Projection::resume(roster, cursor))
}

fn parse(checkpoint: Checkpoint) -> Option<(Roster, Cursor, Vec<ServiceName>)> {
    let Checkpoint { position, last_payload, ids, developers, unfinished, promoted, crowned } =
        checkpoint;
    let id = |name: Option<String>| name.map(|name| name.parse()).transpose().ok();
    let title = Title { promoted: id(promoted)?, crowned: id(crowned)? };
    let all = ids
        .iter()
        .zip(&developers)
        .map(|(id, developer)| id.parse().ok().zip(developer.parse().ok()));
    let roster = Roster { position, title, all: all.collect::<Option<_>>()?, ..Roster::default() };
    let unfinished = unfinished.iter().map(|name| ServiceName::parse(name));
    Some((roster, Cursor { position, payload: last_payload }, unfinished.collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_keeps_who_holds_the_title() {
        let held = Title { promoted: "a_v1".parse().ok(), crowned: "a_v2".parse().ok() };
        for title in [held, Title::default()] {
            let roster = Roster { title: title.clone(), ..Roster::default() };
            let saved = Checkpoint::from(&Projection::resume(roster, Cursor::default()));
            let read = Checkpoint::decode(&saved.encode_to_vec()[..]).unwrap();
            assert_eq!(parse(read).unwrap().0.title, title);
        }
    }
}
