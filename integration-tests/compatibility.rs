//! What each version stored must open, whole, in every later one.

use std::{fs, path::Path};

use prost::Message;
use rustix::process::Signal;
use serde_json::{Map, Value, json};
use tiltyard_wire::arena::VoteBatch;

use crate::{
    arena::votes,
    harness::{
        Cli, MockHub, Platform, Weights, eventually, files_under, fixture, http, read_json,
        repository,
    },
};

pub(crate) const RELEASES: &str = "integration-tests/compatibility";
const DEPLOYED: [&str; 2] = ["acme-chat_v1", "acme-chat_v2"];

/// Conclusions that a version drew from too few votes, and that are now null: the version, the
/// question, and the place in its answer. Nothing that was stored is among them.
const WITHDRAWN: [(&str, &str, &str); 3] = [
    // A champion needs 30 battles. These had 20 and 1.
    ("0.1.0", "leaderboard", "/champion"),
    ("0.1.0", "leaderboard --judged", "/champion"),
    // It was 93.7%, on one verdict.
    ("0.1.0", "leaderboard --judged", "/standings/0/chance_against_next"),
];

fn copy(from: &str, to: &str) {
    for file in files_under(from) {
        let target = Path::new(to).join(&file);
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(Path::new(from).join(&file), target).unwrap();
    }
}

/// A later version may say more, and may round a number in another way.
#[track_caller]
fn assert_still_says(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().for_each(|(key, then)| {
                assert_still_says(&now[key], then, &format!("{place}/{key}"))
            });
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            (0..then.len())
                .for_each(|at| assert_still_says(&now[at], &then[at], &format!("{place}/{at}")));
        }
        (Value::Number(now), Value::Number(then)) if then.is_f64() => {
            assert!(
                (now.as_f64().unwrap() - then.as_f64().unwrap()).abs() < 0.01,
                "{place}: {now}, not {then}"
            );
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

async fn ask(platform: &Platform, question: &str) -> Value {
    if !question.starts_with('/') {
        return platform.json(&Vec::from_iter(question.split(' '))).await;
    }
    let request = http()
        .get(platform.connection("http") + question)
        .bearer_auth(platform.connection("token"));
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

#[tokio::test]
async fn every_versions_log_and_artifacts_open_and_give_the_answers_that_they_gave() {
    let versions = Vec::from_iter(
        fs::read_dir(repository(RELEASES)).unwrap().map(|entry| entry.unwrap().path()),
    );
    assert!(!versions.is_empty());
    for version in versions.iter().map(|path| path.to_str().unwrap()) {
        assert_is_whole(&restored(version).await, version).await;
    }
}

/// A running platform with what that version stored.
pub(crate) async fn restored(version: &str) -> Platform {
    let mut platform = Platform::start(&[]).await;
    platform.stop(Signal::TERM).await;
    platform.restore(&format!("{version}/log.backup")).await;
    copy(&format!("{version}/store"), &platform.data("store"));
    platform.start_again(&[]).await;
    platform
}

/// It ends with the models torn down.
pub(crate) async fn assert_is_whole(platform: &Platform, version: &str) {
    let mut kept = read_json(format!("{version}/answers.json"));
    for (_, question, place) in WITHDRAWN.iter().filter(|(of, ..)| version.ends_with(of)) {
        assert!(!kept["answers"][question].pointer_mut(place).unwrap().take().is_null());
    }
    for (question, answer) in kept["answers"].as_object().unwrap() {
        assert_still_says(
            &ask(platform, question).await,
            answer,
            &format!("{version}: {question}"),
        );
    }
    platform.json(&["doctor", "--deep"]).await;
    let ada = Cli::clone(platform).with(&[("TILTYARD_TOKEN", kept["key"].as_str().unwrap())]);
    for id in DEPLOYED {
        assert_eq!(ada.json(&["teardown", id, "--wait"]).await["status"], "torndown");
    }
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}

#[tokio::test]
#[ignore = "make snapshot"]
async fn write_this_versions_stored_data() {
    let folder = repository(&format!("{RELEASES}/{}", env!("CARGO_PKG_VERSION")));
    assert!(!Path::new(&folder).exists(), "{folder} exists, and stored data is never changed");
    let models = [("chat", &*fixture("tiny-llama")), ("reward", &fixture("tiny-reward"))];
    let hub = MockHub::start(&models, Weights::Served).await;
    let platform =
        Platform::start(&[("HF_ENDPOINT", &hub.url), ("TILTYARD_RETIRE_BY", "nobody")]).await;
    let (ada, _, key) = platform.developer("ada").await;
    let greedy = [
        "acme/chat",
        "--set",
        "temperature=0",
        "--set",
        "best_of=1",
        "--set",
        "max_output_tokens=4",
    ];
    for change in ["reward_repo=acme/reward", "quantization=int4", "model_repo=acme/absent"] {
        ada.at_rest(&ada.submit(&[&greedy[..], &["--set", change]].concat()).await).await;
    }
    ada.json(&["teardown", "acme-absent_v1", "--wait"]).await;
    for order in ["deactivate", "redeploy"] {
        ada.json(&[order, DEPLOYED[1], "--wait"]).await;
    }
    platform.json(&["arena", "pin", DEPLOYED[0]]).await;
    platform.json(&["arena", "run", "--judge", DEPLOYED[0], "--battles", "1"]).await;
    let batch = VoteBatch { votes: votes(0..20, DEPLOYED, 14), ..VoteBatch::default() };
    platform.nats().await.request("tiltyard.vote.app", batch.encode_to_vec().into()).await.unwrap();
    let turns = json!([{"sender": "user", "message": "Hi"}, {"sender": "Bot", "message": "Ho"}]);
    let feedback = http()
        .post(format!("{}/feedback/{}", platform.connection("http"), DEPLOYED[0]))
        .bearer_auth(&key);
    feedback
        .json(&json!({"thumbs_up": true, "chat_history": turns}))
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    eventually("the votes and the verdicts", async || {
        let records = platform.json(&["list"]).await;
        (0..2)
            .all(|at| records[at]["num_battles"] == 20 && records[at]["propriety_total_count"] == 1)
            .then_some(())
    })
    .await;

    let mut questions =
        ["list", "keys list", "leaderboard", "leaderboard --judged", "history acme-absent_v1"]
            .map(str::to_owned)
            .to_vec();
    questions.extend(DEPLOYED.iter().flat_map(|id| {
        [
            format!("history {id}"),
            format!("scores {id}"),
            format!("chat {id} -m Hello"),
            format!("/feedback/{id}"),
        ]
    }));
    let mut answers = Map::new();
    for question in questions {
        let mut answer = ask(&platform, &question).await;
        // Only the battles that a person voted on are in a backup.
        answer.as_object_mut().map(|fields| fields.shift_remove("battle_replies"));
        answers.insert(question, answer);
    }
    copy(&platform.data("store"), &format!("{folder}/store"));
    platform.json(&["backup", &format!("{folder}/log.backup")]).await;
    fs::write(
        format!("{folder}/answers.json"),
        format!("{}\n", json!({"key": key, "answers": answers})),
    )
    .unwrap();
}
