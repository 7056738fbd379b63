//! Faults that befall a whole platform under `tiltyard up`, while people submit, battle and vote.

use std::{
    cell::Cell,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use rand::{RngExt, seq::SliceRandom};
use rustix::process::Signal;
use serde_json::Value;
use tokio::time::sleep;

use super::random;
use crate::harness::{Cli, Platform, SmallDisk, descendants, eventually, fixture, send};

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillUp,
    KillNats,
    FullDisk,
    /// `up` is killed while the disk is full, and started once it is not.
    FullDiskAndKillUp,
}

const FAULTS: [Fault; 4] =
    [Fault::KillUp, Fault::KillNats, Fault::FullDisk, Fault::FullDiskAndKillUp];
/// Long enough for every writer to have been refused.
const FULL_FOR: Duration = Duration::from_secs(4);

#[tokio::test]
#[ignore = "make interop"]
async fn interop_a_killed_up_and_a_full_disk_lose_nothing() {
    run(FAULTS.to_vec()).await;
}

#[tokio::test]
#[ignore = "make chaos"]
async fn the_long_run_under_up_has_every_fault_five_times() {
    run(FAULTS.repeat(5)).await;
}

async fn run(mut faults: Vec<Fault>) {
    let (mut random, started) = (random(), Instant::now());
    faults.shuffle(&mut random);
    let (mut platform, disk) = Platform::on_a_small_disk(&[
        ("TILTYARD_LEASE", "3s"),
        ("TILTYARD_ATTEMPTS", "10"),
        ("TILTYARD_SWEEP_INTERVAL", "2s"),
        ("TILTYARD_VOTES_PER_MINUTE", "10000"),
        ("TILTYARD_RETIRE_BY", "nobody"),
    ])
    .await;
    let cli = Cli::clone(&platform);
    let mut ids = vec![deploy(&cli, 0).await, deploy(&cli, 1).await];

    let (is_calm, votes_cast) = (Cell::new(false), Cell::new(0));
    let storm = async {
        for (number, fault) in (1..).zip(&faults) {
            // The platform must be at work again before each, and after the last.
            until_it_grows(&votes_cast).await;
            sleep(Duration::from_millis(random.random_range(0..2000))).await;
            eprintln!("fault {number} of {}: {fault:?}", faults.len());
            fault.cause(&mut platform, &disk).await;
        }
        until_it_grows(&votes_cast).await;
        is_calm.set(true);
    };
    let developer = async {
        while !is_calm.get() {
            let id = deploy(&cli, ids.len()).await;
            tear_down(&cli, &id).await;
            ids.push(id);
        }
    };
    let ((), (), messages) = tokio::join!(storm, developer, vote(&cli, &is_calm, &votes_cast));

    let records = cli.json_at_last(&["list", "--limit", "1000"]).await;
    let listed = records.as_array().unwrap().iter().map(|it| it["submission_id"].as_str().unwrap());
    assert_eq!(Vec::from_iter(listed), ids, "each request made one submission");
    assert_eq!(cli.json(&["leaderboard"]).await["votes"], messages.len());
    eventually("the text of every voted battle", async || {
        (exported_messages(&cli).await == messages).then_some(())
    })
    .await;
    for id in &ids[..2] {
        assert_eq!(at_rest(&cli, id).await["status"], "deployed");
        tear_down(&cli, id).await;
    }
    eventually("the sweep", async || platform.leftovers().is_empty().then_some(())).await;
    cli.json(&["doctor", "--deep"]).await;
    assert_eq!(descendants(platform.up.pid()).len(), 8);
    platform.rebuild_from_a_backup().await;
    assert_eq!(exported_messages(&cli).await, messages);
    eprintln!(
        "{} submissions, {} faults, {} votes, {:.0?}",
        ids.len(),
        faults.len(),
        messages.len(),
        started.elapsed()
    );
}

impl Fault {
    async fn cause(self, platform: &mut Platform, disk: &SmallDisk) {
        let is_filling = matches!(self, Self::FullDisk | Self::FullDiskAndKillUp);
        let is_killing = matches!(self, Self::KillUp | Self::FullDiskAndKillUp);
        if is_filling {
            disk.fill();
            sleep(FULL_FOR).await;
        }
        if is_killing {
            platform.kill().await;
        }
        if is_filling {
            disk.make_room();
        }
        if is_killing {
            platform.start_again(&[]).await;
        }
        if matches!(self, Self::KillNats) {
            let server = eventually("NATS", async || platform.pids("nats-server").pop());
            send(Signal::KILL, server.await);
        }
    }
}

/// By two, since one may have been under way.
async fn until_it_grows(count: &Cell<usize>) {
    let before = count.get();
    eventually("more votes", async || (count.get() > before + 1).then_some(())).await;
}

async fn deploy(cli: &Cli, number: usize) -> String {
    let (model, number) = (fixture("tiny-llama"), number.to_string());
    let brief = ["--set", "best_of=1", "--set", "max_output_tokens=4"];
    let submit = [&["submit", &model, "--request-id", &number], &brief[..]].concat();
    let id = cli.json_at_last(&submit).await["submission_id"].as_str().unwrap().to_owned();
    assert_eq!(at_rest(cli, &id).await["status"], "deployed");
    id
}

async fn tear_down(cli: &Cli, id: &str) {
    cli.json_at_last(&["teardown", id]).await;
    assert_eq!(at_rest(cli, id).await["status"], "torndown");
}

/// No fault is a reason to fail.
async fn at_rest(cli: &Cli, id: &str) -> Value {
    eventually(&format!("{id} to come to rest"), async || {
        let record = cli.json_at_last(&["status", id]).await;
        assert!(record["failure"].is_null(), "{record}");
        sleep(Duration::from_millis(200)).await;
        record["stage"].is_null().then_some(record)
    })
    .await
}

/// Returns what was said in each battle whose vote was acknowledged.
async fn vote(cli: &Cli, is_calm: &Cell<bool>, cast: &Cell<usize>) -> BTreeSet<String> {
    let mut messages = BTreeSet::new();
    while !is_calm.get() {
        let message = format!("Message {}", messages.len());
        let battle = cli.json_at_last(&["arena", "battle", &message]).await;
        cli.json_at_last(&["arena", "vote", battle["battle_id"].as_str().unwrap(), "a"]).await;
        messages.insert(message);
        cast.set(messages.len());
        sleep(Duration::from_millis(200)).await;
    }
    messages
}

async fn exported_messages(cli: &Cli) -> BTreeSet<String> {
    let message = |line: &str| {
        let pair: Value = line.parse().unwrap();
        pair["prompt"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap().to_owned()
    };
    cli.text(&["arena", "export", "--format", "pairs"]).await.lines().map(message).collect()
}
