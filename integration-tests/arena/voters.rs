//! What one voter can bring about, and what an admin can do about them.

use serde_json::{Value, json};
use tiltyard_wire::arena::FeedVote;

use super::{Feed, column, deploy, store_verdicts, votes};
use crate::harness::{Cli, Platform, eventually, files_with, http};

async fn vote_on(voter: &Cli, message: &str) {
    let battle = voter.json(&["arena", "battle", message]).await;
    voter.json(&["arena", "vote", battle["battle_id"].as_str().unwrap(), "a"]).await;
}

#[tokio::test]
async fn one_voter_retires_and_crowns_nobody_and_can_be_voided() {
    let settings = [("TILTYARD_SWEEP_INTERVAL", "50ms"), ("TILTYARD_VOTES_PER_MINUTE", "100000")];
    let mut platform = Platform::start(&settings).await;
    let [best, rival, third] = deploy(&platform, ["top_k=1"; 3]).await;
    let mut feed = Feed::open(platform.nats().await).await;
    feed.cast([&rival, &third].map(|it| votes(0..200, [&best, it], 55)).concat()).await;
    let honest = platform.json(&["leaderboard"]).await;
    assert_eq!(honest["champion"], *best);

    let hostile = |numbers| {
        let as_one = |vote| FeedVote { voter: "troll".to_owned(), ..vote };
        Vec::from_iter(votes(numbers, [&rival, &best], 100).into_iter().map(as_one))
    };
    assert_eq!(feed.cast(hostile(0..1000)).await.counted, 1000);
    super::retirement::reviewed(&platform, &best, 1400).await;
    let board = platform.json(&["leaderboard"]).await;
    assert_eq!(board["standings"][0]["submission_id"], *rival);
    assert_eq!(column(&board, "/record/status"), json!(vec!["deployed"; 3]));
    assert_eq!(board["champion"], *best);

    let voided = platform.json(&["arena", "void", "--voter", "app/troll"]).await;
    assert_eq!(voided["votes"], 1000);
    assert_eq!(feed.cast(hostile(1000..1001)).await.refused[0].code, "voided");
    platform.rebuild_from_a_backup().await;
    let board = platform.json(&["leaderboard"]).await;
    assert_eq!(column(&board, "/rating"), column(&honest, "/rating"));

    let hash = voided["voter"].as_str().unwrap();
    assert!(!platform.text(&["arena", "export"]).await.contains(hash));
    platform.json(&["arena", "void", "--voter", hash, "--undo"]).await;
    let export = platform.text(&["arena", "export"]).await;
    assert!(export.matches(hash).count() == 1000 && !export.contains("troll"));
    assert!(platform.error(&["arena", "void", "--voter", "nobody"]).await.contains("no vote of"));
}

#[tokio::test]
async fn an_admin_who_votes_alone_gives_the_title_and_another_vote_does_not_hand_it_to_a_judge() {
    let platform = Platform::start(&[]).await;
    let ids = deploy(&platform, ["top_k=1"; 2]).await;
    for _ in 0..30 {
        vote_on(&platform, "Hi").await;
    }
    let champion = async || platform.json(&["status", "champion"]).await["submission_id"].take();
    let holder = champion().await;
    let other = ids.iter().find(|id| holder != **id).unwrap();
    store_verdicts(&platform, "critic", votes(0..100, [other, holder.as_str().unwrap()], 100))
        .await;
    vote_on(&platform.developer("bob").await.0, "Hi").await;
    assert_eq!(champion().await, holder);
}

#[tokio::test]
async fn voted_text_is_backed_up_until_it_is_erased_and_an_erasure_is_no_damage() {
    const SECRET: &str = "my address is 12 Quince Lane";
    let mut platform = Platform::start(&[]).await;
    let [model, _] = deploy(&platform, ["top_k=1", "top_k=2"]).await;
    let ((ada, _, key), (bob, ..)) =
        (platform.developer("ada").await, platform.developer("bob").await);
    vote_on(&bob, "before").await;
    vote_on(&ada, SECRET).await;
    vote_on(&bob, "after").await;
    platform.json(&["arena", "run", "--judge", "persona", "--battles", "1"]).await;
    let prompts = async |platform: &Platform| {
        let pairs = platform.text(&["arena", "export", "--format", "pairs"]).await;
        let prompt = |line: &str| {
            let mut pair: Value = line.parse().unwrap();
            pair["prompt"].as_array_mut().unwrap().pop().unwrap()["content"].take()
        };
        Value::from_iter(pairs.lines().map(prompt))
    };
    platform.rebuild_from_a_backup().await;
    assert_eq!(prompts(&platform).await, json!(["before", SECRET, "after"]));
    let texts = platform.jetstream().await.get_stream("TEXTS").await.unwrap();
    assert_eq!(texts.cached_info().state.messages, 3, "the judge's battle is not among them");

    ada.json(&["arena", "battle", SECRET]).await;
    let feedback = http()
        .post(format!("{}/feedback/{model}", platform.connection("http")))
        .bearer_auth(platform.connection("token"))
        .json(&json!({
            "thumbs_up": true,
            "user_id": "ada",
            "chat_history": [{"sender": "user", "message": SECRET}, {"sender": "Bot", "message": "Ho"}],
        }));
    feedback.send().await.unwrap().error_for_status().unwrap();
    let namesake = platform.error(&["arena", "erase", "--voter", "app/ada"]).await;
    assert!(namesake.contains("no battle or feedback"), "{namesake}");
    let erase = ["arena", "erase", "--voter", "ada"];
    assert!(platform.error(&[&erase[..], &["--token", &key]].concat()).await.contains("admins"));
    assert_eq!(platform.json(&erase).await, json!({"battles": 2, "feedback": 1}));
    eventually("every copy to be erased", async || {
        files_with(&platform.data(""), SECRET).is_empty().then_some(())
    })
    .await;

    platform.json(&["doctor"]).await;
    std::fs::remove_file(platform.scratch.path("backup")).unwrap();
    platform.rebuild_from_a_backup().await;
    platform.json(&["doctor"]).await;
    assert_eq!(prompts(&platform).await, json!(["before", "after"]));
    assert_eq!(platform.json(&["leaderboard"]).await["votes"], 3);
}
