//! Battles that people vote on.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tiltyard_wire::{
    admin::{ChatMessage, ChatRequest},
    arena::{FeedVote, StartBattleRequest, VoteRequest, Winner},
};
use tonic::Code;

use super::{Feed, client, column, deploy, with_key};
use crate::harness::{Platform, assert_in_order, eventually, fixture};

const PERSONA: &str = "A lighthouse keeper.";

fn greeting() -> StartBattleRequest {
    let chat_history = vec![ChatMessage { sender: "user".to_owned(), message: "Hi".to_owned() }];
    let (memory, seed) = (PERSONA.to_owned(), Some(7));
    let conversation = Some(ChatRequest { memory, chat_history, seed, ..ChatRequest::default() });
    StartBattleRequest { conversation, ..StartBattleRequest::default() }
}

#[tokio::test]
async fn a_blind_battle_takes_one_vote_which_reveals_who_said_what() {
    let platform = Platform::start(&[]).await;
    let [first] = deploy(&platform, ["temperature=0"]).await;
    assert!(platform.error(&["arena", "battle", "Hi"]).await.contains("needs two models"));
    deploy(&platform, ["temperature=2"]).await;
    let (mut arena, token) = (client(&platform).await, platform.connection("token"));

    let battle = arena.start_battle(with_key(&token, greeting())).await.unwrap().into_inner();
    assert!(!format!("{battle:?}").contains("tiny-llama") && battle.reply_a != battle.reply_b);
    let vote = platform.json(&["arena", "vote", &battle.battle_id, "B"]).await;
    let [loser, winner] = ["model_a", "model_b"].map(|side| vote[side].as_str().unwrap());
    for (id, reply) in [(loser, &battle.reply_a), (winner, &battle.reply_b)] {
        let chat =
            platform.json(&["chat", id, "-m", "Hi", "--memory", PERSONA, "--seed", "7"]).await;
        assert_eq!(chat["model_output"], **reply);
    }

    let again = platform.json(&["arena", "vote", &battle.battle_id, "a"]).await;
    assert_eq!(
        json!([vote["counted"], again["counted"], again["model_b"]]),
        json!([true, false, winner])
    );
    for other in [format!("0{}", battle.battle_id), "1-guess".to_owned(), "0-".to_owned()] {
        assert!(platform.error(&["arena", "vote", &other, "a"]).await.contains("no battle"));
    }
    let record = platform.json(&["status", winner]).await;
    assert_eq!(
        json!([
            record["num_battles"],
            record["num_wins"],
            record["win_ratio"],
            record["ineligible_reason"]
        ]),
        json!([1, 1, 1.0, "max_output_tokens!=64"])
    );
    let [low, rating, high] =
        ["celo_low", "celo_rating", "celo_high"].map(|key| record[key].as_f64().unwrap());
    assert!(low < 1000.0 && 1000.0 < rating && rating < high, "{record}");
    assert_in_order(&platform.text(&["leaderboard"]).await, &[winner, loser, "1 votes by people"]);

    let pairs = platform.text(&["arena", "export", "--format", "pairs"]).await;
    let pair: Value = serde_json::from_str(&pairs).unwrap();
    assert_eq!(
        json!([pair["prompt"], pair["chosen"][0]["content"], pair["rejected"][0]["content"]]),
        json!([
            [{"role": "system", "content": PERSONA}, {"role": "user", "content": "Hi"}],
            battle.reply_b,
            battle.reply_a
        ])
    );

    // Either model may be on either side, and the vote may come over NATS.
    let (winner_id, loser_id) = (winner.to_owned(), loser.to_owned());
    let (mut feed, mut sides) = (Feed::open(platform.nats().await).await, BTreeSet::new());
    eventually("both orders", async || {
        let one = arena.start_battle(with_key(&token, greeting())).await.unwrap().into_inner();
        let (battle_id, winner) = (one.battle_id, Winner::Tie.into());
        let vote = FeedVote { voter: battle_id.clone(), battle_id, winner, ..FeedVote::default() };
        assert_eq!(feed.cast(vec![vote.clone()]).await.counted, 1);
        let named = FeedVote { model_a: winner_id.clone(), model_b: loser_id.clone(), ..vote };
        assert_eq!(feed.cast(vec![named]).await.repeated, 1);
        sides.insert(one.reply_a);
        (sides.len() == 2).then_some(())
    })
    .await;
    assert!(platform.json(&["status", &first]).await["num_ties"].as_u64().unwrap() >= 2);
}

#[tokio::test]
async fn a_developer_may_vote_at_a_human_pace_and_sees_no_rivals_prompts() {
    let platform = Platform::start(&[("TILTYARD_VOTES_PER_MINUTE", "2")]).await;
    let [id, _] = deploy(&platform, ["top_k=1", "top_k=2"]).await;
    let key = platform.json(&["keys", "create", "ada"]).await["key"].as_str().unwrap().to_owned();
    let (mut arena, token) = (client(&platform).await, platform.connection("token"));
    let vote = |battle_id: &str, voter: &str| VoteRequest {
        battle_id: battle_id.to_owned(),
        winner: Winner::A.into(),
        voter: voter.to_owned(),
    };

    let mut counted = 0;
    let refused = eventually("the limit", async || {
        let battle = arena.start_battle(with_key(&key, greeting())).await.unwrap().into_inner();
        let error = arena.vote(with_key(&key, vote(&battle.battle_id, ""))).await.err();
        counted += u32::from(error.is_none());
        error.map(|error| (battle.battle_id, error.code()))
    });
    let (battle_id, code) = refused.await;
    assert!(code == Code::ResourceExhausted && counted >= 2);
    let as_another = arena.vote(with_key(&key, vote(&battle_id, "bo"))).await;
    assert_eq!(as_another.unwrap_err().code(), Code::PermissionDenied);
    assert!(
        arena.vote(with_key(&token, vote(&battle_id, "bo"))).await.unwrap().into_inner().counted
    );
    let keyless = arena.start_battle(with_key("wrong", greeting())).await;
    assert_eq!(keyless.unwrap_err().code(), Code::Unauthenticated);

    let board = platform.json(&["leaderboard", "--token", &key]).await;
    assert_eq!(
        json!([board["votes"], column(&board, "/record/formatter")]),
        json!([counted + 1, [null, null]])
    );
    assert!(column(&platform.json(&["leaderboard"]).await, "/record/formatter")[0].is_object());
    for command in [&["pin", &id][..], &["export"], &["run", "--judge", &id]] {
        let error = platform.error(&[&["arena"], command, &["--token", &key]].concat()).await;
        assert!(error.contains("for admins alone"), "{error}");
    }
}

#[tokio::test]
async fn a_failed_reply_voids_the_battle_and_the_others_play_instead() {
    let platform = Platform::start(&[]).await;
    let [one, other, cramped] =
        deploy(&platform, ["top_k=1", "top_k=2", "max_input_tokens=96"]).await;
    // A name is markup, which is never cut, so this does not fit the third model's window.
    let name = "q z ".repeat(20);
    let battle = ["arena", "battle", "Hi", "--bot-name", &name];
    eventually("the third model to be picked", async || {
        let battle = platform.json(&battle).await;
        platform.json(&["arena", "vote", battle["battle_id"].as_str().unwrap(), "tie"]).await;
        platform.text(&["logs", &cramped]).await.contains("A battle is void").then_some(())
    })
    .await;
    let board = platform.json(&["leaderboard"]).await;
    assert_eq!(column(&board, "/submission_id"), json!([one, other, cramped]));
    assert_eq!(column(&board, "/rank"), json!([1, 2, null]));

    platform.json(&["deactivate", &other]).await;
    assert!(platform.error(&battle).await.contains("refused the request"));
    let board = platform.json(&["leaderboard", "--deployed", "--offset", "1"]).await;
    assert_eq!(json!([column(&board, "/submission_id"), board["total"]]), json!([[cramped], 2]));
}

#[tokio::test]
async fn a_developer_neither_meets_nor_votes_on_their_own_models() {
    let platform = Platform::start(&[]).await;
    deploy(&platform, ["top_k=1"]).await;
    platform.submit(&[&fixture("tiny-llama"), "--developer", "ada", "--wait"]).await;
    let ((ada, ..), (bob, ..)) = (platform.developer("ada").await, platform.developer("bob").await);
    assert!(ada.error(&["arena", "battle", "Hi"]).await.contains("not the voter's own"));
    let battle = bob.json(&["arena", "battle", "Hi"]).await["battle_id"].take();
    let vote = ["arena", "vote", battle.as_str().unwrap(), "a"];
    assert!(ada.error(&vote).await.contains("one of your own models"));
    assert_eq!(bob.json(&vote).await["counted"], true);
}
