//! Submitting the same weights again.

use std::fs;

use crate::harness::{MockHub, Platform, Scratch, Weights, edit, files_under, fixture, read_json};

async fn quantizations(platform: &Platform, arguments: &[&str]) -> usize {
    let id = platform.json(&[arguments, &["--wait"]].concat()).await["submission_id"].take();
    platform.text(&["logs", id.as_str().unwrap()]).await.matches("Processed model").count()
}

#[tokio::test]
async fn the_same_weights_are_downloaded_and_quantized_once_and_each_submission_has_its_own_copy() {
    let (llama, mistral, judge) =
        (fixture("tiny-llama"), fixture("tiny-mistral"), fixture("tiny-reward"));
    let hub = MockHub::start(
        &[("chat", &llama), ("twin", &llama), ("other", &mistral), ("judge", &judge)],
        Weights::Served,
    )
    .await;
    let platform = Platform::start(&[("HF_ENDPOINT", &hub.url)]).await;
    assert_eq!(
        quantizations(&platform, &["submit", "acme/chat", "--set", "reward_repo=acme/judge"]).await,
        2
    );
    let requests = hub.requests_for_files();
    assert_eq!(
        platform.json(&["submit", "acme/chat", "--dry-run"]).await["dry_run"]["model"]["cached"],
        true
    );
    assert_eq!(
        quantizations(&platform, &["resubmit", "acme-chat_v1", "--set", "temperature=0.5"]).await,
        0
    );
    assert_eq!(quantizations(&platform, &["submit", "acme/twin"]).await, 0);
    assert_eq!(hub.requests_for_files(), requests);
    let manifest = |prefix| {
        read_json(platform.data(&format!("store/guanaco-mkml-models/{prefix}/manifest.json")))
    };
    assert_eq!(manifest("acme-twin-v1")["source"], "acme/twin");
    assert_eq!(
        manifest("acme-chat-v2")["commit"],
        platform.at_rest("acme-chat_v2").await["model_commit"]
    );

    assert_eq!(
        quantizations(&platform, &["submit", "acme/other", "--set", "reward_repo=acme/judge"])
            .await,
        1
    );
    assert_eq!(
        quantizations(&platform, &["submit", "acme/chat", "--set", "quantization=int4"]).await,
        1
    );

    platform.json(&["teardown", "acme-chat_v1", "--wait"]).await;
    fs::remove_dir_all(platform.data("artifact-cache")).unwrap();
    platform.json(&["doctor", "--deep"]).await;
}

#[tokio::test]
async fn a_changed_folder_or_a_damaged_entry_is_built_afresh() {
    let (platform, scratch) = (Platform::start(&[]).await, Scratch::new());
    let model = scratch.copy_of("tiny-llama", "model");
    for expected in [1, 0] {
        assert_eq!(quantizations(&platform, &["submit", &model]).await, expected);
    }
    let cached = files_under(platform.data("artifact-cache"))
        .into_iter()
        .find(|file| file.ends_with(".safetensors"));
    edit(platform.data(&format!("artifact-cache/{}", cached.unwrap())), |bytes| bytes[9_000] ^= 1);
    for expected in [1, 0] {
        assert_eq!(quantizations(&platform, &["submit", &model]).await, expected);
    }

    // One bit, with the size and the time of the file as they were.
    let weights = format!("{model}/model.safetensors");
    let time = fs::metadata(&weights).unwrap().modified().unwrap();
    edit(&weights, |bytes| bytes[10_000] ^= 1);
    fs::File::open(&weights).unwrap().set_modified(time).unwrap();
    assert_eq!(quantizations(&platform, &["submit", &model]).await, 1);
}
