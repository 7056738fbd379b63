//! Thumbs up and down.

use serde_json::{Value, json};

use super::{Api, deploy};
use crate::harness::Platform;

fn verdict(user: &str, thumbs_up: bool, public: bool) -> Value {
    json!({
        "bot_name": "Unit_9", "user_id": user, "started_at": "2026-01-02T03:04:05.678Z",
        "thumbs_up": thumbs_up, "public": public, "text": format!("by {user}"),
        "chat_history": [{"sender": "user", "message": "Hi"}, {"sender": "Unit_9", "message": "Ho"}],
    })
}

#[tokio::test]
async fn a_conversation_has_one_verdict_which_is_private_unless_marked_and_outlives_a_restore() {
    let mut platform = Platform::start(&[("TILTYARD_PUBLIC", "leaderboard")]).await;
    let (ada, bob) =
        (Api::developer(&platform, "ada").await, Api::developer(&platform, "bob").await);
    let id = deploy(&platform, "m").await;
    let path = format!("/feedback/{id}");

    ada.post(&path, verdict("a_bot", false, true)).await.ok();
    let changed = ada.post(&path, verdict("a_bot", true, true)).await.ok();
    assert_eq!(changed["conversation_id"], "_bot_Unit%5F9_a%5Fbot_1767323045678");
    assert_eq!(changed["messages"][1]["sent_date"], "2026-01-02 03:04:05.678");
    ada.post(&path, verdict("shy", false, false)).await.ok();
    let mut fickle = verdict("fickle", true, true);
    fickle["bot_name"] = "灯".repeat(45).into();
    ada.post(&path, fickle.clone()).await.ok();
    fickle
        .as_object_mut()
        .unwrap()
        .retain(|key, _| ["bot_name", "user_id", "started_at"].contains(&&**key));
    bob.post(&format!("{path}/withdraw"), fickle.clone()).await.refused(403, "another developer's");
    ada.post(&format!("{path}/withdraw"), fickle).await.ok();
    bob.post(&path, verdict("bob", false, true)).await.refused(403, "another developer's");
    ada.post(&path, json!({"thumbs_up": true, "chat_history": []}))
        .await
        .refused(400, "needs a message");
    let mut long = verdict("long", true, true);
    long["text"] = "a".repeat(40_000).into();
    ada.post(&path, long).await.refused(400, "more than 32768 bytes");
    ada.get("/feedback/nothing_v1").await.refused(404, "nothing_v1");

    let seen_by = async |api: &Api| {
        let page = api.get(&path).await.ok();
        let texts = page["feedback"].as_object().unwrap().values().map(|item| &item["text"]);
        json!([page["thumbs_up"], page["thumbs_down"], Vec::from_iter(texts)])
    };
    let whole = json!([1, 1, ["by a_bot", "by shy"]]);
    assert_eq!(seen_by(&ada).await, whole);
    assert_eq!(seen_by(&bob).await, json!([1, 1, ["by a_bot"]]));
    assert_eq!(seen_by(&Api::guest(&platform)).await, json!([1, 1, ["by a_bot"]]));
    assert_eq!(bob.get("/leaderboard").await.ok()[&id]["thumbs_down"], 1);

    platform.rebuild_from_a_backup().await;
    assert_eq!(seen_by(&Api::admin(&platform)).await, whole);
}
