//! A roster on disk. It holds only names: the live submissions are folded from the log again.

use std::{io, path::Path};

use futures_util::{StreamExt, stream};
use prost::Message;
use sha2::{Digest, Sha256};
use tiltyard_domain::{id::ServiceName, submission::Status};
use tokio::fs;

use super::Roster;
use crate::{EventLog, LogError, Unavailable};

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

pub(super) async fn save(path: &Path, roster: &Roster) -> io::Result<()> {
    let (ids, developers) =
        roster.all.iter().map(|(id, developer)| (id.to_string(), developer.to_string())).unzip();
    let unfinished = roster.live.keys().chain(&roster.parked).map(ToString::to_string).collect();
    let (position, anchor) = (roster.position, roster.anchor.clone());
    let bytes = Checkpoint { position, anchor, ids, developers, unfinished }.encode_to_vec();

    // Services on one machine share the file. Should two write at once, the sum shows it.
    let unplaced = path.with_extension("new");
    fs::create_dir_all(path.parent().unwrap_or(path)).await?;
    fs::write(&unplaced, [&Sha256::digest(&bytes)[..], &bytes].concat()).await?;
    fs::rename(unplaced, path).await
}

/// One that is absent or damaged stands for an empty log.
pub(super) async fn load(path: &Path, events: &EventLog) -> Result<Roster, Unavailable> {
    let Some((mut roster, unfinished)) = fs::read(path).await.ok().and_then(|bytes| parse(&bytes))
    else {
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

fn parse(bytes: &[u8]) -> Option<(Roster, Vec<ServiceName>)> {
    let (_, bytes) = bytes
        .split_first_chunk::<32>()
        .filter(|(sum, rest)| Sha256::digest(rest)[..] == sum[..])?;
    let Checkpoint { position, anchor, ids, developers, unfinished } =
        Checkpoint::decode(bytes).ok()?;
    let all = ids
        .iter()
        .zip(&developers)
        .map(|(id, developer)| id.parse().ok().zip(developer.parse().ok()));
    let roster = Roster { position, anchor, all: all.collect::<Option<_>>()?, ..Roster::default() };
    Some((roster, unfinished.iter().map(|name| ServiceName::parse(name)).collect::<Option<_>>()?))
}
