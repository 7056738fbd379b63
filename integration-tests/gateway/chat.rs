//! A chat as a stream, with a card, and the names of models.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Api, deploy, hello};
use crate::harness::{Platform, fixture};

/// The name and the data of each event.
async fn streamed(api: &Api, id: &str, chat: &Value) -> Vec<(String, Value)> {
    let request = api.request(Method::POST, &format!("/models/{id}/chat?stream=true"));
    let text = request.json(chat).send().await.unwrap().text().await.unwrap();
    let events =
        text.split("\n\n").filter_map(|it| it.strip_prefix("event: ")?.split_once("\ndata: "));
    events.map(|(name, data)| (name.to_owned(), data.parse().unwrap())).collect()
}

#[tokio::test]
async fn a_single_candidate_is_streamed_and_ends_in_the_reply_that_comes_whole() {
    let platform = Platform::start(&[]).await;
    let (ada, id) = (Api::developer(&platform, "ada").await, deploy(&platform, "m").await);
    let mut chat = hello();
    (chat["seed"], chat["card"]) =
        (json!(1), json!({"name": "Mira", "description": "{{char}} sings."}));
    let whole = ada.post(&format!("/models/{id}/chat"), chat.clone()).await.ok();
    assert!(whole["model_input"].as_str().unwrap().contains("Mira sings."), "{whole}");

    let events = streamed(&ada, &id, &chat).await;
    let ((last, reply), parts) = events.split_last().unwrap();
    assert_eq!((&**last, &reply["candidates"]), ("reply", &whole["candidates"]));
    let text = String::from_iter(parts.iter().map(|(_, part)| part.as_str().unwrap()));
    assert!(parts.len() > 1 && reply["model_output"] == text.trim(), "{events:?}");

    let several = platform.json(&["resubmit", &id, "--set", "best_of=2", "--wait"]).await;
    let events = streamed(&ada, several["submission_id"].as_str().unwrap(), &chat).await;
    assert_eq!(Vec::from_iter(events.iter().map(|(name, _)| name)), ["reply"]);

    // A reply shows how its model is prompted, which is its developer's own.
    platform.json(&["promote", &id]).await;
    let bob = Api::developer(&platform, "bob").await;
    bob.post(&format!("/models/{id}/chat?stream=true"), hello()).await.refused(403, "another");
    bob.post("/models/champion/chat?stream=true", hello())
        .await
        .refused(400, "not a submission id");
}

#[tokio::test]
async fn a_name_has_the_settings_that_differ_as_far_as_the_caller_may_see_them() {
    let platform = Platform::start(&[("TILTYARD_PUBLIC", "voting")]).await;
    let (ada, first) = (Api::developer(&platform, "ada").await, deploy(&platform, "m").await);
    let changes = ["--set=temperature=0.5", "--set=best_of=2", "--set=formatter=vicuna", "--wait"];
    platform.json(&[&["resubmit", &first][..], &changes].concat()).await;
    deploy(&platform, "no sibling").await;
    let failed = platform.submit(&[&fixture("tiny-reward"), "--developer", "ada"]).await;

    let path = format!("/names?models=tiny-llama_v2,tiny-llama_v3,{failed},unknown_v1,");
    let seen = async |api: &Api| {
        let names = api.get(&path).await.ok()["names"].take();
        let in_words = |it: &Value| {
            let differences = it["differences"].as_array().unwrap().iter();
            let differences = differences.map(|it| format!(" {}={}", it["key"], it["value"]));
            format!("{} {}{}", it["name"], it["version"], String::from_iter(differences))
                .replace('"', "")
        };
        Vec::from_iter(names.as_object().unwrap().values().map(in_words))
    };
    let own = ["m 2 formatter=vicuna temperature=0.5 best_of=2", "no sibling 3", "tiny-reward 1"];
    assert_eq!(seen(&ada).await, own);
    assert_eq!(seen(&Api::guest(&platform)).await, ["m 2 best_of=2", "no sibling 3"]);
}
