//! Battles, the leaderboard and the champion, for guests and for those with keys.

use reqwest::Method;
use serde_json::json;

use super::{Answer, Api, deploy, hello};
use crate::harness::Platform;

#[tokio::test]
async fn a_guests_vote_is_rated_and_any_key_may_call_the_champion_whom_an_admin_promotes() {
    let platform = Platform::start(&[("TILTYARD_PUBLIC", "leaderboard,voting")]).await;
    let (guest, bob) = (Api::guest(&platform), Api::developer(&platform, "bob").await);
    let ids = [deploy(&platform, "=1+1").await, deploy(&platform, "plain").await];
    let ask =
        |model: &str| json!({"model": model, "messages": [{"role": "user", "content": "Hi"}]});
    bob.post("/v1/chat/completions", ask("champion")).await.refused(404, "no champion");
    let unrated = guest.get("/leaderboard").await.ok()[&ids[0]].take();
    assert_eq!(json!([unrated["elo_rating"], unrated["celo_rating"]]), json!([1000.0, null]));

    let battle = guest.post("/battles", hello()).await.ok();
    assert!(!battle.to_string().contains("tiny-llama"), "it is blind");
    let vote = format!("/battles/{}/vote", battle["battle_id"].as_str().unwrap());
    let as_a_form = guest.request(Method::POST, &vote).header("content-type", "text/plain");
    Answer::to(as_a_form.body(r#"{"winner": "a"}"#)).await.refused(415, "application/json");
    guest.post(&vote, json!({"winner": "a", "voter": "another"})).await.refused(403, "only admins");
    let result = guest.post(&vote, json!({"winner": "b"})).await.ok();
    assert_eq!(result["counted"], true);
    assert_eq!(bob.post(&vote, json!({"winner": "a"})).await.ok()["counted"], false);
    let [loser, winner] = ["model_a", "model_b"].map(|side| result[side].as_str().unwrap());

    let ratings = guest.get("/ratings").await.ok();
    let best = &ratings["rows"][0];
    assert_eq!(
        json!([ratings["champion"], best["submission_id"], best["num_wins"]]),
        json!([null, winner, 1])
    );
    assert!(
        best["celo_low"].as_f64() < best["celo_rating"].as_f64()
            && best["latency_seconds"].is_f64()
    );
    assert!(!ratings.to_string().contains("Persona"), "a formatter is its developer's own");
    let matchups = guest.get(&format!("/ratings/head-to-head?models={winner},{loser}")).await.ok();
    let matchup = &matchups["matchups"][0];
    assert_eq!(json!([matchup["wins_a"], matchup["chance_a"]]), json!([1, null]));
    assert_eq!(guest.get("/leaderboard?end_date=2024-01-02T16:50%2B00:00").await.ok(), json!({}));
    let csv =
        guest.request(Method::GET, "/ratings.csv").send().await.unwrap().text().await.unwrap();
    assert!(
        csv.starts_with("submission_id,rank,") && csv.contains(",'=1+1,") && !csv.contains(",="),
        "{csv}"
    );
    guest.get(&format!("/models/{winner}")).await.refused(401, "needs a key");

    let (admin, promote) = (Api::admin(&platform), format!("/models/{winner}/promote"));
    bob.post(&promote, json!({})).await.refused(403, "for admins alone");
    assert_eq!(admin.post(&promote, json!({})).await.ok()["champion"], winner);
    let models = bob.get("/v1/models").await.ok()["data"].take();
    assert_eq!(
        json!([models[0]["id"], models[0]["submission_id"], models[1]]),
        json!(["champion", winner, null])
    );
    assert_eq!(bob.post("/v1/chat/completions", ask("champion")).await.ok()["model"], winner);
    let mut greedy = ask("champion");
    greedy["best_of"] = json!(64);
    bob.post("/v1/chat/completions", greedy).await.refused(400, "another developer's model");
    bob.post("/v1/chat/completions", ask(winner)).await.refused(403, "another developer's");
    assert_eq!(admin.post("/champion/auto", json!({})).await.ok()["champion"], json!(null));
    bob.post("/v1/chat/completions", ask("champion")).await.refused(404, "tiltyard promote");
}
