//! Keys and limits.

use std::process::Stdio;

use reqwest::Method;
use serde_json::json;

use super::{Answer, Api, deploy, hello};
use crate::harness::{Platform, Running, free_address, program};

#[tokio::test]
async fn every_route_of_the_document_needs_a_good_key_and_a_cookie_is_none() {
    let platform = Platform::start(&[("TILTYARD_GUEST_RATE_LIMIT", "1000")]).await;
    let (guest, admin, id) =
        (Api::guest(&platform), Api::admin(&platform), deploy(&platform, "m").await);
    let token = platform.connection("token");
    let document = guest.get("/openapi.json").await.ok();

    let mut open = Vec::new();
    // A code takes the place of a key there.
    for (path, operations) in
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/sign-in")
    {
        for method in operations.as_object().unwrap().keys() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let names_models = path.ends_with("head-to-head") || path == "/names";
            let query = if names_models { "?models=a_v1,b_v1" } else { "" };
            let target = path.replace("{id}", &id) + query;
            let cookie =
                format!("key={token}; developer_key={token}; authorization=Bearer {token}");
            let keyless =
                Answer::to(guest.request(method.clone(), &target).header("cookie", cookie)).await;
            if keyless.0 == 200 {
                open.push(path.as_str());
                continue;
            }
            keyless.refused(401, "needs a key");

            let body = match path.as_str() {
                "/feedback/{id}" => json!({"thumbs_up": true, "chat_history": []}),
                "/feedback/{id}/withdraw" => {
                    json!({"bot_name": "Bot", "user_id": "u", "started_at": "2026-01-02T03:04:05Z"})
                }
                "/models/{id}/key" => json!({"api_key": "sk-1"}),
                "/experiments" => json!({"contenders": [id]}),
                "/votes" => json!({"votes": []}),
                "/ratings.csv" => json!({"models": [id]}),
                "/battles/{id}/vote" => json!({"winner": "a"}),
                "/v1/chat/completions" | "/v1/completions" => json!({"model": id}),
                _ => hello(),
            };
            Answer::to(guest.with("wrong").request(method, &target).json(&body))
                .await
                .refused(401, "wrong");
        }
    }
    assert_eq!(open, ["/healthz", "/openapi.json", "/me", "/competitions"]);

    let look = admin.request(Method::HEAD, &format!("/models/{id}/teardown")).send().await.unwrap();
    assert_eq!(look.status(), 405);
    assert!(!platform.story(&id).await.contains("requested"));
    let old_way = guest.request(Method::GET, "/me").header("developer_key", &token);
    assert_eq!(
        Answer::to(old_way).await.ok(),
        json!({"developer_uid": "admin", "admin": true, "public": []})
    );
}

#[tokio::test]
async fn what_is_too_large_too_frequent_or_malformed_is_refused_in_json() {
    let limits = [("TILTYARD_RATE_LIMIT", "10"), ("TILTYARD_GUEST_RATE_LIMIT", "3")];
    let platform = Platform::start(&limits).await;
    let (admin, ada) = (Api::admin(&platform), Api::developer(&platform, "ada").await);
    for caller in [&admin, &ada] {
        caller.get("/me").await.ok();
    }

    admin
        .post("/models/submit", json!({"model_repo": "a".repeat(5 << 20)}))
        .await
        .refused(413, "more than 1048576 bytes");
    admin
        .post("/models/a_v1/chat", json!({"chat_history": [{"sender": 1}]}))
        .await
        .refused(400, "chat_history[0].sender");
    admin.post("/models/submit?dryrun=true", json!({})).await.refused(400, "dry_run");
    admin.get("/models/%FF").await.refused(400, "UTF-8");
    admin.get("/models/submit").await.refused(405, "does not take GET");
    admin.get("/nowhere").await.refused(404, "/openapi.json");

    let until_refused = async |caller: &Api| {
        for _ in 0..100 {
            let response = caller.request(Method::GET, "/me").send().await.unwrap();
            if response.status() == 429 {
                let wait: u64 =
                    response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
                assert!((1..=21).contains(&wait), "{wait}");
                return Answer(429, response.json().await.unwrap());
            }
        }
        panic!("there is no limit");
    };
    until_refused(&admin).await.refused(429, "more than 10 requests a minute");
    until_refused(&admin.with("made-up")).await.refused(429, "more than 3 requests a minute");
    ada.get("/me").await.ok();
    Api::guest(&platform).get("/healthz").await.ok();
}

#[tokio::test]
async fn without_its_manager_it_says_so() {
    let mut command = program("tiltyard-gateway");
    command.args(["--listen", "127.0.0.1:0", "--server", &format!("http://{}", free_address())]);
    let mut gateway = Running::start(command.stderr(Stdio::null()));
    let api = Api { url: gateway.ready().await, key: Some("any".to_owned()) };
    for path in ["/healthz", "/models/", "/v1/models"] {
        api.get(path).await.refused(503, "the deployment manager does not answer");
    }
}
