//! An id stands for one set of weights, whatever befalls the log or the store.

use std::fs;

use rustix::process::Signal;

use crate::harness::{
    MockHub, Platform, Scratch, Weights, assert_in_order, edit, files_under, fixture, read_json,
};

const BUCKET: &str = "store/guanaco-mkml-models";

#[tokio::test]
async fn an_id_that_only_the_store_remembers_is_not_given_out_again() {
    let mut platform = Platform::start(&[]).await;
    let (model, backup) = (fixture("tiny-llama"), platform.scratch.path("backup"));
    platform.at_rest(&platform.submit(&[&model]).await).await;
    platform.json(&["backup", &backup]).await;
    platform.submit(&[&model, "--set", "quantization=int4", "--wait"]).await;
    let manifest = platform.data(&format!("{BUCKET}/tiny-llama-v2/manifest.json"));
    let forgotten = read_json(&manifest);
    platform.stop(Signal::TERM).await;

    platform.restore(&backup).await;
    platform.start_again(&[]).await;
    assert_eq!(platform.submit(&[&model, "--wait"]).await, "tiny-llama_v3");
    assert_eq!(read_json(&manifest), forgotten);
}

#[tokio::test]
async fn an_artifact_whose_fact_is_lost_is_neither_replaced_nor_deleted_unasked() {
    let scratch = Scratch::new();
    let source = scratch.copy_of("tiny-llama", "source");
    let hub = MockHub::start(&[("chat", &source)], Weights::Stalled).await;
    let settings = [("HF_ENDPOINT", &*hub.url), ("TILTYARD_LEASE", "2s")];
    let (mut platform, backup) = (Platform::start(&settings).await, scratch.path("backup"));
    let id = platform.submit(&["acme/chat"]).await;
    hub.until_asked_for_weights(1).await;
    platform.json(&["backup", &backup]).await;
    hub.set(Weights::Served);
    platform.at_rest(&id).await;
    platform.stop(Signal::TERM).await;
    let weights = platform.data(&format!("{BUCKET}/acme-chat-v1/flywheel_model.0.safetensors"));
    let stored = fs::read(&weights).unwrap();

    edit(format!("{source}/model.safetensors"), |bytes| *bytes.last_mut().unwrap() ^= 0x80);
    platform.restore(&backup).await;
    platform.start_again(&[]).await;
    assert_eq!(platform.at_rest(&id).await["failure"]["code"], "artifact_taken");
    platform.json(&["doctor", "--repair"]).await;
    assert!(fs::read(&weights).unwrap() == stored);
    platform.json(&["teardown", &id, "--wait"]).await;
    assert_eq!(platform.leftovers(), [""; 0]);
}

#[tokio::test]
async fn another_installations_unsealed_model_is_not_swept_from_the_place_of_a_dead_one() {
    let platform = Platform::start(&[]).await;
    let id = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    platform.json(&["teardown", &id, "--wait"]).await;
    let place = platform.data(&format!("{BUCKET}/tiny-llama-v1"));
    fs::rename(platform.scratch.quantize(&fixture("tiny-mistral"), &[]).await, &place).unwrap();

    let (before, doctor) = (files_under(&place), platform.output(&["doctor", "--repair"]).await);
    assert_in_order(&String::from_utf8(doctor.stdout).unwrap(), &["unknown_owner"]);
    assert_eq!(files_under(&place), before);
}

#[tokio::test]
async fn an_id_that_only_another_stream_remembers_is_not_given_out_again() {
    let platform = Platform::start(&[]).await;
    let jetstream = platform.jetstream().await;
    for subject in ["feedback.m_v1", "propriety.m-v2", "ratings.human.m_v3"] {
        jetstream.publish(subject, "".into()).await.unwrap().await.unwrap();
    }
    assert_eq!(platform.submit(&["/m"]).await, "m_v4");
}

#[tokio::test]
async fn of_two_platforms_on_one_store_neither_overwrites_nor_deletes_the_others_model() {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Stalled).await;
    let (shared, settings) = (Scratch::new(), [("HF_ENDPOINT", &*hub.url)]);
    let platforms = [Platform::start(&settings).await, Platform::start(&settings).await];
    // Neither has stored anything when the other picks its id.
    for platform in &platforms {
        std::os::unix::fs::symlink(shared.path(""), platform.data("store")).unwrap();
        assert_eq!(platform.submit(&["acme/chat"]).await, "acme-chat_v1");
    }
    hub.set(Weights::Served);

    let [first, second] = &platforms;
    let has_won = first.at_rest("acme-chat_v1").await["status"] == "deployed";
    let (winner, loser) = if has_won { (first, second) } else { (second, first) };
    assert_eq!(loser.at_rest("acme-chat_v1").await["failure"]["code"], "artifact_taken");
    assert_eq!(winner.at_rest("acme-chat_v1").await["status"], "deployed");
    let stored = files_under(shared.path(""));
    loser.json(&["teardown", "acme-chat_v1", "--wait"]).await;
    assert_eq!(files_under(shared.path("")), stored);
    winner.json(&["doctor", "--deep"]).await;
}

#[tokio::test]
async fn a_sound_artifact_of_another_model_is_not_served() {
    let platform = Platform::start(&[]).await;
    let id = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    platform.json(&["deactivate", &id, "--wait"]).await;
    let other = platform.scratch.quantize(&fixture("tiny-mistral"), &[]).await;
    for file in files_under(&other) {
        let place = platform.data(&format!("{BUCKET}/tiny-llama-v1/{file}"));
        fs::copy(format!("{other}/{file}"), place).unwrap();
    }

    let findings = platform.output(&["doctor"]).await.stdout;
    assert_in_order(&String::from_utf8(findings).unwrap(), &["describes another model"]);
    assert!(platform.error(&["redeploy", &id, "--wait"]).await.contains("describes another model"));
}

#[tokio::test]
async fn a_resubmission_keeps_its_weights_if_a_setting_changes_and_otherwise_says_so() {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Served).await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    let first = platform.json(&["submit", "acme/chat", "--wait"]).await;
    let commit = first["model_commit"].as_str().unwrap();

    let cooler = ["resubmit", "acme-chat_v1", "--set", "temperature=0.5", "--wait"];
    assert_eq!(platform.json(&cooler).await["model_commit"], commit);
    let again = platform.output(&["resubmit", "acme-chat_v1", "--wait"]).await;
    assert_in_order(&String::from_utf8(again.stderr).unwrap(), &["it takes the newest weights"]);
    platform.log_up_to("acme-chat_v3", &format!("where acme-chat_v1 has {commit}")).await;

    // A folder has no commits, so all that can be done is to say that it has changed.
    let folder = platform.scratch.copy_of("tiny-llama", "tuned");
    platform.submit(&[&folder, "--wait"]).await;
    edit(format!("{folder}/model.safetensors"), |bytes| *bytes.last_mut().unwrap() ^= 0x80);
    platform.json(&["resubmit", "tuned_v1", "--set", "temperature=0.5", "--wait"]).await;
    platform.log_up_to("tuned_v2", "does not give the files that tuned_v1 has").await;
}
