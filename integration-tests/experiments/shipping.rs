//! The submissions of an experiment: which are created, what they may do, and what becomes of them.

use std::fs;

use serde_json::{Value, json};

use super::{column, statuses, text, write_chats};
use crate::{
    adapters::checkpoint,
    harness::{MockHub, Platform, Weights, assert_in_order, edit, files_under, fixture, read_json},
};

const BRIEF: [&str; 2] = ["--set", "max_output_tokens=4"];

#[tokio::test]
async fn what_it_submits_stays_out_of_the_arena_and_goes_with_it_unless_it_is_pinned_or_promoted() {
    let (platform, model, judge) =
        (Platform::start(&[]).await, fixture("tiny-llama"), fixture("tiny-reward"));
    let own =
        platform.submit(&[&[&*model, "--set", "top_k=1", "--wait"], &BRIEF[..]].concat()).await;
    let chats = write_chats(&platform.scratch, 8);
    let compare =
        ["compare", &model, "--vary", "top_k=1,2,3,4", "--chats", &chats, "--judge", &judge];
    let found = platform.json(&[&compare[..], &BRIEF].concat()).await;
    let (id, [pinned, promoted, plain]) =
        (text(&found, "experiment_id"), [2, 3, 4].map(|n| format!("tiny-llama_v{n}")));
    assert!(column(&found, "submission_id").as_array().unwrap().contains(&json!(own)), "{found}");
    assert_eq!(platform.pids("tiltyard-predictor").len(), 1);

    let record = platform.json(&["status", &plain]).await;
    assert_eq!(
        json!([
            record["on_trial_in"],
            record["takes_traffic"],
            record["model_eval_status"],
            record["stage"]
        ]),
        json!([id, false, null, null])
    );
    assert_in_order(&platform.error(&["arena", "battle", "Hi"]).await, &["needs two models"]);
    platform.json(&["arena", "pin", &pinned]).await;
    assert_eq!(platform.json(&["promote", &promoted]).await["champion"], promoted);
    assert_eq!(platform.at_rest(&promoted).await["model_eval_status"], "success");

    let removal = platform.json(&["teardown", id, "--wait"]).await;
    assert_eq!(json!([removal["removed"], removal["kept"]]), json!([[plain], [pinned, promoted]]));
    assert_eq!(statuses(&platform).await, json!(["deployed", "deployed", "deployed", "torndown"]));
    platform.json(&["chat", "champion", "-m", "Hi"]).await;

    assert_in_order(
        &platform.error(&["teardown", &own, "tiny-llama_v9"]).await,
        &["no submission"],
    );
    assert_eq!(platform.json(&["status", &own]).await["status"], "deployed");
    platform.json(&["teardown", &own, &pinned, &promoted, "--wait"]).await;
    assert_eq!(platform.leftovers(), [""; 0]);
}

#[tokio::test]
async fn a_folder_that_was_trained_again_is_not_taken_for_the_one_before() {
    let platform = Platform::start(&[]).await;
    let (model, chats) =
        (platform.scratch.copy_of("tiny-llama", "model"), write_chats(&platform.scratch, 2));
    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let judge =
        platform.submit(&[&[&*model, "--set", &reward, "--wait"], &BRIEF[..]].concat()).await;
    let old = platform.submit(&[&[&*model, "--wait"], &BRIEF[..]].concat()).await;
    let compare = async |model: &str| {
        let arguments =
            ["compare", model, "--baseline", &judge, "--chats", &chats, "--judge", &judge];
        platform.json(&[&arguments[..], &BRIEF].concat()).await
    };
    let has_old =
        |found: &Value| column(found, "submission_id").as_array().unwrap().contains(&json!(old));
    let before = compare(&model).await;
    fs::write(format!("{model}/train.log"), "Saved").unwrap();
    assert!(has_old(&before) && compare(&format!("{model}/")).await == before);

    edit(format!("{model}/model.safetensors"), |bytes| {
        *bytes.iter_mut().rev().nth(1).unwrap() ^= 1
    });
    let after = compare(&model).await;
    assert!(after["experiment_id"] != before["experiment_id"] && !has_old(&after), "{after}");
}

#[tokio::test]
async fn a_change_to_an_adapters_base_makes_a_new_experiment() {
    let hub = MockHub::start(&[("base", &fixture("tiny-llama"))], Weights::Served).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let (scratch, judge) = (&platform.scratch, fixture("tiny-reward"));
    let (base, chats) = (scratch.copy_of("tiny-llama", "base"), write_chats(scratch, 2));
    let compare = async |adapter: &str| {
        let arguments =
            ["compare", adapter, "--vary", "top_k=1,2", "--chats", &chats, "--judge", &judge];
        text(&platform.json(&[&arguments[..], &BRIEF].concat()).await, "experiment_id").to_owned()
    };

    let on_folder = checkpoint(scratch, 1, &base);
    let before = compare(&on_folder).await;
    assert_eq!(compare(&on_folder).await, before);
    edit(format!("{base}/model.safetensors"), |bytes| *bytes.iter_mut().rev().nth(1).unwrap() ^= 1);
    assert_ne!(compare(&on_folder).await, before);

    // This Hub has a new commit whenever it is asked, until it is held.
    let on_hub = checkpoint(scratch, 2, "acme/base");
    assert_ne!(compare(&on_hub).await, compare(&on_hub).await);
    hub.hold_main();
    assert_eq!(compare(&on_hub).await, compare(&on_hub).await);
}

#[tokio::test]
async fn an_export_is_the_model_that_was_measured_with_its_settings_and_its_evidence() {
    let platform = Platform::start(&[]).await;
    let (chats, out) = (write_chats(&platform.scratch, 2), platform.scratch.path("new/shipped"));
    let arguments = "--vary temperature=0.5,0.9 --set formatter=pygmalion --set best_of=2 --set presence_penalty=0.5";
    let [model, judge] = ["tiny-llama", "tiny-reward"].map(fixture);
    let compare = ["compare", &model, "--chats", &chats, "--judge", &judge];
    let found = platform
        .json(&[&compare[..], &Vec::from_iter(arguments.split(' ')), &BRIEF].concat())
        .await;

    let said = platform.text(&["export", "tiny-llama_v1", "--out", &out]).await;
    assert_in_order(&said, &["best of 2", "presence_penalty", "Replies end at"]);
    let config = read_json(format!("{out}/generation_config.json"));
    assert_eq!(
        json!([
            config["do_sample"],
            config["temperature"],
            config["top_k"],
            config["max_new_tokens"]
        ]),
        json!([true, 0.5, 40, 4])
    );
    let card = fs::read_to_string(format!("{out}/README.md")).unwrap();
    assert_in_order(
        &card,
        &["best of 2", text(&found, "experiment_id"), "temperature=0.5 (this model)"],
    );
    assert!(!card.contains(&fixture("")) && !card.contains(super::MARK), "{card}");
    let weights =
        |folder: &str| fs::read(format!("{folder}/flywheel_model.0.safetensors")).unwrap();
    assert!(weights(&out) == weights(&platform.data("store/guanaco-mkml-models/tiny-llama-v1")));

    assert_in_order(
        &platform.error(&["export", "tiny-llama_v1", "--out", &out]).await,
        &["is not empty"],
    );
    let (stored, other) = (
        "store/guanaco-mkml-models/tiny-llama-v1/flywheel_model.0.safetensors",
        platform.scratch.path("other"),
    );
    edit(platform.data(stored), |bytes| *bytes.last_mut().unwrap() ^= 1);
    let export = ["export", "tiny-llama_v1", "--out", &other];
    assert_in_order(&platform.error(&export).await, &["is damaged", "doctor"]);
    assert_eq!(files_under(&other), [""; 0]);
    platform.json(&["teardown", "tiny-llama_v1"]).await;
    assert_in_order(&platform.error(&export).await, &["has no stored model"]);
}
