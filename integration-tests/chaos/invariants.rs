//! What must hold of the log and of the world, however the faults fell.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    convert::Infallible,
    fs,
    process::Stdio,
};

use async_nats::jetstream::{
    self,
    consumer::{AckPolicy, DeliverPolicy, pull},
    stream::Stream,
};
use tiltyard_domain::{
    arena::eligibility::{Entry, Minimums, ineligible_reason},
    artifact::Location,
    event::{Action, Event, Fact, Outcome, Sequence, Stage},
    submission::{Status, Submission},
};
use tiltyard_store::{Holding, OWNER_FILE, verify};
use tiltyard_wire::{
    decode_fact,
    status::{Record, StatusUpdate},
};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::{
    developers,
    rig::{ATTEMPTS, BUCKETS, LEASE, Rig},
};
use crate::harness::{Scratch, eventually, files_under};

const QUEUES: [&str; 6] = ["status", "mkmlizer", "deployer", "stress-checker", "scorer", "deleter"];
/// Their names begin as those of submissions do.
const FOREIGN_PREFIXES: [&str; 3] =
    ["acme-chat-v100000", "acme-chat-v1_other", "acme-chat-v1_reward"];

/// Each submission's facts, by its id.
pub(super) type Log = BTreeMap<String, Vec<(Sequence, Fact)>>;

pub(super) async fn facts(rig: &Rig) -> Stream {
    let context = jetstream::new(rig.nats("services").await);
    eventually("the log", async || context.get_stream("FACTS").await.ok()).await
}

/// Everything in it must be a fact, so nothing that a user sent has landed there.
pub(super) async fn read_log(rig: &Rig) -> Log {
    let (stream, mut log) = (facts(rig).await, Log::new());
    for sequence in 1..=stream.cached_info().state.last_sequence {
        let message = stream.get_raw_message(sequence).await.unwrap();
        let id = message.subject.strip_prefix("facts.").unwrap().replace("-v", "_v");
        log.entry(id).or_default().push((sequence, decode_fact(&message.payload).unwrap()));
    }
    log
}

/// Every fact must follow from those before it.
fn fold(facts: &[(Sequence, Fact)], up_to: Sequence) -> Submission {
    let mut submission = Submission::start(facts[0].0, &facts[0].1).unwrap();
    for (sequence, fact) in facts[1..].iter().take_while(|(sequence, _)| *sequence <= up_to) {
        submission.apply(*sequence, fact).unwrap_or_else(|refusal| panic!("{refusal}: {fact:?}"));
    }
    submission
}

/// With what the arena says of a model that has had no battle.
fn record_of(submission: &Submission) -> Record {
    let record = Record::from(submission);
    let entry = Entry {
        developer: &record.developer_uid,
        status: submission.status,
        max_output_tokens: record.max_output_tokens,
        propriety_verdicts: 0,
        battles: 0,
    };
    let ineligible_reason =
        ineligible_reason(entry, Minimums { battles: 5000, propriety_verdicts: 800 });
    Record {
        ineligible_reason,
        num_battles: Some(0),
        num_wins: Some(0),
        num_ties: Some(0),
        ..record
    }
}

/// The two that are voted on have ratings, which follow from no fact. `voters` checks their votes.
fn without_votes(record: Record) -> Record {
    if !developers::KEPT.contains(&record.submission_id.replace("_v", "-v").as_str()) {
        return record;
    }
    Record {
        celo_rating: None,
        celo_low: None,
        celo_high: None,
        num_battles: Some(0),
        num_wins: Some(0),
        num_ties: Some(0),
        win_ratio: None,
        ..record
    }
}

pub(super) fn every_acknowledged_fact_is_there_once(rig: &Rig, log: &Log) {
    let places: BTreeMap<_, _> =
        log.values().flatten().map(|(at, fact)| (&fact.id.0, *at)).collect();
    assert_eq!(places.len(), log.values().flatten().count());
    let acknowledged = rig.wiretap.acknowledged.lock().unwrap();
    assert!(acknowledged.len() > places.len() / 2);
    for (id, sequence) in acknowledged.iter() {
        assert_eq!(places.get(id), Some(sequence));
    }
}

/// Checked without the fold, which is what is on trial.
pub(super) fn claims_and_outcomes_are_in_order(facts: &[(Sequence, Fact)]) {
    let (mut claim, mut tries, mut is_torn_down, mut succeeded) = (None, 0, false, HashSet::new());
    for (_, fact) in facts {
        match &fact.event {
            Event::Claimed { stage, attempt } => {
                assert!(*attempt == tries + 1 && *attempt <= ATTEMPTS, "{facts:#?}");
                assert!(!is_torn_down || *stage == Stage::Delete, "{facts:#?}");
                (claim, tries) = (Some(&fact.id), *attempt);
            }
            Event::Requested { action, .. } => {
                is_torn_down |= *action == Action::Teardown;
                (claim, tries, succeeded) = (None, 0, HashSet::new());
            }
            Event::ServiceLost { .. } => (claim, tries, succeeded) = (None, 0, HashSet::new()),
            Event::Reported { claim: own, outcome: Outcome::Yielded } if claim != Some(own) => {}
            Event::Reported { claim: own, outcome } => {
                assert_eq!(claim, Some(own), "{facts:#?}");
                match outcome {
                    Outcome::Succeeded(success) => {
                        assert!(succeeded.insert(success.stage().to_string()), "{facts:#?}");
                        (claim, tries) = (None, 0);
                    }
                    Outcome::Failed { failure, .. } | Outcome::Waiting { failure, .. } => {
                        assert!(
                            !failure.code.is_empty()
                                && !failure.cause.is_empty()
                                && !failure.remedy.is_empty()
                        );
                    }
                    _ => {}
                }
                if matches!(outcome, Outcome::Failed { retry_after: None, .. }) {
                    (claim, tries) = (None, 0);
                }
                tries -= u32::from(matches!(outcome, Outcome::Yielded | Outcome::Waiting { .. }));
            }
            _ => {}
        }
    }
}

pub(super) fn some_have_shared(log: &Log) {
    let shares = |(_, fact): &(_, Fact)| {
        matches!(fact.event, Event::Reported { outcome: Outcome::Referenced(_), .. })
    };
    assert!(log.values().flatten().any(shares));
}

/// The stages that were running when a teardown was asked for.
pub(super) fn stages_torn_down(log: &Log) -> Vec<Stage> {
    let during = |facts: &Vec<(Sequence, Fact)>| {
        let (at, _) = facts.iter().find(|(_, fact)| {
            matches!(fact.event, Event::Requested { action: Action::Teardown, .. })
        })?;
        fold(facts, at - 1).stage()
    };
    log.values().filter_map(during).collect()
}

/// What is not the platform's, put where it could be mistaken for that.
pub(super) struct Bystanders(Child);

impl Bystanders {
    pub(super) async fn place(rig: &Rig) -> Self {
        let process = Command::new("cat").stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        // The folder of a dead predictor, whose process id has since gone to another program. It
        // is made elsewhere, since the sweep may take it at any moment.
        let folder = rig.scratch.path("dead predictor");
        fs::create_dir_all(&folder).unwrap();
        fs::write(format!("{folder}/pid"), process.id().unwrap().to_string()).unwrap();
        fs::write(format!("{folder}/predictor.log"), "").unwrap();
        rig.store().ensure_bucket(BUCKETS[0]).await.unwrap();
        for prefix in FOREIGN_PREFIXES {
            let place = Location::new(BUCKETS[0], prefix).unwrap();
            rig.store()
                .put(&place, "file", format!("{folder}/pid").as_ref(), &CancellationToken::new())
                .await
                .unwrap();
        }
        let services = rig.scratch.path("data/services");
        fs::create_dir_all(&services).unwrap();
        fs::rename(folder, format!("{services}/acme-chat-v1.{}", "0".repeat(32))).unwrap();
        Self(process)
    }

    pub(super) fn are_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

/// Waits for the sweep, until objects, predictors and folders are just those that the log says.
pub(super) async fn the_world_is_as_the_log_says(rig: &Rig, log: &Log) {
    let submissions = log.values().map(|facts| fold(facts, Sequence::MAX));
    let live: Vec<_> = submissions.filter(|one| one.status != Status::TornDown).collect();
    let mut expected = BTreeMap::new();
    for model in live.iter().flat_map(|one| one.artifacts.as_ref().unwrap().models()) {
        let copy = Scratch::new();
        rig.store().download(&model.location, copy.path("").as_ref()).await.unwrap();
        verify(copy.path("").as_ref()).unwrap();
        let names = [vec![OWNER_FILE.to_owned()], files_under(copy.path(""))].concat();
        expected
            .insert(format!("{}/{}", model.location.bucket(), model.location.prefix()), (names, 0));
    }
    expected.extend(
        FOREIGN_PREFIXES
            .map(|prefix| (format!("{}/{prefix}/", BUCKETS[0]), (vec!["file".to_owned()], 0))),
    );
    let serving: BTreeSet<_> =
        live.iter().filter(|one| one.is_serving()).map(|one| one.service().to_string()).collect();
    assert!(!serving.is_empty() && serving.len() < live.len());
    for one in live.iter().filter(|one| one.is_serving()) {
        assert!(developers::chat(rig, one.accepted.id.as_str()).await, "{one:?}");
    }
    let expected = (expected, Vec::from_iter(serving.clone()), serving.len(), vec![]);

    let mut last = None;
    eventually("the sweep", async || {
        let mut stored = BTreeMap::new();
        for bucket in BUCKETS {
            for (prefix, Holding { mut names, unfinished_uploads }) in
                rig.store().holdings(bucket).await.unwrap()
            {
                names.sort();
                stored.insert(format!("{bucket}/{prefix}/"), (names, unfinished_uploads));
            }
        }
        let services = folders(rig, "services")
            .iter()
            .map(|name| name.split('.').next().unwrap().to_owned())
            .collect();
        let found = (stored, services, rig.predictors().len(), folders(rig, "model-cache"));
        if found != expected && last.replace(found.clone()).as_ref() != Some(&found) {
            eprintln!("waiting for the sweep: {found:?}");
        }
        (found == expected).then_some(())
    })
    .await;
}

fn folders(rig: &Rig, parent: &str) -> Vec<String> {
    let entries = fs::read_dir(rig.scratch.path(&format!("data/{parent}"))).unwrap().flatten();
    let names: BTreeSet<_> = entries
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    names.into_iter().collect()
}

/// The end of the log, once `listener` is connected and the managers have their consumer.
pub(super) async fn position_once_updates_flow(
    rig: &Rig,
    listener: &async_nats::Client,
) -> Sequence {
    // The server takes this junk only after it has taken the renewed subscription.
    eventually("the listener", async || {
        listener.request("tiltyard.submit.nobody", "?".into()).await.ok()
    })
    .await;
    let stream = facts(rig).await;
    eventually("the consumer", async || stream.consumer_info(QUEUES[0]).await.ok()).await;
    stream.get_info().await.unwrap().state.last_sequence
}

/// Updates are not stored, so only those after `heard_from` are sure to have arrived.
pub(super) async fn every_view_agrees(
    rig: &Rig,
    log: &Log,
    updates: impl Fn() -> Vec<StatusUpdate>,
    heard_from: Sequence,
) {
    let mut compared = 0;
    for (id, facts) in log {
        let replayed = record_of(&fold(facts, Sequence::MAX));
        assert_eq!(without_votes(developers::record(rig, id).await), replayed);
        if facts.last().unwrap().0 > heard_from {
            let highest = || {
                updates()
                    .into_iter()
                    .filter(|it| it.submission_id == *id)
                    .max_by_key(|it| it.sequence)
            };
            eventually(&format!("the last update of {id}"), async || {
                highest()?.record.map(without_votes).filter(|it| *it == replayed)
            })
            .await;
            compared += 1;
        }
    }
    assert!(compared > 0);
    for update in updates() {
        assert_eq!(
            without_votes(update.record.unwrap()),
            record_of(&fold(&log[&update.submission_id], update.sequence))
        );
    }
}

pub(super) async fn no_message_is_outstanding(rig: &Rig) {
    let stream = facts(rig).await;
    for name in QUEUES {
        eventually(&format!("the queue of the {name} to empty"), async || {
            stream
                .consumer_info(name)
                .await
                .ok()
                .filter(|info| (info.num_pending, info.num_ack_pending) == (0, 0))
        })
        .await;
    }
}

/// Replaces every consumer with one that starts at the first fact.
pub(super) async fn redeliver_everything(rig: &Rig) {
    let stream = facts(rig).await;
    for name in QUEUES {
        let config = pull::Config {
            durable_name: Some(name.to_owned()),
            deliver_policy: DeliverPolicy::All,
            ack_policy: AckPolicy::Explicit,
            ack_wait: LEASE,
            ..pull::Config::default()
        };
        eventually("a new consumer", async || {
            stream.delete_consumer(name).await.ok();
            stream.create_consumer(config.clone()).await.ok()
        })
        .await;
    }
    no_message_is_outstanding(rig).await;
}

/// Two tiny services fit. A look at `/proc` takes a moment, in which one can take another's place.
pub(super) async fn the_memory_budget_holds(rig: &Rig) -> Infallible {
    loop {
        let (before, after) = (rig.predictors(), rig.predictors());
        assert!(before.iter().filter(|pid| after.contains(pid)).count() <= 2, "{after:?}");
        tokio::time::sleep(LEASE / 4).await;
    }
}
