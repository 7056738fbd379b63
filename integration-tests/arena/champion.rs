//! Who answers as `champion`.

use rustix::process::Signal;
use serde_json::Value;

use super::{Feed, deploy, store_verdicts, votes};
use crate::harness::{Platform, assert_in_order};

async fn champion(platform: &Platform) -> Value {
    platform.json(&["status", "champion"]).await["submission_id"].take()
}

async fn facts(platform: &Platform, id: &str, kind: &str) -> Vec<Value> {
    let history = platform.json(&["history", id]).await;
    history.as_array().unwrap().iter().filter(|fact| fact["type"] == kind).cloned().collect()
}

#[tokio::test]
async fn the_title_needs_thirty_battles_and_passes_only_to_a_model_that_is_surely_better() {
    // No sweep comes in time to help.
    let settings = [("TILTYARD_SWEEP_INTERVAL", "1h"), ("TILTYARD_RETIRE_BY", "nobody")];
    let mut platform = Platform::start(&settings).await;
    let (second, address) = platform.second("tiltyard-deployment-manager", &[]).await;
    let [a, b, c] = deploy(&platform, ["top_k=1"; 3]).await;
    let mut feed = Feed::open(platform.nats().await).await;

    store_verdicts(&platform, "likelihood under x_v1", votes(0..200, [&c, &a], 100)).await;
    store_verdicts(&platform, "critic", votes(0..29, [&b, &a], 100)).await;
    feed.cast(votes(0..29, [&a, &b], 100)).await;
    assert_in_order(
        &platform.error(&["chat", "champion", "-m", "Hi"]).await,
        &["no champion", "30 battles", "29 human votes and 29 judged votes by critic", "promote"],
    );
    store_verdicts(&platform, "critic", votes(29..30, [&b, &a], 100)).await;
    assert_eq!(champion(&platform).await, *b);

    // Both managers are asked at once, and one of them records it.
    feed.cast(votes(29..30, [&a, &b], 100)).await;
    let token = platform.connection("token");
    let ask_second = ["status", "champion", "--server", &address, "--token", &token];
    let (here, there) = tokio::join!(champion(&platform), platform.json(&ask_second));
    assert_eq!([&here, &there["submission_id"]], [&*a; 2]);
    let crowned = facts(&platform, &a, "crowned").await;
    assert!(crowned.len() == 1 && crowned[0]["challenge"]["holder"] == *b, "{crowned:?}");
    drop(second);

    // The newcomer leads the board, and only the log remembers that another came first.
    feed.cast(votes(0..200, [&c, &a], 55)).await;
    platform.stop(Signal::TERM).await;
    platform.start_again(&[]).await;
    let board = platform.json(&["leaderboard"]).await;
    assert_eq!([&board["standings"][0]["submission_id"], &board["champion"]], [&*c, &*a]);
    Feed::open(platform.nats().await).await.cast(votes(200..400, [&c, &a], 70)).await;
    let text = platform.text(&["leaderboard"]).await;
    assert_in_order(&text, &[&format!("The champion is {c}"), &format!("surely better than {a}")]);

    platform.json(&["deactivate", &c]).await;
    assert_eq!(champion(&platform).await, *a);
}

#[tokio::test]
async fn a_promoted_model_is_the_champion_until_another_is_or_the_votes_decide_again() {
    let settings = [("TILTYARD_SWEEP_INTERVAL", "50ms"), ("TILTYARD_LIVE_MODELS_MIN", "2")];
    let mut platform = Platform::start(&settings).await;
    let [best, weak, worst] = deploy(&platform, ["top_k=1"; 3]).await;
    let (ada, ..) = platform.developer("ada").await;
    for choice in [&*best, "--auto"] {
        assert!(ada.error(&["promote", choice]).await.contains("for admins alone"));
    }
    assert!(platform.error(&["promote", ""]).await.contains("shell variable"));
    assert!(platform.text(&["promote", "--auto"]).await.contains("There is no champion"));
    for id in [&weak, &worst, &worst] {
        assert_eq!(platform.json(&["promote", id]).await["champion"], **id);
    }
    assert_eq!(facts(&platform, &worst, "promoted").await.len(), 1);

    // The votes neither unseat it nor retire it.
    let mut feed = Feed::open(platform.nats().await).await;
    let losses = [votes(0..300, [&best, &weak], 90), votes(0..300, [&best, &worst], 92)];
    feed.cast(losses.concat()).await;
    platform.log_up_to(&weak, "auto deactivation").await;
    assert!(platform.error(&["promote", &weak]).await.contains("takes no traffic"));
    platform.stop(Signal::TERM).await;
    platform.start_again(&[("TILTYARD_RETIRE_BY", "nobody")]).await;
    assert_eq!(champion(&platform).await, *worst);

    platform.json(&["deactivate", &worst, "--wait"]).await;
    assert_eq!(champion(&platform).await, *best);
    platform.json(&["redeploy", &worst, "--wait"]).await;
    assert_eq!(champion(&platform).await, *worst);
    assert_eq!(platform.json(&["promote", "--auto"]).await["champion"], *best);

    // An earlier promotion does not come back when a later one ends.
    platform.json(&["redeploy", &weak, "--wait"]).await;
    for order in [["promote", &weak], ["promote", &worst], ["teardown", &worst]] {
        platform.json(&order).await;
    }
    assert_eq!(champion(&platform).await, *best);
}
