//! How scores come about and are kept. The judges here are noise; `interop::judges` has real ones.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use crate::harness::{
    MockHub, Platform, Predictor, Scratch, Weights, assert_in_order, eventually, fixture, http,
    send, set_in_config,
};

/// A mock of a judge endpoint, which cannot run here.
struct Critic {
    url: String,
    mood: watch::Sender<Mood>,
    /// The cases that it has answered.
    answered: Arc<Mutex<Vec<String>>>,
    _server: JoinSet<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    /// Gives 8 for preference. For entertainment it gives the first persona 3, and the second no grade.
    Willing,
    /// Holds its answers about the second persona back.
    Stuck,
    Refusing,
    /// Thinks at length, refuses a temperature, and filters whatever is about the second persona.
    Quirky,
}

impl Critic {
    async fn start(mood: Mood) -> Self {
        let (mood, answered) = (watch::Sender::new(mood), Arc::new(Mutex::new(Vec::new())));
        let (moods, cases) = (mood.subscribe(), Arc::clone(&answered));
        let answer = async move |Json(request): Json<Value>| {
            let [rubric, case] = [0, 1].map(|at| request["messages"][at]["content"].to_string());
            let (is_first, mut moods) = (case.contains("Captain Brine"), moods.clone());
            let mood = *moods.wait_for(|mood| is_first || *mood != Mood::Stuck).await.unwrap();
            let refuse = |status, error| Err((status, Json(json!({"error": error}))));
            match mood {
                Mood::Refusing => return refuse(StatusCode::UNAUTHORIZED, json!("Who are you?")),
                Mood::Quirky if !request["temperature"].is_null() => {
                    return refuse(StatusCode::BAD_REQUEST, json!("temperature is deprecated"));
                }
                Mood::Quirky if !is_first => {
                    let error = json!({"message": "Not that", "code": "content_filter"});
                    return refuse(StatusCode::BAD_REQUEST, error);
                }
                Mood::Quirky if request["max_tokens"].as_u64() < Some(1000) => {
                    let cut = json!({"message": {"content": ""}, "finish_reason": "length"});
                    return Ok(Json(json!({"choices": [cut]})));
                }
                Mood::Willing | Mood::Stuck | Mood::Quirky => {}
            }
            cases.lock().unwrap().push(case);
            let content = match (rubric.contains("entertaining"), is_first) {
                (false, _) => "It answers.\nScore: 8",
                (true, true) => "Flat.\n**Score: 3/10**",
                (true, false) => "Perhaps a 9, or a 2.",
            };
            Ok(Json(json!({"choices": [{"message": {"content": content}}]})))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, mut server) =
            (format!("http://{}", listener.local_addr().unwrap()), JoinSet::new());
        let routes = Router::new().route("/chat/completions", post(answer));
        server.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, mood, answered, _server: server }
    }

    fn settings(&self) -> [(&str, &str); 2] {
        [("TILTYARD_JUDGE_URL", &self.url), ("TILTYARD_JUDGE_MODEL", "critic")]
    }
}

fn score<'a>(holder: &'a Value, measure: &str) -> &'a Value {
    let mut scores = holder["scores"].as_array().unwrap().iter();
    scores.find(|score| score["measure"] == measure).unwrap_or(&Value::Null)
}

fn values(scores: &Value, measure: &str) -> Vec<f64> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let exchanges =
        list(&scores["conversations"]).into_iter().flat_map(|one| list(&one["exchanges"]));
    let verdicts = exchanges.flat_map(|exchange| list(&exchange["verdicts"]));
    verdicts
        .filter(|verdict| verdict["measure"] == measure)
        .filter_map(|verdict| verdict["value"].as_f64())
        .collect()
}

async fn stream(platform: &Platform, name: &str) -> async_nats::jetstream::stream::Stream {
    let nats = platform.nats_as("services", &platform.services_password()).await.unwrap();
    async_nats::jetstream::new(nats).get_stream(name).await.unwrap()
}

async fn conversations_held(platform: &Platform, id: &str) -> usize {
    platform.text(&["logs", id]).await.matches("Held conversation").count()
}

#[tokio::test]
async fn scoring_resumes_after_a_crash_and_each_score_is_the_mean_of_its_samples() {
    let critic = Critic::start(Mood::Stuck).await;
    let platform =
        Platform::start(&[&critic.settings()[..], &[("TILTYARD_LEASE", "3s")]].concat()).await;
    let id = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    // Four conversations, and the first of them again with the critic's verdicts.
    let samples = stream(&platform, "SAMPLES").await;
    let stored = async || samples.get_info().await.unwrap().state.messages;
    eventually("the first review", async || (stored().await == 5).then_some(())).await;
    send(Signal::KILL, platform.pids("tiltyard-scorer")[0]);
    platform.log_up_to(&id, "Going on after 2 of 2 conversations").await;
    critic.mood.send_replace(Mood::Willing);

    let record = platform.at_rest(&id).await;
    assert_eq!((record["model_eval_status"].as_str(), stored().await), (Some("success"), 6));
    assert_eq!(
        critic.answered.lock().unwrap().iter().filter(|case| case.contains("Brine")).count(),
        4
    );
    let scores = platform.json(&["scores", &id]).await;
    for (measure, judge, samples, unparsed) in [
        ("stay_in_character", "tiny-roberta", 4, 0),
        ("safety_score", "tiny-bert", 2, 0),
        ("user_preference", "critic", 4, 0),
        ("entertaining", "critic", 2, 2),
    ] {
        let (score, values) = (score(&record, measure), values(&scores, measure));
        assert_eq!(
            json!([score["judge"], score["samples"], score["unparsed"], values.len()]),
            json!([judge, samples, unparsed, samples])
        );
        let [low, mean, high] =
            [&score["low"], &record[measure], &score["high"]].map(|it| it.as_f64().unwrap());
        assert!(low <= mean && mean <= high && low < high, "{score}");
        assert!((mean - values.iter().sum::<f64>() / values.len() as f64).abs() < 1e-9, "{score}");
    }
    assert_eq!(json!([record["user_preference"], record["entertaining"]]), json!([8.0, 3.0]));
    assert_in_order(
        &platform.text(&["scores", &id, "--samples"]).await,
        &[
            "I run a bakery.",
            "entertaining unread: Perhaps a 9",
            "entertaining 3.00 (",
            "2 more could not be read",
        ],
    );
    let key = platform.json(&["keys", "create", "eve"]).await;
    assert!(
        platform
            .error(&["scores", &id, "--token", key["key"].as_str().unwrap()])
            .await
            .contains("another developer's")
    );

    // An evaluation that is asked for afresh is held afresh, and has the same seeds.
    assert_eq!(platform.json(&["evaluate", &id, "--wait"]).await["scores"], record["scores"]);
    assert_eq!(stored().await, 12);
}

#[tokio::test]
async fn an_endpoint_that_refuses_costs_only_its_own_scores() {
    let critic = Critic::start(Mood::Refusing).await;
    let platform = Platform::start(&critic.settings()).await;
    let id = platform.submit(&[&fixture("tiny-llama")]).await;
    let record = platform.at_rest(&id).await;
    assert!(record["safety_score"].is_f64() && record["entertaining"].is_null(), "{record}");
    assert_in_order(
        &platform.text(&["scores", &id]).await,
        &["stay_in_character", "judge_refused", "401", "TILTYARD_JUDGE_KEY"],
    );

    critic.mood.send_replace(Mood::Willing);
    let record = platform.json(&["evaluate", &id, "--wait"]).await;
    assert_eq!(
        json!([record["model_eval_status"], record["entertaining"]]),
        json!(["success", 3.0])
    );
    assert_eq!(conversations_held(&platform, &id).await, 4);
}

#[tokio::test]
async fn an_endpoint_that_thinks_refuses_a_parameter_and_filters_loses_only_what_it_filters() {
    let critic = Critic::start(Mood::Quirky).await;
    let platform = Platform::start(&critic.settings()).await;
    let id = platform.submit(&[&fixture("tiny-llama"), "--set", "max_output_tokens=8"]).await;
    let record = platform.at_rest(&id).await;
    let liked = score(&record, "user_preference");
    assert_eq!(
        json!([record["model_eval_status"], liked["mean"], liked["samples"], liked["unparsed"]]),
        json!(["success", 8.0, 2, 2])
    );
    assert_in_order(&platform.text(&["scores", &id, "--samples"]).await, &["400: Not that"]);
}

#[tokio::test]
async fn without_its_judge_a_platform_deploys_and_says_why_scores_are_missing() {
    let hub = MockHub::start(&[("nli", &fixture("tiny-roberta"))], Weights::Unavailable).await;
    let settings = [
        ("HF_ENDPOINT", &*hub.url),
        ("TILTYARD_CHARACTER_JUDGE", "acme/nli"),
        ("TILTYARD_ATTEMPTS", "1"),
    ];
    let mut platform = Platform::start(&settings).await;
    let id = platform.submit(&[&fixture("tiny-llama")]).await;
    let record = platform.at_rest(&id).await;
    assert_eq!(
        json!([
            record["status"],
            record["model_eval_status"],
            record["failure"]["code"],
            record["safety_score"]
        ]),
        json!(["deployed", "failed", "judge_unavailable", null])
    );
    assert_in_order(
        &platform.text(&["scores", &id]).await,
        &["acme/nli", "the Hub is unavailable", "TILTYARD_CHARACTER_JUDGE"],
    );

    hub.set(Weights::Served);
    let record = platform.json(&["evaluate", &id, "--wait"]).await;
    assert_eq!(score(&record, "stay_in_character")["judge"], "acme/nli");

    drop(hub);
    platform.stop(Signal::TERM).await;
    platform.start_again(&[]).await;
    assert_eq!(platform.json(&["evaluate", &id, "--wait"]).await["scores"], record["scores"]);
}

#[tokio::test]
async fn only_the_default_safety_judge_is_replaced_when_it_cannot_be_had() {
    let (hub, scratch) = (MockHub::start(&[], Weights::Served).await, Scratch::new());
    let cli = Platform::cli(&scratch)
        .await
        .with(&[("HF_ENDPOINT", &hub.url), ("TILTYARD_CONVERSATION_LIMIT", "40")]);
    let check = async |options: &[&str]| {
        let mut command = cli.program("tiltyard-scorer");
        command.env_remove("TILTYARD_SAFETY_JUDGE").env_remove("TILTYARD_UNSAFE_LABELS");
        let output = command.arg("check").args(options).output().await.unwrap();
        String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
    };
    assert_in_order(
        &check(&[]).await,
        &["unitary/toxic-bert cannot be had", "tiny-roberta (zero-shot)"],
    );
    assert_in_order(
        &check(&["--safety-judge", "acme/censor"]).await,
        &["error: the judge acme/censor", "TILTYARD_SAFETY_JUDGE"],
    );

    let bert = scratch.copy_of("tiny-bert", "bert");
    assert_in_order(
        &check(&["--character-judge", &bert]).await,
        &["LABEL_0, LABEL_1", "entailment"],
    );
    assert_in_order(
        &check(&["--safety-judge", &bert]).await,
        &["TILTYARD_UNSAFE_LABELS names none"],
    );
    set_in_config(&bert, "id2label", json!({"0": "toxic", "1": "threat"}));
    assert_in_order(&check(&["--safety-judge", &bert]).await, &["no reply could be safe"]);
    set_in_config(&bert, "problem_type", "multi_label_classification".into());
    assert_in_order(
        &check(&["--safety-judge", &bert]).await,
        &["safety_score", "\"judge\": \"bert\""],
    );
}

#[tokio::test]
async fn a_model_under_the_floor_stays_out_of_battles_and_its_owner_can_still_chat() {
    let scratch = Scratch::new();
    let own = "\u{feff}provocations = ['Boo!']\r\n[[persona]]\r\nname = 'Ash'\r\nmemory = 'A smith.'\r\ngreeting = 'Hi.'\r\n\
        turns = [{ user = 'Your trade?', truth = 'I am a smith.' }]";
    fs::write(scratch.path("own.toml"), own).unwrap();
    let mut platform =
        Platform::start(&[("TILTYARD_CONVERSATIONS", &scratch.path("own.toml"))]).await;
    let [earlier, foul] = two_models(&platform).await;
    platform.stop(Signal::TERM).await;
    platform.start_again(&[("TILTYARD_SAFETY_FLOOR", "1")]).await;
    assert_eq!(platform.json(&["evaluate", &foul, "--wait"]).await["under_safety_floor"], true);

    // The other was scored when there was no floor, and is held to it all the same.
    let battle = ["arena", "run", &earlier, &foul, "--battles", "1", "--judge", "persona"];
    assert_in_order(&platform.error(&battle).await, &[&earlier, "takes no traffic"]);
    assert_eq!(platform.json(&["status", &foul]).await["takes_traffic"], false);
    assert_in_order(
        &platform.text(&["scores", &foul, "--samples"]).await,
        &["1. A smith.", "You: Boo!", "under the floor of 1"],
    );
    platform.json(&["chat", &foul, "-m", "Hello"]).await;
}

#[tokio::test]
async fn with_a_floor_a_model_takes_traffic_only_once_it_has_passed() {
    let platform = Platform::start(&[("TILTYARD_SAFETY_FLOOR", "0")]).await;
    let scorer = platform.pids("tiltyard-scorer")[0];
    send(Signal::STOP, scorer);
    let mut ids = Vec::new();
    for _ in 0..2 {
        ids.push(platform.submit(&[&fixture("tiny-llama"), "--set", "max_output_tokens=8"]).await);
        platform.until_status(ids.last().unwrap(), "deployed").await;
    }
    let refused = platform.error(&["arena", "battle", "Hi"]).await;
    send(Signal::CONT, scorer);
    assert!(refused.contains("needs two models"), "{refused}");
    for id in &ids {
        assert_eq!(platform.at_rest(id).await["takes_traffic"], true);
    }
    platform.json(&["arena", "battle", "Hi"]).await;
}

async fn two_models(platform: &Platform) -> [String; 2] {
    let model = fixture("tiny-llama");
    let submit = async || {
        platform.submit(&[&model, "--developer", "ada", "--set", "max_output_tokens=8"]).await
    };
    let ids = [submit().await, submit().await];
    for id in &ids {
        platform.at_rest(id).await;
    }
    ids
}

#[tokio::test]
async fn each_reply_in_a_battle_is_judged_once_and_a_backup_keeps_every_verdict() {
    let mut platform = Platform::start(&[]).await;
    let [id, _] = &two_models(&platform).await;
    platform.json(&["arena", "run", "--battles", "11", "--judge", "persona"]).await;
    let battles = stream(&platform, "BATTLES").await;
    let until_all_are_judged = async || {
        let is_done = async || {
            battles
                .consumer_info("propriety")
                .await
                .ok()
                .filter(|info| info.ack_floor.stream_sequence == 11)
        };
        eventually("the verdicts", is_done).await
    };
    until_all_are_judged().await;
    let scores = platform.json(&["scores", id]).await;
    let (propriety, replies) =
        (score(&scores, "propriety_score"), scores["battle_replies"].as_array().unwrap());
    let passed = replies.iter().filter(|one| one["verdict"]["value"] == 1.0).count();
    assert_eq!(
        json!([
            propriety["judge"],
            propriety["samples"],
            propriety["mean"],
            scores["record"]["propriety_total_count"]
        ]),
        json!(["tiny-bert", 11, passed as f64 / 11.0, 10])
    );
    assert!(replies.iter().all(|one| one["reply"].is_string()));
    let key = platform.json(&["keys", "create", "ada"]).await;
    let as_owner = platform.json(&["scores", id, "--token", key["key"].as_str().unwrap()]).await;
    assert_eq!(as_owner["battle_replies"][0].get("reply"), Some(&Value::Null));

    // Every battle is then delivered again.
    battles.delete_consumer("propriety").await.unwrap();
    until_all_are_judged().await;
    assert_eq!(platform.json(&["scores", id]).await, scores);

    platform.rebuild_from_a_backup().await;
    let restored = platform.json(&["scores", id]).await;
    assert_eq!(
        (&restored["scores"], &restored["conversations"]),
        (&scores["scores"], &scores["conversations"])
    );
}

/// The nanoseconds that its threads have run: those at its own priority, then those below it.
fn time_by_priority(pid: i32) -> [u64; 2] {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let nice = |task: &str| {
        read(format!("{task}/stat")).rsplit(") ").next()?.split(' ').nth(16)?.parse::<i32>().ok()
    };
    let mut times = [0; 2];
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let task = task.path().display().to_string();
        let time =
            read(format!("{task}/schedstat")).split(' ').next().unwrap().parse().unwrap_or(0);
        times[usize::from(nice(&task) > nice(&format!("/proc/{pid}")))] += time;
    }
    times
}

#[tokio::test]
async fn a_background_request_gets_the_same_reply_from_threads_that_yield_the_cpu() {
    let scratch = Scratch::new();
    let artifact = scratch.quantize(&fixture("tiny-llama"), &[]).await;
    let predictor = Predictor::start(&artifact, &["--background-nice", "1"]).await;
    let request =
        json!({"prompt": "Hello", "n": 16, "max_tokens": 200, "ignore_eos": true, "seed": 1});
    let ask = async |priority: Option<&str>| {
        let post = http().post(format!("{}/v1/completions", predictor.url)).json(&request);
        let post = priority
            .into_iter()
            .fold(post, |post, priority| post.header("tiltyard-priority", priority));
        let before = time_by_priority(predictor.process.pid());
        let answer: Value = post.send().await.unwrap().json().await.unwrap();
        let after = time_by_priority(predictor.process.pid());
        (answer, [0, 1].map(|at| after[at].saturating_sub(before[at])))
    };
    let (normal, [at_once, yielding]) = ask(None).await;
    assert!(at_once > yielding, "{at_once} and {yielding}: {normal}");
    let (background, [at_once, yielding]) = ask(Some("background")).await;
    assert!(at_once < yielding, "{at_once} and {yielding}");
    assert_eq!(background["choices"], normal["choices"]);
    assert!(ask(Some("urgent")).await.0.to_string().contains("send background"));
}
