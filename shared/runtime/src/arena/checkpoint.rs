//! The ledger on disk, with the position in the vote log that it covers.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use prost::Message;
use tiltyard_domain::arena::{
    Score, Tally,
    ledger::{Ledger, Recent, Trace, Voter},
};

use super::votes::Reading;
use crate::sealed;

#[derive(Message)]
struct Checkpoint {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(bytes, tag = "2")]
    anchor: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    human: Vec<SavedPair>,
    #[prost(message, repeated, tag = "4")]
    judged: Vec<SavedPair>,
    #[prost(btree_map = "string, uint64", tag = "5")]
    judges: BTreeMap<String, u64>,
    #[prost(message, repeated, tag = "6")]
    recent: Vec<SavedRecent>,
}

#[derive(Message)]
struct SavedPair {
    #[prost(string, tag = "1")]
    a: String,
    #[prost(string, tag = "2")]
    b: String,
    #[prost(uint64, tag = "3")]
    wins: u64,
    #[prost(uint64, tag = "4")]
    losses: u64,
    #[prost(uint64, tag = "5")]
    ties: u64,
}

#[derive(Message)]
struct SavedRecent {
    #[prost(message, repeated, tag = "1")]
    traces: Vec<SavedTrace>,
    #[prost(int64, optional, tag = "2")]
    horizon: Option<i64>,
}

#[derive(Message)]
struct SavedTrace {
    #[prost(sfixed64, tag = "1")]
    micros: i64,
    #[prost(fixed64, tag = "2")]
    battle: u64,
    #[prost(fixed64, optional, tag = "3")]
    voter: Option<u64>,
}

pub(super) async fn save(path: &Path, Reading { ledger, position, anchor, .. }: &Reading) {
    let pairs = |tally: &Tally| {
        Vec::from_iter(tally.entries().map(|(a, b, Score { wins, losses, ties })| SavedPair {
            a: a.to_owned(),
            b: b.to_owned(),
            wins,
            losses,
            ties,
        }))
    };
    let trace = |&Trace { micros, battle, voter }: &Trace| SavedTrace {
        micros,
        battle,
        voter: voter.map(|voter| voter.0),
    };
    let recent = |recent: &Recent| SavedRecent {
        traces: recent.traces().map(trace).collect(),
        horizon: recent.horizon(),
    };
    let checkpoint = Checkpoint {
        position: *position,
        anchor: anchor.clone(),
        human: pairs(&ledger.human),
        judged: pairs(&ledger.judged),
        judges: ledger.judges.clone(),
        recent: ledger.recent.iter().map(recent).collect(),
    };
    sealed::save(path, &checkpoint).await;
}

pub(super) async fn load(path: &Path) -> Option<Reading> {
    let Checkpoint { position, anchor, human, judged, judges, recent } = sealed::load(path).await?;
    let tally = |pairs: Vec<SavedPair>| {
        Arc::new(Tally::from_iter(pairs.iter().map(|pair| {
            (&*pair.a, &*pair.b, Score { wins: pair.wins, losses: pair.losses, ties: pair.ties })
        })))
    };
    let trace =
        |SavedTrace { micros, battle, voter }| Trace { micros, battle, voter: voter.map(Voter) };
    let recent = <[SavedRecent; 2]>::try_from(recent)
        .ok()?
        .map(|saved| Recent::restore(saved.traces.into_iter().map(trace), saved.horizon));
    let ledger = Ledger { human: tally(human), judged: tally(judged), judges, recent };
    Some(Reading { ledger, position, anchor, unsaved: 0 })
}
