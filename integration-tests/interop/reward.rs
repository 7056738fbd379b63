//! Judges that are trained here: on people's labels, in transformers, and round the whole loop.

use std::fs;

use futures_util::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};
use tiltyard_domain::{
    arena::Winner,
    chat::ChatRequest,
    preference::{CheckTally, PromptDigest},
};

use super::{succeed, tool};
use crate::{
    gateway::Api,
    harness::{Cli, Platform, Predictor, Scratch, fixture, given, repository},
    reward::{pair, write},
};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

async fn python(script: &str, arguments: &[&str]) -> String {
    let script = repository(&format!("integration-tests/interop/{script}"));
    succeed(tool("python").arg(script).args(arguments)).await
}

/// By each scheme, the largest difference from transformers' scores as a share of their spread.
async fn errors<const N: usize>(judge: &str, pairs: &[Value], schemes: [&str; N]) -> [f64; N] {
    let scratch = Scratch::new();
    let file = write(&scratch, "pairs", pairs.iter().cloned());
    let printed = python("judge_scores.py", &[judge, &file]).await;
    let theirs: Vec<[f64; 2]> = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    let all = || theirs.iter().flatten().copied();
    let spread = all().fold(f64::MIN, f64::max) - all().fold(f64::MAX, f64::min);

    let (model, mut errors) = (scratch.quantize(&fixture("tiny-llama"), &[]).await, [0.0; N]);
    for (scheme, error) in schemes.into_iter().zip(&mut errors) {
        let reward = scratch.quantize(judge, &["--scheme", scheme]).await;
        let predictor = Predictor::start(&model, &["--reward", &reward]).await;
        for (pair, theirs) in pairs.iter().zip(&theirs) {
            let chat = json!({"chat_history": [{"sender": "user", "message": pair["prompt"]}]});
            let request = json!({"chat": chat, "replies": [pair["chosen"], pair["rejected"]]});
            let ours = predictor.post("/v1/models/m:rank", &request).await["scores"].take();
            let off = |side: usize| (ours[side].as_f64().unwrap() - theirs[side]).abs() / spread;
            *error = off(0).max(off(1)).max(*error);
        }
    }
    errors
}

#[tokio::test]
#[ignore = "make interop"]
async fn on_pandalms_human_labels_a_judge_beats_length_and_scores_as_in_transformers() {
    let scratch = Scratch::new();
    let printed = python("pandalm.py", &[&given("TILTYARD_PANDALM")]).await;
    let pairs = Vec::from_iter(printed.lines().map(|line| line.parse::<Value>().unwrap()));
    let (file, judge) = (write(&scratch, "pairs", pairs.iter().cloned()), scratch.path("judge"));
    let found =
        Cli::default().json(&["reward", "train", &file, "--base", SMOLLM2, "--out", &judge]).await;
    println!("PandaLM: {found}");
    assert_eq!(json!([found["pairs"], found["prompts"]]), json!([842, 153]));
    let [agreement, baseline] =
        ["agreement", "length_baseline"].map(|it| found[it].as_f64().unwrap());
    assert!(agreement >= 0.69 && (baseline - 0.65).abs() < 0.01);

    let sample = Vec::from_iter(pairs.into_iter().step_by(40));
    let [exact, rounded] = errors(&judge, &sample, ["none", "int8"]).await;
    println!("its scores are off by {exact:.5} of their spread, and by {rounded:.3} as int8");
    assert!(exact < 0.001 && rounded < 0.05);
}

#[tokio::test]
#[ignore = "make interop"]
async fn transformers_scores_a_judge_of_each_family_as_we_do() {
    let scratch = Scratch::new();
    let file = write(&scratch, "pairs", (0..120).map(pair));
    let dated = "{{ strftime_now('%f') }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}.";
    for (family, template) in [
        ("tiny-gemma3", None),
        ("tiny-ministral3", None),
        ("tiny-mistral", None),
        ("tiny-mixtral", None),
        ("tiny-phi3", None),
        ("tiny-qwen2", Some(dated.to_owned())),
        ("tiny-qwen3", fs::read_to_string(fixture("chat-templates/reasoning.jinja")).ok()),
        ("tiny-qwen3-moe", None),
        ("tiny-qwen3_5", None),
        ("tiny-smollm3", None),
        ("llama-reward", None),
    ] {
        let (base, judge) =
            (scratch.copy_of(family, family), scratch.path(&format!("{family}-judge")));
        if let Some(template) = template {
            fs::write(format!("{base}/chat_template.jinja"), template).unwrap();
        }
        Cli::default().json(&["reward", "train", &file, "--base", &base, "--out", &judge]).await;
        let [error] = errors(&judge, &Vec::from_iter((200..204).map(pair)), ["none"]).await;
        assert!(error < 0.001, "{family}: {error}");
    }
}

const TOPICS: &str = "rain bread trains chess cats gardens winter music bicycles tea maps stars \
    boats libraries cheese mountains letters clocks bees painting bridges soup forests dancing \
    lamps rivers shoes puzzles apples kites deserts postcards owls \
    ladders snow trumpets";
const OPENINGS: [&str; 12] = [
    "What do you think of _?",
    "Say something about _.",
    "I have been reading about _.",
    "My sister loves _.",
    "Why do people like _?",
    "I dreamt of _ last night.",
    "Give me a tip about _.",
    "Is there anything odd about _?",
    "I am tired of _.",
    "How would a poet describe _?",
    "Today I thought about _.",
    "Do children care about _?",
];

/// The simulated voters' hidden taste: they like to be addressed, and dislike talk of oneself. It
/// is a share of the words, so length earns nothing.
fn liking(reply: &Value) -> f64 {
    let text = reply.as_str().unwrap().to_lowercase();
    let words =
        Vec::from_iter(text.split(|c: char| !c.is_alphabetic()).filter(|it| !it.is_empty()));
    let count =
        |wanted: [&str; 2]| words.iter().filter(|word| wanted.contains(word)).count() as f64;
    (count(["you", "your"]) - count(["i", "my"])) / words.len().max(1) as f64
}

/// Plays a blind battle, and votes by that taste. Returns the replies of `models` and their winner.
async fn vote(api: &Api, models: [&str; 2], number: usize) -> (ChatRequest, [Value; 2], Winner) {
    let topics = Vec::from_iter(TOPICS.split(' '));
    let message = OPENINGS[number % OPENINGS.len()].replace('_', topics[number / OPENINGS.len()]);
    let chat = json!({"chat_history": [{"sender": "user", "message": message}], "seed": number});
    let mut request = chat.clone();
    (request["models"], request["voter"]) = (json!(models), json!(format!("simulated-{number}")));
    let mut battle = api.post("/battles", request).await.ok();
    let mut replies = ["reply_a", "reply_b"].map(|side| battle[side].take());
    let winner = |replies: &[Value; 2]| match liking(&replies[0]) - liking(&replies[1]) {
        0.0 => ("tie", Winner::Tie),
        0.0.. => ("a", Winner::A),
        _ => ("b", Winner::B),
    };
    let path = format!("/battles/{}/vote", battle["battle_id"].as_str().unwrap());
    let ballot = json!({"winner": winner(&replies).0, "voter": format!("simulated-{number}")});
    if api.post(&path, ballot).await.ok()["model_a"] != models[0] {
        replies.reverse();
    }
    let (_, won) = winner(&replies);
    (serde_json::from_value(chat).unwrap(), replies, won)
}

#[tokio::test]
#[ignore = "make interop"]
async fn simulated_voters_surely_prefer_the_best_of_8_by_a_judge_that_learnt_from_their_votes() {
    const LEARNT_FROM: usize = 288;
    let platform = Platform::start(&[]).await;
    let (api, judge) = (Api::admin(&platform), platform.scratch.path("judge"));
    let submit = async |settings: &[&str]| {
        let settings = settings.iter().flat_map(|setting| ["--set", setting]);
        let common = [SMOLLM2, "--wait", "--set", "max_output_tokens=24"];
        platform.submit(&Vec::from_iter(common.into_iter().chain(settings))).await
    };
    let [plain, other]: [String; 2] =
        join_all([submit(&[]), submit(&["temperature=0.9"])]).await.try_into().unwrap();
    let play = async |models, chats: std::ops::Range<usize>| -> Vec<_> {
        stream::iter(chats).map(|number| vote(&api, models, number)).buffered(8).collect().await
    };
    play([&plain, &other], 0..LEARNT_FROM).await;
    let train = ["reward", "train", "--from-votes", "--base", SMOLLM2, "--out", &judge];
    let trained = platform.json(&train).await;
    println!("From simulated votes: {trained}");
    assert!(trained["agreement"].as_f64() > trained["length_baseline"].as_f64());

    let reward = format!("reward_repo={judge}");
    let resubmit = ["resubmit", &plain, "--wait", "--set", "best_of=8", "--set", &reward];
    let ranked = platform.json(&resubmit).await["submission_id"].take();
    let mut tally = CheckTally::default();
    for (chat, replies, winner) in play([ranked.as_str().unwrap(), &plain], LEARNT_FROM..432).await
    {
        let replies = replies.each_ref().map(|reply| reply.as_str().unwrap());
        tally.add(PromptDigest::of(&chat), replies, Some(winner), false);
    }
    let won = tally.finish().all.unwrap();
    println!("Best of 8 against best of 1, on new topics: {won:?}");
    assert!(won.is_above_chance());
}
