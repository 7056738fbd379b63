//! A roster on disk. It holds only names: the live submissions are folded from the log again.

use std::path::Path;

use futures_util::{StreamExt, stream};
use prost::Message;

use tiltyard_domain::{arena::champion::Title, id::ServiceName, submission::Status};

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
    #[prost(string, optional, tag = "6")]
    promoted: Option<String>,
    #[prost(string, optional, tag = "7")]
    crowned: Option<String>,
}

impl From<&Roster> for Checkpoint {
    fn from(roster: &Roster) -> Self {
        let (ids, developers) = roster
            .all
            .iter()
            .map(|(id, developer)| (id.to_string(), developer.to_string()))
            .unzip();
        Self {
            position: roster.position,
            anchor: roster.anchor.clone(),
            ids,
            developers,
            unfinished: roster.live.keys().chain(&roster.parked).map(ToString::to_string).collect(),
            promoted: roster.title.promoted.as_ref().map(ToString::to_string),
            crowned: roster.title.crowned.as_ref().map(ToString::to_string),
        }
    }
}

pub(super) async fn save(path: &Path, roster: &Roster) {
    sealed::save(path, &Checkpoint::from(roster)).await;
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
    let Checkpoint { position, anchor, ids, developers, unfinished, promoted, crowned } =
        checkpoint;
    let id = |name: Option<String>| name.map(|name| name.parse()).transpose().ok();
    let title = Title { promoted: id(promoted)?, crowned: id(crowned)? };
    let all = ids
        .iter()
        .zip(&developers)
        .map(|(id, developer)| id.parse().ok().zip(developer.parse().ok()));
    let roster =
        Roster { position, anchor, title, all: all.collect::<Option<_>>()?, ..Roster::default() };
    Some((roster, unfinished.iter().map(|name| ServiceName::parse(name)).collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_keeps_who_holds_the_title() {
        let held = Title { promoted: "a_v1".parse().ok(), crowned: "a_v2".parse().ok() };
        for title in [held, Title::default()] {
            let saved = Checkpoint::from(&Roster { title: title.clone(), ..Roster::default() });
            let read = Checkpoint::decode(&saved.encode_to_vec()[..]).unwrap();
            assert_eq!(parse(read).unwrap().0.title, title);
        }
    }
}
