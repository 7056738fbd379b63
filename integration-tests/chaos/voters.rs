//! A chat product that sends votes throughout, and sends again what was not acknowledged.

use std::{cell::Cell, time::Duration};

use async_nats::jetstream;
use prost::Message;
use tiltyard_wire::arena::CountedVotes;

use super::{developers, rig::Rig};
use crate::{
    arena::{send_until_stored, votes},
    harness::eventually,
};

const BATCH: u32 = 5;
const INTERVAL: Duration = Duration::from_millis(500);

/// Returns how many votes NATS acknowledged.
pub(super) async fn feed(rig: &Rig, models: [&str; 2], is_calm: &Cell<bool>) -> u32 {
    let (nats, mut acknowledged) = (rig.nats("operator").await, 0);
    while !is_calm.get() {
        send_until_stored(&nats, votes(acknowledged..acknowledged + BATCH, models, 50)).await;
        acknowledged += BATCH;
        tokio::time::sleep(INTERVAL).await;
    }
    acknowledged
}

pub(super) async fn every_acknowledged_vote_counts_once(rig: &Rig, model: &str, acknowledged: u32) {
    let counted = eventually("every vote to count", async || {
        developers::record(rig, model).await.num_battles.filter(|it| *it >= acknowledged.into())
    });
    assert_eq!(counted.await, u64::from(acknowledged));

    let context = jetstream::new(rig.nats("services").await);
    let stream = eventually("the votes", async || context.get_stream("VOTES").await.ok()).await;
    let mut numbers: Vec<u32> = Vec::new();
    for sequence in 1..=stream.cached_info().state.last_sequence {
        let batch = CountedVotes::decode(stream.get_raw_message(sequence).await.unwrap().payload);
        for vote in batch.unwrap().votes {
            numbers.push(vote.battle_id.rsplit('-').next().unwrap().parse().unwrap());
        }
    }
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..acknowledged));
}
