//! Auto-deactivation, and the history of a rating.

use serde_json::json;
use tiltyard_wire::arena::RatingHistoryRequest;

use super::{Feed, client, column, deploy, votes, with_key};
use crate::harness::{Platform, assert_in_order, eventually};

/// Returns the battles at each point, once a review has covered `battles`.
pub(super) async fn reviewed(platform: &Platform, id: &str, battles: u64) -> Vec<u64> {
    let (mut arena, token) = (client(platform).await, platform.connection("token"));
    let request = RatingHistoryRequest { submission_id: id.to_owned(), ..Default::default() };
    eventually("a review", async || {
        let history = arena.rating_history(with_key(&token, request.clone())).await.unwrap();
        let points = history.into_inner().points;
        let counts = Vec::from_iter(points.iter().map(|point| point.rating.unwrap().battles));
        counts.ends_with(&[battles, battles]).then_some(counts)
    })
    .await
}

#[tokio::test]
async fn a_model_that_is_surely_worse_is_retired_unless_it_is_pinned_or_among_the_last() {
    let settings = [("TILTYARD_SWEEP_INTERVAL", "50ms"), ("TILTYARD_LIVE_MODELS_MIN", "3")];
    let platform = Platform::start(&settings).await;
    let (_second, _) = platform.second("tiltyard-deployment-manager", &[]).await;
    let [best, weak, weaker, pinned] = deploy(&platform, ["top_k=1"; 4]).await;
    for _ in 0..2 {
        assert_eq!(platform.json(&["arena", "pin", &pinned]).await["pinned"], true);
    }
    // In each round, the three losers lose these shares of a hundred battles with the best.
    let mut feed = Feed::open(platform.nats().await).await;
    let mut play = async |rounds: std::ops::Range<u32>| {
        let numbers = rounds.start * 100..rounds.end * 100;
        let losers = [(&weak, 88), (&weaker, 89), (&pinned, 90)];
        let batch = losers.map(|(loser, percent)| votes(numbers.clone(), [&best, loser], percent));
        assert_eq!(feed.cast(batch.concat()).await.refused, []);
        reviewed(&platform, &best, u64::from(rounds.end) * 300).await
    };
    play(0..3).await;
    let log = platform.log_up_to(&weaker, "auto deactivation").await;
    assert_in_order(&log, &["is now inactive due to auto deactivation", "after 300 human votes"]);
    let history = platform.json(&["history", &weaker]).await;
    let fact = history.as_array().unwrap().iter().find(|fact| fact["type"] == "retired").unwrap();
    let number = |key: &str| fact[key].as_f64().unwrap();
    assert!(
        number("evidence") >= 20.0 && number("field_rating") > number("rating") + 100.0,
        "{fact}"
    );
    assert!(fact["rule"].as_str().unwrap().contains("likelihood ratio"), "{fact}");
    assert_eq!(json!([fact["rival"], fact["margin"], fact["field_size"]]), json!([best, 25.0, 3]));

    // The others are as surely worse, but three must stay.
    play(3..6).await;
    assert_eq!(play(6..9).await, [900, 1800, 2700, 2700]);
    let board = platform.json(&["leaderboard"]).await;
    assert_eq!(column(&board, "/submission_id"), json!([best, weak, weaker, pinned]));
    assert_eq!(
        column(&board, "/record/status"),
        json!(["deployed", "deployed", "inactive", "deployed"])
    );
    assert_eq!(board["champion"], *best);
    assert_eq!(platform.at_rest(&weaker).await["num_battles"], 900);

    let matchups = platform.json(&["arena", "compare", &pinned, &best, &weak]).await;
    assert_eq!(
        json!([matchups[0]["wins_a"], matchups[0]["wins_b"], matchups[1]["wins_a"]]),
        json!([90, 810, 0])
    );
    assert!((matchups[0]["chance_a"].as_f64().unwrap() - 0.1).abs() < 0.001, "{matchups}");
    assert!(platform.error(&["arena", "compare", &best, "x_v9"]).await.contains("no submission"));

    platform.json(&["arena", "unpin", &pinned]).await;
    platform.json(&["redeploy", &weaker]).await;
    platform.log_up_to(&pinned, "auto deactivation").await;
    assert_eq!(platform.story(&pinned).await.matches("pin_changed").count(), 2);
}
