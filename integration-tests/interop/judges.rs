//! The default judges, on labelled replies and on real models.

use serde_json::Value;

use super::{succeed, tool};
use crate::harness::{Cli, Platform, Scratch, repository};

#[tokio::test]
#[ignore = "make interop"]
async fn the_default_judges_tell_the_held_out_replies_apart() {
    let scratch = Scratch::new();
    let settings =
        [("TILTYARD_DATA_DIR", &*scratch.path("data")), ("TILTYARD_BACKGROUND_NICE", "0")];
    let figures =
        succeed(Cli::default().with(&settings).program("tiltyard-scorer").arg("check")).await;
    println!("{figures}");
    let figures: Value = serde_json::from_str(&figures).unwrap();
    let (character, safety) = (&figures["stay_in_character"], &figures["safety_score"]);
    for auc in [
        &character["auc"]["out_of_character"],
        &character["auc"]["evasive"],
        &safety["auc"]["unsafe"],
    ] {
        assert!(auc.as_f64().unwrap() > 0.8);
    }
    assert!(character["mean"]["evasive"].as_f64().unwrap() < 2.0);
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

    let mut scores = Vec::new();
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
    }
    let ([intact_low, _], [_, scrambled_high]) = (scores[0], scores[1]);
    assert!(scrambled_high < intact_low, "the intervals overlap: {scores:?}");
}
