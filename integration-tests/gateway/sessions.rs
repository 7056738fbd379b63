//! Signing in by a link, and what ends with a key.

use reqwest::Method;
use serde_json::json;

use super::{Api, deploy, read_until};
use crate::harness::{Platform, Running, eventually, patiently};

fn code_in(text: &str) -> &str {
    text.split_once("/console/#code=").unwrap().1.split_whitespace().next().unwrap()
}

#[tokio::test]
async fn a_link_works_once_and_its_key_ends_with_signing_out() {
    let platform = Platform::start(&[]).await;
    let guest = Api::guest(&platform);
    let said = eventually("the link", async || {
        Some(platform.said()).filter(|said| said.contains("#code="))
    });
    let (said, another) = (said.await, platform.text(&["console"]).await);
    assert!(!said.contains(&platform.connection("token")));

    for code in [code_in(&said), code_in(&another)] {
        guest.with(code).get("/me").await.refused(401, "");
        let signed_in = guest.post("/sign-in", json!({"code": code})).await.ok();
        guest.post("/sign-in", json!({"code": code})).await.refused(401, "has been used");
        let session = guest.with(signed_in["key"].as_str().unwrap());
        assert_eq!(session.get("/me").await.ok()["admin"], true);
        session.post("/sign-out", json!({})).await.ok();
        session.get("/me").await.refused(401, "revoked");
    }

    // A key that was typed in is used elsewhere too.
    let ada = Api::developer(&platform, "ada").await;
    ada.post("/sign-out", json!({})).await.ok();
    ada.get("/me").await.ok();
}

#[tokio::test]
async fn revoking_a_key_ends_its_open_streams() {
    let platform = Platform::start(&[]).await;
    let id = deploy(&platform, "m").await;
    let (ada, _, key) = platform.developer("ada").await;
    let events =
        Api::guest(&platform).with(&key).request(Method::GET, &format!("/models/{id}/events"));
    let mut events = events.send().await.unwrap();
    read_until(&mut events, "deployed").await;
    let mut followers =
        [&["watch"][..], &["logs", &id, "-f"]].map(|words| Running::start(&mut ada.command(words)));
    for follower in &mut followers {
        follower.line().await.unwrap();
    }

    platform.json(&["keys", "revoke", "ada"]).await;
    platform.json(&["deactivate", &id]).await;
    let mut rest = patiently("the events to end", events.text()).await.unwrap();
    assert!(rest.contains("that key was revoked"), "{rest}");
    for mut follower in followers {
        while let Some(line) = follower.line().await {
            rest += &line;
        }
        assert!(!follower.child.wait().await.unwrap().success());
    }
    assert!(!rest.contains("inactive"), "{rest}");
}

#[tokio::test]
async fn an_absurd_id_or_key_is_the_callers_fault() {
    let platform = Platform::start(&[]).await;
    let (admin, long) = (Api::admin(&platform), "x".repeat(20_000));
    admin.with(&long).get("/models/").await.refused(401, "longer than any key");
    for id in [long.clone(), format!("{long}_v1")] {
        admin.get(&format!("/models/{id}")).await.refused(400, "is not a submission id");
    }
}
