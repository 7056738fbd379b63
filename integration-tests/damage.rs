//! A stream whose file has a flipped bit, or has lost its end.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    arena::{send_until_stored, votes},
    harness::{Platform, assert_in_order, edit, eventually, fixture, http, read_json},
};

const MODELS: [&str; 2] = ["tiny-llama_v1", "tiny-llama_v2"];
const BATCHES: u32 = 5;

fn file_of(platform: &Platform, stream: &str) -> String {
    platform.data(&format!("nats/store/jetstream/PLATFORM/streams/{stream}/msgs/1.blk"))
}

/// In the first message that has the text.
fn flip_a_bit(platform: &Platform, stream: &str, text: &str) {
    edit(file_of(platform, stream), |bytes| {
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        bytes[at] ^= 1;
    });
}

/// Two models, with five batches of ten votes and five items of feedback.
async fn platform_with_a_past() -> Platform {
    let platform = Platform::start(&[]).await;
    for _ in MODELS {
        platform.at_rest(&platform.submit(&[&fixture("tiny-llama")]).await).await;
    }
    let nats = platform.nats().await;
    let turns = json!([{"sender": "user", "message": "Hi"}, {"sender": "Bot", "message": "Ahoy"}]);
    for batch in 0..BATCHES {
        send_until_stored(&nats, votes(batch * 10..batch * 10 + 10, MODELS, 25)).await;
        eventually("the votes", async || {
            (platform.json(&["leaderboard"]).await["votes"] == batch * 10 + 10).then_some(())
        })
        .await;
        let feedback = http()
            .post(format!("{}/feedback/{}", platform.connection("http"), MODELS[0]))
            .bearer_auth(platform.connection("token"))
            .json(&json!({"thumbs_up": true, "chat_history": turns}));
        feedback.send().await.unwrap().error_for_status().unwrap();
    }
    platform
}

#[tokio::test]
async fn a_flipped_bit_is_named_and_a_salvage_keeps_all_the_rest() {
    let mut platform = platform_with_a_past().await;
    let [refused, salvaged] = ["refused", "salvaged"].map(|name| platform.scratch.path(name));
    let streams = ["FACTS", "VOTES", "FEEDBACK"];
    let named = streams.map(|stream| format!("the stream {stream} is damaged"));
    let named = [&*named[0], &named[1], &named[2], "--salvage"];
    for (stream, text) in streams.into_iter().zip(["guanaco-mkml-models", "_v2-25", "Ahoy"]) {
        flip_a_bit(&platform, stream, text);
    }

    let doctor = platform.output(&["doctor"]).await;
    assert!(!doctor.status.success());
    assert_in_order(&String::from_utf8(doctor.stdout).unwrap(), &named);
    assert_in_order(&platform.error(&["backup", &refused]).await, &named);
    platform.stop(Signal::TERM).await;
    let files = || streams.map(|stream| std::fs::read(file_of(&platform, stream)).unwrap());
    let before = files();
    for command in [&["up", "--port", "0"][..], &["backup", &refused]] {
        assert_in_order(&platform.error(command).await, &named);
    }

    let damage = platform.json(&["backup", &salvaged, "--salvage"]).await["damage"].take();
    assert!(files() == before, "nothing has touched the damaged files");
    for (at, stream) in streams.into_iter().enumerate() {
        let lost = &damage[at]["lost"];
        assert_eq!(damage[at]["stream"], stream);
        assert!(lost[0]["start"] == lost[0]["end"] && lost[1].is_null(), "{damage}");
    }
    platform.restore(&salvaged).await;
    platform.start_again(&[]).await;
    assert_eq!(platform.json(&["leaderboard"]).await["votes"], BATCHES * 10 - 10);
    // The first has lost the fact of its artifact, so it goes through that stage again.
    for id in MODELS {
        assert_eq!(platform.at_rest(id).await["status"], "deployed");
        platform.json_at_last(&["chat", id, "-m", "Hello"]).await;
    }
    assert_eq!(platform.submit(&[&fixture("tiny-llama"), "--wait"]).await, "tiny-llama_v3");
    platform.json(&["backup", &refused]).await;
}

#[tokio::test]
async fn a_file_that_has_lost_its_end_does_not_revive_a_revoked_key_unasked() {
    let mut platform = Platform::start(&[]).await;
    let (ada, ..) = platform.developer("ada").await;
    let keys = file_of(&platform, "KEYS");
    let length_while_valid = std::fs::read(&keys).unwrap().len();
    platform.json(&["keys", "revoke", "ada"]).await;
    eventually("the note of where it ends", async || {
        let ends = platform.data("nats/store/ends.json");
        (std::fs::exists(&ends).unwrap() && read_json(ends)["KEYS"] == 2).then_some(())
    })
    .await;
    platform.stop(Signal::TERM).await;
    edit(&keys, |bytes| bytes.truncate(length_while_valid));

    assert_in_order(
        &platform.error(&["up", "--port", "0"]).await,
        &["the stream KEYS is damaged", "message 2", "--salvage"],
    );
    let salvaged = platform.scratch.path("salvaged");
    platform.json(&["backup", &salvaged, "--salvage"]).await;
    std::fs::remove_dir_all(platform.data("nats")).unwrap();
    assert_in_order(&platform.text(&["restore", &salvaged]).await, &["suspended", "ada"]);
    platform.start_again(&[]).await;
    assert!(ada.error(&["list"]).await.contains("a restore suspended that key"));
}
