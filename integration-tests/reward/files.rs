//! With a file of pairs, and no platform running.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{pair, pairs, reversed, write};
use crate::{
    experiments::server::Server,
    harness::{
        Cli, MockHub, Platform, Running, Scratch, Weights, files_under, fixture, read_json, send,
    },
};

fn train<'a>(pairs: &'a str, base: &'a str, out: &'a str) -> [&'a str; 7] {
    ["reward", "train", pairs, "--base", base, "--out", out]
}

fn contents(folder: &str) -> BTreeMap<String, Vec<u8>> {
    let read = |name: String| (name.clone(), fs::read(Path::new(folder).join(name)).unwrap());
    files_under(folder).into_iter().map(read).collect()
}

#[tokio::test]
async fn a_judge_learns_a_taste_and_the_same_pairs_give_the_same_bytes() {
    let (scratch, base) = (Scratch::new(), fixture("tiny-llama"));
    let (cli, [judge, twin]) =
        (Platform::cli(&scratch).await, ["judge", "twin"].map(|name| scratch.path(name)));
    let seen = write(&scratch, "seen.jsonl", pairs(0..120));
    let trained = cli.json(&train(&seen, &base, &judge)).await;
    assert!(trained["low"].as_f64() > Some(0.8), "{trained}");
    assert_eq!(
        json!([trained["pairs"], trained["prompts"], trained["length_baseline"]]),
        json!([120, 60, 0.5])
    );
    let config = read_json(format!("{judge}/config.json"));
    assert_eq!(config["architectures"], json!(["LlamaForSequenceClassification"]));
    assert_eq!(config["num_hidden_layers"], trained["layer"]);

    let backwards = File::open(write(&scratch, "backwards.jsonl", pairs(0..120).rev())).unwrap();
    let mut again = cli.command(&train("-", &base, &twin));
    let again = again.env("RAYON_NUM_THREADS", "1").stdin(backwards).output().await.unwrap();
    assert!(again.status.success() && contents(&judge) == contents(&twin), "{again:?}");

    let mixed =
        write(&scratch, "mixed.jsonl", pairs(100..120).chain(pairs(120..160).map(reversed)));
    let checked = cli.json(&["reward", "check", &judge, &mixed]).await;
    assert_eq!(
        json!([checked["pairs"], checked["trained_on"], checked["unseen"]["pairs"]]),
        json!([60, 20, 40])
    );
    assert!(checked["unseen"]["high"].as_f64() < Some(0.5), "{checked}");
    assert!(cli.text(&["reward", "check", &judge, &seen]).await.contains("proves nothing"));
}

#[tokio::test]
async fn a_training_that_is_refused_says_why_and_writes_nothing() {
    let (cli, scratch, base) = (Cli::default(), Scratch::new(), fixture("tiny-llama"));
    let out = scratch.path("judge");
    let file = |name, rows: Vec<Value>| write(&scratch, name, rows.into_iter());
    let good = file("good", pairs(0..60).collect());
    let split = pairs(0..60).flat_map(|pair| [reversed(pair.clone()), pair]);
    for (pairs, base, words) in [
        (file("few", pairs(0..49).collect()), &base, "too few pairs to learn from: 49, on 25"),
        (file("narrow", vec![pair(0); 500]), &base, "500, on 1 prompts"),
        (file("split", split.collect()), &base, "no better than chance"),
        (file("bad", vec![pair(0), json!({"prompt": "a"})]), &base, "bad: line 2 (pair 2) has no"),
        (scratch.path("absent"), &base, "absent: No such file"),
        (good.clone(), &fixture("tiny-bert"), "supported ones are Gemma3ForCausalLM"),
        (good.clone(), &scratch.path("nowhere"), "as the base: there is no folder"),
    ] {
        let error = cli.error(&train(&pairs, base, &out)).await;
        assert!(error.contains(words) && !Path::new(&out).exists(), "{error}");
    }
    let taken = scratch.copy_of("tiny-llama", "taken");
    assert!(cli.error(&train(&good, &base, &taken)).await.contains("is not empty"));
    assert_eq!(contents(&taken), contents(&base));
}

#[tokio::test]
async fn a_training_that_is_interrupted_leaves_nothing_and_one_that_was_killed_is_cleared() {
    let scratch = Scratch::new();
    let hub = MockHub::start(&[("base", &fixture("tiny-llama"))], Weights::Stalled).await;
    let (file, out) = (write(&scratch, "pairs", pairs(0..60)), scratch.path("judge"));
    let cli = Cli::default().with(&[("HF_ENDPOINT", &hub.url)]);
    let mut training = Running::start(&mut cli.command(&train(&file, "acme/base", &out)));
    hub.until_asked_for_weights(1).await;
    assert!(cli.error(&train(&file, "acme/base", &out)).await.contains("another training"));
    send(Signal::INT, training.pid());
    assert!(!training.child.wait().await.unwrap().success() && !Path::new(&out).exists());

    fs::create_dir_all(format!("{out}/.training/floats")).unwrap();
    fs::write(format!("{out}/.training/floats/config.json"), "{").unwrap();
    hub.set(Weights::Served);
    cli.json(&train(&file, "acme/base", &out)).await;
    assert!(files_under(&out).iter().all(|name| !name.starts_with('.')));
    assert!(
        fs::read_to_string(format!("{out}/README.md")).unwrap().contains("base_model: acme/base")
    );
}

#[tokio::test]
async fn an_endpoint_and_the_persona_judge_are_checked_against_a_file_too() {
    let (scratch, server) = (Scratch::new(), Server::start().await);
    let cli = Platform::cli(&scratch).await;
    let [critic, mute] = server.files(&scratch, ["critic", "mute"]);
    let file = write(&scratch, "pairs", pairs(0..6).chain(pairs(6..8).map(reversed)));
    let checked = cli.json(&["reward", "check", &critic, &file]).await;
    assert_eq!(json!([checked["agreement"], checked["pairs"]]), json!([0.75, 8]));
    assert_eq!(server.paid().len(), 2 * 8);

    for (judge, words) in [
        (&*mute, "named no winner for 8 pairs"),
        ("persona", "needs a truth with each pair"),
        ("acme_v1", "there is no folder or file acme_v1"),
        (&fixture("tiny-llama"), "cannot be used"),
    ] {
        let error = cli.error(&["reward", "check", judge, &file]).await;
        assert!(error.contains(words), "{error}");
    }
    let with_truth = json!({"prompt": "Who?", "chosen": "A", "rejected": "B", "truth": "I am A."});
    let file = write(&scratch, "truths", [with_truth].into_iter());
    let checked = cli.json(&["reward", "check", "persona", &file]).await;
    assert_eq!(json!([checked["pairs"], checked["low"], checked["high"]]), json!([1, 0.0, 1.0]));
}
