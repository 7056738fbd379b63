//! Submissions and votes under faults, on two copies of every real service.
//!
//! `CHAOS_SEED` picks the faults, their order and the submissions. It does not fix how the
//! processes interleave.

mod cluster;
mod developers;
mod faults;
mod invariants;
mod rig;
mod supervised;
mod voters;
mod wiretap;

use std::{
    cell::{Cell, RefCell},
    env, thread,
    time::Instant,
};

use futures_util::{StreamExt, future::join_all};
use prost::Message;
use rand::{
    RngExt, SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;
use tiltyard_domain::event::{Sequence, Stage};
use tiltyard_wire::{
    admin::{DeactivateRequest, RedeployRequest},
    status::StatusUpdate,
};

use self::{developers::Plan, faults::Fault, invariants::Bystanders, rig::Rig, wiretap::Point};
use crate::harness::{Minio, eventually, send};

const DEVELOPERS: usize = 3;

fn random() -> ChaCha8Rng {
    let seed = env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("CHAOS_SEED={seed}");
    ChaCha8Rng::seed_from_u64(seed)
}

#[test]
fn a_fault_of_each_kind_loses_nothing_and_leaks_nothing() {
    let mut random = random();
    let faults = Fault::all(false).iter().map(|kind| *kind.choose(&mut random).unwrap()).collect();
    on_a_deep_stack(async || run(Rig::start(None).await, faults, 8, random).await);
}

#[test]
#[ignore = "make interop"]
fn interop_with_minio_loses_nothing_whatever_befalls_an_upload() {
    let mut faults = Fault::all(true).concat();
    faults.retain(|fault| {
        matches!(
            fault,
            Fault::Store(_)
                | Fault::StoreFull
                | Fault::TeardownDuringUpload
                | Fault::DuringUpload(_)
        )
    });
    on_a_deep_stack(async || {
        run(Rig::start(Some(Minio::start().await)).await, faults, 4, random()).await
    });
}

#[test]
#[ignore = "make chaos"]
fn the_long_run_has_every_fault_twice() {
    let faults = Fault::all(true).concat().repeat(2);
    assert!(faults.len() >= 100);
    on_a_deep_stack(async || {
        run(Rig::start(Some(Minio::start().await)).await, faults, 200, random()).await
    });
}

#[test]
#[ignore = "make interop"]
fn interop_a_partition_of_the_cluster_loses_nothing() {
    let faults = vec![Fault::Partition("FACTS")];
    on_a_deep_stack(async || run(Rig::with_a_cluster().await, faults, 4, random()).await);
}

#[test]
#[ignore = "make chaos"]
fn the_long_run_on_a_cluster_has_every_fault_of_a_leader_twice() {
    let faults = Fault::of_leaders().repeat(2);
    on_a_deep_stack(async || run(Rig::with_a_cluster().await, faults, 12, random()).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleter_that_wakes_after_a_redeployment_leaves_the_new_predictor_alone() {
    let rig = &Rig::start(None).await;
    let submission_id = developers::submit(rig, Plan::default()).await;
    let request = DeactivateRequest { submission_id: submission_id.clone(), ..Default::default() };
    let deactivate = rig.call(request, async |admin, it| admin.deactivate(it).await);
    let (zombie, _) =
        tokio::join!(rig.wiretap.catch_at(Point::Claimed(Stage::Release)), deactivate);
    // The answer to its claim awaits it, so it starts on the work the moment that it wakes.
    send(Signal::STOP, zombie.pid);
    zombie.release.send(()).unwrap();
    developers::at_rest(rig, &submission_id).await;
    let request = RedeployRequest { submission_id: submission_id.clone(), ..Default::default() };
    rig.call(request, async |admin, it| admin.redeploy(it).await).await.unwrap();
    eventually("its predictor", async || rig.predictors().pop()).await;
    let predictors = rig.predictors();

    send(Signal::CONT, zombie.pid);
    developers::at_rest(rig, &submission_id).await;
    invariants::no_message_is_outstanding(rig).await;
    assert_eq!(rig.predictors(), predictors);
}

/// Unoptimized, these futures outgrow a test thread's stack.
fn on_a_deep_stack(test: impl AsyncFnOnce() + Send + 'static) {
    let run = || tokio::runtime::Runtime::new().unwrap().block_on(test());
    let ended = thread::Builder::new().stack_size(64 << 20).spawn(run).unwrap().join();
    ended.unwrap_or_else(|cause| std::panic::resume_unwind(cause));
}

async fn run(rig: Rig, mut faults: Vec<Fault>, submissions_min: usize, mut random: ChaCha8Rng) {
    let (rig, started) = (&rig, Instant::now());
    faults.shuffle(&mut random);
    let mut bystanders = Bystanders::place(rig).await;
    let (random, count) = (RefCell::new(random), Cell::new(0));
    let plan = || {
        let (mut random, number) = (random.borrow_mut(), count.replace(count.get() + 1));
        Plan {
            number,
            over_nats: random.random_bool(0.5),
            has_reward: random.random_bool(0.3),
            is_redeployed: random.random_bool(0.2),
            is_doomed: number % 7 == 3,
        }
    };
    let (listener, updates) = (rig.nats("operator").await, RefCell::new(Vec::new()));
    let subscriber = listener.subscribe("tiltyard.status.>").await.unwrap();
    let listen = subscriber.for_each(async |message| {
        updates.borrow_mut().push(StatusUpdate::decode(message.payload).unwrap())
    });

    let story = async {
        // One stays deployed and one inactive throughout, and must come to no harm.
        let mut ids =
            vec![developers::submit(rig, plan()).await, developers::submit(rig, plan()).await];
        let request = DeactivateRequest { submission_id: ids[1].clone(), ..Default::default() };
        rig.call(request, async |admin, it| admin.deactivate(it).await).await.unwrap();
        developers::at_rest(rig, &ids[1]).await;

        let is_calm = Cell::new(false);
        let developer = async |_| {
            let mut ids = Vec::new();
            while !is_calm.get() || count.get() < submissions_min {
                ids.push(developers::live(rig, plan()).await);
            }
            ids
        };
        let storm = async {
            let heard_from = cause_all(rig, &faults, &listener).await;
            is_calm.set(true);
            heard_from
        };
        let feed = voters::feed(rig, [&ids[0], &ids[1]], &is_calm);
        let (lives, heard_from, votes) =
            tokio::join!(join_all((0..DEVELOPERS).map(developer)), storm, feed);
        voters::every_acknowledged_vote_counts_once(rig, &ids[0], votes).await;
        ids.extend(lives.concat());
        ids.push(developers::live(rig, plan()).await);
        (check(rig, ids, &faults, || updates.borrow().clone(), heard_from).await, votes)
    };
    let (facts, votes) = tokio::select! {
        counts = story => counts,
        () = listen => panic!("the subscription ended"),
        never = invariants::the_memory_budget_holds(rig) => match never {},
    };
    assert!(bystanders.are_alive());
    eprintln!(
        "{} submissions, {} faults, {facts} facts, {votes} votes, {:.0?}",
        count.get(),
        faults.len(),
        started.elapsed()
    );
}

/// Returns the position in the log after which no status update can have been lost.
async fn cause_all(rig: &Rig, faults: &[Fault], listener: &async_nats::Client) -> Sequence {
    let mut heard_from = 0;
    for (number, fault) in (1..).zip(faults) {
        eprintln!("fault {number} of {}: {fault:?}", faults.len());
        fault.cause(rig).await;
        if rig.network.is_some() {
            faults::sound_leader(rig, "FACTS").await;
        }
        if fault.loses_updates() {
            heard_from = invariants::position_once_updates_flow(rig, listener).await;
        }
    }
    heard_from
}

/// Returns the number of facts.
async fn check(
    rig: &Rig,
    mut ids: Vec<String>,
    faults: &[Fault],
    updates: impl Fn() -> Vec<StatusUpdate>,
    heard_from: Sequence,
) -> usize {
    for id in &ids[..2] {
        developers::at_rest(rig, id).await;
    }
    invariants::no_message_is_outstanding(rig).await;
    let log = invariants::read_log(rig).await;
    ids.sort();
    assert_eq!(Vec::from_iter(log.keys().cloned()), ids, "each request made one submission");
    invariants::every_acknowledged_fact_is_there_once(rig, &log);
    log.values().for_each(|facts| invariants::claims_and_outcomes_are_in_order(facts));
    invariants::some_have_shared(&log);
    let torn_down = invariants::stages_torn_down(&log);
    // A teardown during a teardown adds nothing to the log.
    for stage in Stage::ALL.iter().copied().filter(|&stage| stage != Stage::Delete) {
        assert!(
            torn_down.contains(&stage) || !faults.contains(&Fault::TeardownDuring(stage)),
            "{stage}"
        );
    }
    invariants::the_world_is_as_the_log_says(rig, &log).await;
    invariants::every_view_agrees(rig, &log, updates, heard_from).await;

    let predictors = rig.predictors();
    invariants::redeliver_everything(rig).await;
    assert_eq!((&invariants::read_log(rig).await, rig.predictors()), (&log, predictors));
    invariants::the_world_is_as_the_log_says(rig, &log).await;
    log.values().flatten().count()
}
