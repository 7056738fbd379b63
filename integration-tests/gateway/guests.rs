//! What those without a key can see, add and bring about.

use reqwest::Method;
use serde_json::json;

use super::{Api, deploy, hello};
use crate::{
    arena::{store_verdicts, votes},
    harness::{Platform, fixture},
};

#[tokio::test]
async fn guests_see_no_paths_crown_nobody_and_add_only_so_much() {
    let platform = Platform::start(&[
        ("TILTYARD_PUBLIC", "leaderboard,voting"),
        ("TILTYARD_GUEST_VOTES", "40"),
        ("TILTYARD_GUEST_RATE_LIMIT", "10000"),
        ("TILTYARD_VOTES_PER_MINUTE", "10000"),
    ])
    .await;
    let guest = Api::guest(&platform);
    let ids = [deploy(&platform, "one").await, deploy(&platform, "other").await];
    let judge = format!("reward model {}", fixture("tiny-reward"));
    store_verdicts(&platform, &judge, votes(0..10, [&ids[0], &ids[1]], 5)).await;

    let essay = json!({"chat_history": [{"sender": "user", "message": "word ".repeat(4000)}]});
    guest.post("/battles", essay).await.refused(400, "its last 16384 bytes");
    for _ in 0..40 {
        let battle = guest.post("/battles", hello()).await.ok();
        let vote = format!("/battles/{}/vote", battle["battle_id"].as_str().unwrap());
        guest.post(&vote, json!({"winner": "a"})).await.ok();
    }
    guest.post("/battles", hello()).await.refused(429, "TILTYARD_GUEST_VOTES");
    Api::developer(&platform, "bob").await.post("/battles", hello()).await.ok();
    let board = platform.json(&["leaderboard"]).await;
    assert_eq!(json!([board["votes"], board["champion"]]), json!([40, null]));

    for path in ["/leaderboard", "/ratings", "/ratings?board=judged", "/ratings.csv"] {
        let page = guest.request(Method::GET, path).send().await.unwrap();
        let text = page.error_for_status().unwrap().text().await.unwrap();
        assert!(text.contains("tiny-llama") && !text.contains("fixtures"), "{path}: {text}");
    }
}
