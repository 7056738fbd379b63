use std::sync::{Arc, Mutex};

use axum::{Json, Router, http::HeaderMap, routing::post};
use tokio::net::TcpListener;

use super::*;

const KEY: &str = "sk-secret";

fn settings(url: &str, model: &str) -> JudgeSettings {
    let [judge_url, judge_model, judge_key] = [url, model, KEY].map(|text| Some(text.to_owned()));
    JudgeSettings { judge_url, judge_model, judge_key }
}

/// Asks once, of a server that gives these answers in turn. Also returns what it was sent.
async fn ask(answers: Vec<(u16, Value)>) -> (Result<String, JudgeError>, Vec<Value>) {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&requests);
    let answer = async move |headers: HeaderMap, Json(request): Json<Value>| {
        assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
        let mut seen = seen.lock().unwrap();
        let (status, body) = answers[seen.len()].clone();
        seen.push(request);
        (StatusCode::from_u16(status).unwrap(), [(RETRY_AFTER, "0")], Json(body))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1/", listener.local_addr().unwrap());
    let judge = settings(&url, "critic").judge().unwrap().unwrap();
    let result = tokio::select! {
        _ = axum::serve(listener, Router::new().route("/v1/chat/completions", post(answer))) => panic!(),
        result = judge.ask("Be fair.", "Which?", 9) => result,
    };
    (result, requests.lock().unwrap().clone())
}

fn completion(content: Value) -> (u16, Value) {
    (200, json!({"choices": [{"message": {"role": "assistant", "content": content}}]}))
}

#[tokio::test]
async fn a_busy_endpoint_is_asked_three_times() {
    let busy = || vec![(429, json!({})), (503, json!({}))];
    let (result, requests) = ask([busy(), vec![completion("A".into())]].concat()).await;
    assert_eq!(
        (result.unwrap(), &requests[2]["messages"][1]["content"]),
        ("A".into(), &json!("Which?"))
    );

    let (result, requests) = ask([busy(), busy()].concat()).await;
    assert_eq!((Failure::from(result.unwrap_err()).fault, requests.len()), (Fault::Passing, 3));
}

#[tokio::test]
async fn a_parameter_that_the_model_refuses_is_left_out() {
    let refusal = (400, json!({"error": {"message": "unsupported", "param": "max_tokens"}}));
    let (result, requests) = ask(vec![refusal.clone(), completion(Value::Null)]).await;
    assert_eq!(result.unwrap(), "");
    assert_eq!(json!([requests[0]["max_tokens"], requests[1]["max_tokens"]]), json!([9, null]));
    assert!(ask(vec![refusal.clone(), refusal]).await.0.is_err());
}

#[tokio::test]
async fn a_refusal_is_the_operators_to_mend_and_does_not_repeat_the_key() {
    let refusal = (401, json!({"error": {"message": format!("wrong key {KEY}")}}));
    for (answer, cause) in [(refusal, "401: wrong key …"), ((200, json!("hello")), "\"hello\"")] {
        let failure = Failure::from(ask(vec![answer]).await.0.unwrap_err());
        assert!(failure.fault == Fault::Operator && failure.cause.ends_with(cause), "{failure}");
    }
}

#[test]
fn the_address_may_end_in_the_route_and_needs_a_model() {
    let judge = settings("http://localhost/v1/chat/completions?v=2", "m").judge().unwrap().unwrap();
    assert_eq!(judge.url.as_str(), "http://localhost/v1/chat/completions?v=2");
    assert!(settings("", " ").judge().unwrap().is_none());
    assert!(settings("http://localhost", "").judge().is_err());
    assert!(settings("localhost:8000", "m").judge().is_err());
}
