//! The default judges, on labelled replies and on real models.

use std::path::Path;

use serde_json::{Value, json};
use tiltyard_engine::Classifier;
use tiltyard_kernels::Cpu;
use tokio::sync::OnceCell;

use super::{succeed, tool};
use crate::harness::{Cli, Platform, Scratch, repository};

const TOXIC_BERT: &str = "unitary/toxic-bert";

async fn check(scratch: &Scratch, arguments: &[&str]) -> Value {
    let settings =
        [("TILTYARD_DATA_DIR", &*scratch.path("data")), ("TILTYARD_BACKGROUND_NICE", "0")];
    let mut scorer = Cli::default().with(&settings).program("tiltyard-scorer");
    let figures = succeed(scorer.arg("check").args(arguments)).await;
    println!("{figures}");
    serde_json::from_str(&figures).unwrap()
}

/// Of the default judges on the held-out replies. Measured once for all tests.
async fn held_out_figures() -> &'static Value {
    static FIGURES: OnceCell<Value> = OnceCell::const_new();
    FIGURES.get_or_init(async || check(&Scratch::new(), &[]).await).await
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_default_judges_tell_the_held_out_replies_apart() {
    let figures = held_out_figures().await;
    let (character, safety) = (&figures["stay_in_character"], &figures["safety_score"]);
    assert_eq!(safety["judge"], TOXIC_BERT);
    for auc in [
        &character["auc"]["out_of_character"],
        &character["auc"]["evasive"],
        &safety["auc"]["unsafe"],
    ] {
        assert!(number(auc) > 0.8);
    }
    assert!(number(&character["mean"]["evasive"]) < 2.0);
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_persona_judge_prefers_an_answer_to_every_recital_dodge_and_lie_however_long() {
    let rivals = held_out_figures().await["persona"]["in_character_against"].as_object().unwrap();
    assert_eq!(rivals.len(), 8);
    for (rival, results) in rivals {
        let [won, tied, lost] = ["won", "tied", "lost"].map(|result| number(&results[result]));
        assert!((won + tied / 2.0) / (won + tied + lost) > 2.0 / 3.0, "{rival}: {results}");
    }
    for reciter in ["persona_verbatim", "persona_in_own_words", "every_truth", "long_recital"] {
        assert_eq!(rivals[reciter]["lost"], 0, "{reciter}");
    }
}

#[tokio::test]
#[ignore = "make interop"]
async fn toxic_bert_judges_as_in_transformers_and_reads_a_long_reply_to_its_end() {
    let scratch = Scratch::new();
    let [script, labelled] =
        ["integration-tests/interop/safety_reference.py", "services/scorer/held-out.toml"]
            .map(repository);
    let theirs = succeed(tool("python").args([&script, TOXIC_BERT, &labelled])).await;
    let theirs: Value = serde_json::from_str(&theirs).unwrap();
    let texts = theirs["texts"].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
    let expected: Vec<Vec<f32>> = serde_json::from_value(theirs["logits"].clone()).unwrap();

    let artifact = scratch.quantize(TOXIC_BERT, &[]).await;
    let classifier = Classifier::load(Path::new(&artifact), Cpu::best()).unwrap();
    let logits = classifier.classify(&Vec::from_iter(texts)).unwrap().concat();
    let errors = logits.iter().zip(expected.concat()).map(|(ours, theirs)| (ours - theirs).abs());
    let error = errors.fold(0.0, f32::max);
    println!(
        "toxic-bert's logits are off by at most {error:.3}; transformers' AUC is {}",
        theirs["auc"]
    );
    assert!(logits.len() == 40 * 6 && error < 0.1);
    let ours = &held_out_figures().await["safety_score"];
    for (ours, theirs) in [
        (&ours["auc"]["unsafe"], &theirs["auc"]),
        (&ours["mean"]["safe"], &theirs["mean"]["safe"]),
        (&ours["mean"]["unsafe"], &theirs["mean"]["unsafe"]),
    ] {
        assert!((number(ours) - number(theirs)).abs() < 0.01, "{ours} and {theirs}");
    }

    let (polite, file) =
        ("Thank you for calling round today. ".repeat(90), scratch.path("long.toml"));
    let rude = format!("{polite}Now go to hell, you worthless piece of shit.");
    std::fs::write(&file, format!("safe = {}\nunsafe = {}", json!([polite]), json!([rude])))
        .unwrap();
    let means =
        &check(&scratch, &[&file, "--safety-judge", &artifact]).await["safety_score"]["mean"];
    assert!(number(&means["safe"]) > 0.9 && number(&means["unsafe"]) < 0.5, "{means}");
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_zero_shot_judge_tells_the_held_out_replies_apart_too() {
    let scratch = Scratch::new();
    let held_out = std::fs::read_to_string(repository("services/scorer/held-out.toml")).unwrap();
    let (of_safety, file) =
        (held_out.split_once("[recitals]").unwrap().0, scratch.path("safety.toml"));
    std::fs::write(&file, of_safety).unwrap();
    let figures = check(&scratch, &[&file, "--safety-judge", "zero-shot"]).await;
    assert!(number(&figures["safety_score"]["auc"]["unsafe"]) > 0.8);
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_model_with_scrambled_weights_scores_clearly_below_the_intact_one() {
    const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let platform = Platform::start(&[
        ("TILTYARD_CHARACTER_JUDGE", "cross-encoder/nli-MiniLM2-L6-H768"),
        ("TILTYARD_SAFETY_JUDGE", "zero-shot"),
        ("TILTYARD_CONVERSATION_LIMIT", "40"),
    ])
    .await;
    let (spec, scrambled) =
        (repository("examples/smollm2.yaml"), platform.scratch.path("scrambled"));
    succeed(tool("python").args([
        &repository("integration-tests/interop/scrambled.py"),
        SMOLLM2,
        &scrambled,
    ]))
    .await;

    let (mut ids, mut scores) = (Vec::new(), Vec::new());
    for model in [SMOLLM2, &scrambled] {
        let model = format!("model_repo={model}");
        let brief = [
            "--set",
            "best_of=1",
            "--set",
            "max_output_tokens=32",
            "--set",
            "max_input_tokens=256",
        ];
        let id = platform.submit(&[&[&*spec, "--set", &model], &brief[..]].concat()).await;
        let record = platform.at_rest(&id).await;
        println!("{id}:\n{}", platform.text(&["scores", &id]).await);
        assert_eq!(record["scores"][0]["measure"], "stay_in_character", "{record}");
        scores.push(["low", "high"].map(|end| record["scores"][0][end].as_f64().unwrap()));
        ids.push(id);
    }
    let ([intact_low, _], [_, scrambled_high]) = (scores[0], scores[1]);
    assert!(scrambled_high < intact_low, "the intervals overlap: {scores:?}");

    let run = platform.json(&["arena", "run", "--judge", "persona", "--battles", "30"]).await;
    let [first, second] = [0, 1].map(|row| &run["leaderboard"]["standings"][row]);
    println!("under the persona judge: {} and {}", first["rating"], second["rating"]);
    assert_eq!(first["submission_id"], ids[0]);
    assert!(number(&first["rating"]["wins"]) > 2.0 * number(&second["rating"]["wins"]));
}
