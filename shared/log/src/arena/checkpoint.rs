//! The ledger on disk, with the position in the vote log that it covers.

use std::{path::Path, sync::Arc};

use prost::Message;
use tiltyard_domain::arena::{
    Score, Subtally, Tally,
    ledger::{Bloc, Blocs, Ledger, Recent, Trace, Voter},
};

use super::count::{FirstJudge, VoteCount};
use crate::{
    checkpoint_file,
    projection::{Cursor, Projection},
};

/// A file of another layout is passed over, and the log is read in its place.
const LAYOUT: u32 = 4;

#[derive(Message)]
struct Checkpoint {
    #[prost(uint64, tag = "1")]
    position: u64,
    #[prost(bytes, tag = "2")]
    last_payload: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    human: Vec<SavedPair>,
    #[prost(message, repeated, tag = "7")]
    judged: Vec<SavedBoard>,
    #[prost(message, repeated, tag = "8")]
    recent: Vec<SavedRecent>,
    #[prost(message, optional, tag = "9")]
    first_judge: Option<FirstJudge>,
    #[prost(uint32, tag = "10")]
    layout: u32,
    #[prost(message, repeated, tag = "11")]
    blocs: Vec<SavedBloc>,
    #[prost(uint32, repeated, tag = "12")]
    guests: Vec<u32>,
    #[prost(uint64, tag = "13")]
    guest_votes: u64,
    #[prost(fixed64, repeated, tag = "14")]
    voided: Vec<u64>,
    #[prost(uint64, tag = "15")]
    by_people: u64,
}

#[derive(Message)]
struct SavedBloc {
    #[prost(fixed64, tag = "1")]
    founder: u64,
    #[prost(bool, tag = "2")]
    is_admin: bool,
    #[prost(uint32, repeated, tag = "3")]
    counts: Vec<u32>,
}

#[derive(Message)]
struct SavedBoard {
    #[prost(string, tag = "1")]
    judge: String,
    #[prost(message, repeated, tag = "2")]
    pairs: Vec<SavedPair>,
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

pub(super) async fn save(path: &Path, count: &Projection<VoteCount>) {
    let VoteCount { ledger, first_judge, by_people, .. } = &count.state;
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
    let bloc = |Bloc { founder, is_admin, tally }: &Bloc| SavedBloc {
        founder: founder.0,
        is_admin: *is_admin,
        counts: tally.counts().to_vec(),
    };
    let checkpoint = Checkpoint {
        layout: LAYOUT,
        by_people: *by_people,
        blocs: ledger.blocs.of_keys.iter().map(bloc).collect(),
        guests: ledger.blocs.guests.counts().to_vec(),
        guest_votes: ledger.guest_votes,
        voided: ledger.voided.iter().map(|voter| voter.0).collect(),
        position: count.cursor.position,
        last_payload: count.cursor.payload.clone(),
        human: pairs(&ledger.human),
        judged: (ledger.judged.iter())
            .map(|(judge, tally)| SavedBoard { judge: judge.clone(), pairs: pairs(tally) })
            .collect(),
        first_judge: first_judge.clone(),
        recent: ledger.recent.iter().map(recent).collect(),
    };
    checkpoint_file::save(path, &checkpoint).await;
}

pub(super) async fn load(path: &Path) -> Option<Projection<VoteCount>> {
    let saved =
        checkpoint_file::load::<Checkpoint>(path).await.filter(|saved| saved.layout == LAYOUT)?;
    let Checkpoint { position, last_payload, human, judged, recent, first_judge, .. } = saved;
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
    let judged = judged.into_iter().map(|board| (board.judge, tally(board.pairs))).collect();
    let human = tally(human);
    let part = |counts: &[u32]| Subtally::restore(&human, counts).map(Arc::new);
    let bloc = |SavedBloc { founder, is_admin, counts }| {
        Some(Bloc { founder: Voter(founder), is_admin, tally: part(&counts)? })
    };
    let ledger = Ledger {
        blocs: Blocs {
            of_keys: saved.blocs.into_iter().map(bloc).collect::<Option<_>>()?,
            guests: part(&saved.guests)?,
        },
        human,
        voided: saved.voided.into_iter().map(Voter).collect(),
        guest_votes: saved.guest_votes,
        judged,
        recent,
    };
    let voided = ledger.voided.clone();
    let count = VoteCount { ledger, first_judge, voided, by_people: saved.by_people, unsaved: 0 };
    Some(Projection::resume(count, Cursor { position, payload: last_payload }))
}
