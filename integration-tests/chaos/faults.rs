//! Every kind of fault. Causing one returns only once it has been seen to happen.

use std::time::Duration;

use async_nats::jetstream;
use futures_util::{StreamExt, TryStreamExt, future::join_all};
use rustix::process::{Pid, Signal, kill_process};
use tiltyard_domain::event::{Event, Outcome, Stage};
use tiltyard_wire::decode_fact;
use tokio::time::sleep;

use super::{
    cluster::SERVERS,
    developers,
    rig::{BUCKETS, LEASE, Rig},
    wiretap::{Caught, Point},
};
use crate::harness::{Trouble, eventually, is_alive, is_stopped, patiently};

/// Long enough for another worker to take over.
const PAUSE: Duration = Duration::from_secs(LEASE.as_secs() * 2);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Blow {
    Kill,
    Freeze,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    At(Point, Blow),
    /// The append, or the answer to it, never arrives.
    Lost(Point),
    TeardownDuring(Stage),
    Predictor(Blow),
    Process(&'static str, Blow),
    ConsumersDeleted,
    Hub(Trouble),
    Store(Trouble),
    StoreFull,
    /// With a multipart upload open.
    DuringUpload(Blow),
    TeardownDuringUpload,
    /// The server that leads this stream hears from no other, until they have chosen a new leader.
    Partition(&'static str),
    /// To the server that leads this stream.
    Leader(&'static str, Blow),
}

impl Fault {
    /// One list for each kind.
    pub(super) fn all(has_s3: bool) -> Vec<Vec<Self>> {
        let in_stages = Stage::ALL
            .iter()
            .flat_map(|&stage| [Point::Claimed(stage), Point::Done(stage), Point::Reported(stage)]);
        let points = Vec::from_iter(in_stages.chain([Point::Reserved, Point::Accepted]));
        let at = |blow| Vec::from_iter(points.iter().map(|&point| Self::At(point, blow)));
        let both = |fault: fn(Blow) -> Self| vec![fault(Blow::Kill), fault(Blow::Freeze)];
        let troubles = [Trouble::Cut, Trouble::Stall(PAUSE * 2)];
        let mut kinds = vec![
            at(Blow::Kill),
            at(Blow::Freeze),
            points.iter().copied().map(Self::Lost).collect(),
            Stage::ALL.iter().copied().map(Self::TeardownDuring).collect(),
            both(Self::Predictor),
            both(|blow| Self::Process("gateway", blow)),
            vec![Self::Process("nats-server", Blow::Kill); 3],
            vec![Self::Process("nats-server", Blow::Freeze), Self::ConsumersDeleted],
            troubles.map(Self::Hub).into(),
        ];
        if has_s3 {
            kinds.extend([
                troubles.map(Self::Store).into(),
                vec![Self::StoreFull],
                both(Self::DuringUpload),
                vec![Self::TeardownDuringUpload],
            ]);
        }
        kinds
    }

    /// For a cluster.
    pub(super) fn of_leaders() -> Vec<Self> {
        let of = |stream| {
            let blows = [Blow::Kill, Blow::Freeze].map(|blow| Self::Leader(stream, blow));
            [[Self::Partition(stream); 2], blows].concat()
        };
        ["FACTS", "VOTES"].map(of).concat()
    }

    /// Whether status updates, which are not stored, may go unheard because of it.
    pub(super) fn loses_updates(self) -> bool {
        matches!(
            self,
            Self::Process("nats-server", _)
                | Self::ConsumersDeleted
                | Self::Partition(_)
                | Self::Leader(..)
        )
    }

    pub(super) async fn cause(self, rig: &Rig) {
        match self {
            Self::At(point, blow) => loop {
                let Caught { pid, release, .. } = rig.wiretap.catch_at(point).await;
                if blow.strike(pid).await {
                    // What a frozen service had sent arrives late, as a zombie's would.
                    if blow == Blow::Freeze {
                        release.send(()).ok();
                    }
                    return;
                }
            },
            Self::Lost(point) => drop(rig.wiretap.catch_at(point).await),
            Self::TeardownDuring(stage) => loop {
                let Caught { service, release, .. } =
                    rig.wiretap.catch_at(Point::Claimed(stage)).await;
                let is_spared = developers::KEPT.contains(&service.as_str());
                if !is_spared {
                    developers::tear_down(rig, &service.replace("-v", "_v")).await;
                }
                release.send(()).ok();
                if !is_spared {
                    return;
                }
            },
            Self::Predictor(blow) => blow.strike_one(|| rig.predictors()).await,
            Self::Process(name, blow) => blow.strike_one(|| rig.pids(name)).await,
            Self::ConsumersDeleted => {
                let facts =
                    jetstream::new(rig.nats("services").await).get_stream("FACTS").await.unwrap();
                let names: Vec<_> = facts.consumer_names().try_collect().await.unwrap();
                let mut deleted = 0;
                for name in names {
                    deleted += usize::from(facts.delete_consumer(&name).await.is_ok());
                }
                assert!(deleted > 0);
            }
            Self::Hub(trouble) => drop(rig.hub.cause(trouble).await),
            Self::Store(trouble) => drop(rig.s3.as_ref().unwrap().1.cause(trouble).await),
            Self::DuringUpload(blow) => {
                stall_an_upload(rig).await;
                let struck =
                    join_all(rig.pids("mkmlizer").into_iter().map(|pid| blow.strike(pid))).await;
                assert!(struck.contains(&true));
            }
            Self::TeardownDuringUpload => {
                developers::tear_down(rig, &stall_an_upload(rig).await).await
            }
            Self::StoreFull => fill_the_store(rig).await,
            Self::Partition(stream) => {
                let (network, old) =
                    (rig.network.as_ref().unwrap(), sound_leader(rig, stream).await);
                let majority = jetstream::new(rig.nats_at((old + 1) % SERVERS, "services").await);
                network.isolate(Some(old));
                eventually("a new leader", async || {
                    let cluster =
                        majority.get_stream(stream).await.ok()?.cached_info().cluster.clone();
                    cluster?.leader.filter(|new| *new != old.to_string())
                })
                .await;
                sleep(PAUSE).await;
                network.isolate(None);
            }
            Self::Leader(stream, blow) => {
                let leader = sound_leader(rig, stream).await;
                assert!(blow.strike(rig.pids("nats-server")[leader]).await);
            }
        }
    }
}

impl Blow {
    async fn strike_one(self, candidates: impl Fn() -> Vec<i32>) {
        eventually("a process to strike", async || {
            self.strike(*candidates().first()?).await.then_some(())
        })
        .await;
    }

    /// `false` if the process had ended already.
    async fn strike(self, pid: i32) -> bool {
        let signal = |signal| kill_process(Pid::from_raw(pid).unwrap(), signal).is_ok();
        if self == Self::Kill {
            let was_alive = is_alive(pid) && signal(Signal::KILL);
            eventually("the process to end", async || (!is_alive(pid)).then_some(())).await;
            return was_alive;
        }
        signal(Signal::STOP);
        eventually("the process to stop", async || {
            (is_stopped(pid) || !is_alive(pid)).then_some(())
        })
        .await;
        let is_frozen = is_stopped(pid);
        if is_frozen {
            sleep(PAUSE).await;
            signal(Signal::CONT);
        }
        is_frozen
    }
}

/// The number of the stream's leader, once all three are in step. A cluster bears one fault at a time.
pub(super) async fn sound_leader(rig: &Rig, stream: &str) -> usize {
    let context = jetstream::new(rig.nats("services").await);
    eventually("three copies in step", async || {
        let cluster = context.get_stream(stream).await.ok()?.cached_info().cluster.clone()?;
        let followers = cluster.replicas.iter().filter(|peer| peer.current && !peer.offline);
        let is_sound = followers.count() == 2 && rig.pids("nats-server").len() == SERVERS;
        cluster.leader.filter(|_| is_sound)?.parse().ok()
    })
    .await
}

/// Returns the id of its submission.
async fn stall_an_upload(rig: &Rig) -> String {
    let path = rig.s3.as_ref().unwrap().1.cause(Trouble::StallUpload(PAUSE * 2)).await;
    assert!(path.contains("uploadId="), "{path}");
    path.split('/').nth(2).unwrap().trim_end_matches("_reward").replace("-v", "_v")
}

/// Until a submission has had to wait for it.
async fn fill_the_store(rig: &Rig) {
    let (minio, _) = rig.s3.as_ref().unwrap();
    let mut facts = rig.nats("services").await.subscribe("facts.>").await.unwrap();
    minio.set_quota(BUCKETS[0], 60_000).await;
    loop {
        let fact = decode_fact(&patiently("a fact", facts.next()).await.unwrap().payload).unwrap();
        if matches!(fact.event, Event::Reported { outcome: Outcome::Waiting { failure, .. }, .. } if failure.code == "store_full")
        {
            return minio.set_quota(BUCKETS[0], 0).await;
        }
    }
}
