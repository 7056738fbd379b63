use axum::{Json, Router, http::HeaderMap, routing::post};
use reqwest::header::RETRY_AFTER;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use super::*;

const KEY: &str = "sk-secret";

type Response = (u16, Value);

fn settings(url: &str, model: &str) -> JudgeSettings {
    let [judge_url, judge_model, judge_key] = [url, model, KEY].map(|text| Some(text.to_owned()));
    JudgeSettings { judge_url, judge_model, judge_key }
}

/// A judge, and a mock of its server.
struct Mock {
    judge: Judge,
    requests: Arc<Mutex<Vec<Value>>>,
    _server: JoinSet<()>,
}

impl Mock {
    /// `respond` gets each request, and the number of those before it.
    async fn start(respond: impl Fn(&Value, usize) -> Response + Send + Sync + 'static) -> Self {
        let (requests, respond) = (Arc::new(Mutex::new(Vec::new())), Arc::new(respond));
        let seen = Arc::clone(&requests);
        let answer = async move |headers: HeaderMap, Json(request): Json<Value>| {
            assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
            let mut seen = seen.lock().unwrap();
            let (status, body) = respond(&request, seen.len());
            seen.push(request);
            (StatusCode::from_u16(status).unwrap(), [(RETRY_AFTER, "0")], Json(body))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, mut server) =
            (format!("http://{}/v1/", listener.local_addr().unwrap()), JoinSet::new());
        let routes = Router::new().route("/v1/chat/completions", post(answer));
        server.spawn(async { axum::serve(listener, routes).await.unwrap() });
        let judge = settings(&url, "critic").judge().unwrap().unwrap();
        Self { judge, requests, _server: server }
    }

    async fn answering(responses: &[Response]) -> Self {
        let responses = responses.to_vec();
        Self::start(move |_, before| responses[before].clone()).await
    }

    async fn ask(&self) -> Result<Answer, Failure> {
        self.judge.ask("Be fair.", "Which?").await
    }

    async fn verdict(&self) -> String {
        match self.ask().await.unwrap() {
            Answer::Given(text) => text,
            missing @ Answer::Missing(_) => panic!("{missing:?}"),
        }
    }

    async fn excuse(&self) -> String {
        match self.ask().await.unwrap() {
            Answer::Missing(why) => why,
            given @ Answer::Given(_) => panic!("{given:?}"),
        }
    }

    /// That field of each request so far.
    fn sent(&self, field: &str) -> Value {
        self.requests.lock().unwrap().iter().map(|request| request[field].clone()).collect()
    }
}

fn ended(finish_reason: &str, message: Value) -> Response {
    (200, json!({"choices": [{"message": message, "finish_reason": finish_reason}]}))
}

fn said(content: &str) -> Response {
    ended("stop", json!({"content": content}))
}

fn refused(message: &str) -> Response {
    (400, json!({"error": {"message": message}}))
}

#[tokio::test]
async fn a_busy_endpoint_is_asked_three_times() {
    let [busy, down] = [429, 503].map(|status| (status, json!({})));
    let mock = Mock::answering(&[busy.clone(), down.clone(), said("A")]).await;
    assert_eq!(mock.verdict().await, "A");
    assert_eq!(mock.sent("messages")[2][1]["content"], "Which?");

    let mock = Mock::answering(&[busy.clone(), down, busy]).await;
    assert_eq!(mock.ask().await.unwrap_err().fault, Fault::Passing);
    assert_eq!(mock.sent("temperature"), json!([0, 0, 0]));
}

#[tokio::test]
async fn a_judge_that_thinks_gets_the_room_that_it_needs_and_keeps_it() {
    for unfinished in [
        json!({"content": "", "reasoning": "Hm, A"}),
        json!({"content": null, "reasoning_content": "Hm, A"}),
        json!({"content": "<think>VERDICT: A"}),
        json!({"content": "<think>Hm.</think>Score: 1"}),
    ] {
        let mock = Mock::start(move |request, _| match request["max_tokens"].as_u64().unwrap() {
            ..5000 => ended("length", unfinished.clone()),
            _ => said("<think>VERDICT: A</think>\nB"),
        })
        .await;
        assert_eq!([mock.verdict().await, mock.verdict().await], ["B", "B"]);
        assert_eq!(mock.sent("max_tokens"), json!([400, 4096, 16_384, 16_384]));
    }
}

#[tokio::test]
async fn an_answer_that_never_ends_is_missing_and_is_paid_for_once_from_then_on() {
    for (content, why, limits) in [
        ("Score: 1", "ran out of room", json!([400, 4096, 4096])),
        ("", "all its room to think", json!([400, 4096, 16_384, 16_384])),
    ] {
        let mock = Mock::start(move |_, _| ended("length", json!({"content": content}))).await;
        assert!(mock.excuse().await.contains(why) && mock.excuse().await.contains(why));
        assert_eq!(mock.sent("max_tokens"), limits);
    }
}

#[tokio::test]
async fn more_room_than_the_model_has_is_left_for_the_server_to_choose() {
    let mock = Mock::start(|request, _| match request["max_tokens"].as_u64() {
        Some(400) => ended("length", json!({"content": ""})),
        Some(_) => refused("You asked for 4500 tokens, past the context length of 4096"),
        None => said("A"),
    })
    .await;
    assert_eq!([mock.verdict().await, mock.verdict().await], ["A", "A"]);
    assert_eq!(mock.sent("max_tokens"), json!([400, 4096, null, null]));
}

#[tokio::test]
async fn a_refused_parameter_is_left_out_from_then_on_however_the_refusal_is_worded() {
    for (parameter, body) in [
        ("temperature", json!({"error": {"message": "`temperature` is deprecated here"}})),
        ("temperature", json!({"error": {"message": "unsupported", "param": "temperature"}})),
        ("temperature", json!([{"error": {"message": "Temperature must be above 0"}}])),
        ("max_tokens", json!({"error": "max_tokens is unknown"})),
        ("max_tokens", json!({"detail": [{"loc": ["body", "max_tokens"]}]})),
    ] {
        let mock =
            Mock::start(
                move |request, _| {
                    if request[parameter].is_null() { said("A") } else { (400, body.clone()) }
                },
            )
            .await;
        assert_eq!([mock.verdict().await, mock.verdict().await], ["A", "A"]);
        assert_eq!(mock.sent("model").as_array().unwrap().len(), 3);
    }
}

#[tokio::test]
async fn a_model_that_refuses_three_things_costs_three_refusals_in_all() {
    let mock = Mock::start(|request, _| {
        if !request["max_tokens"].is_null() {
            refused("'max_tokens' is not supported. Use 'max_completion_tokens'")
        } else if !request["temperature"].is_null() {
            refused("'temperature' does not support 0")
        } else if request["messages"][0]["role"] == "system" {
            refused("System role not supported")
        } else {
            said(request["messages"][0]["content"].as_str().unwrap())
        }
    })
    .await;
    assert_eq!([mock.verdict().await, mock.verdict().await], ["Be fair.\n\nWhich?"; 2]);
    assert_eq!(mock.sent("max_completion_tokens"), json!([null, 400, 400, 400, 400]));
}

#[tokio::test]
async fn a_change_that_did_not_help_is_not_remembered() {
    let refusal = refused("no temperature for you");
    let mock = Mock::answering(&[refusal.clone(), refusal, said("A")]).await;
    assert_eq!(mock.ask().await.unwrap_err().code, "judge_refused");
    assert_eq!(mock.verdict().await, "A");
    assert_eq!(mock.sent("temperature"), json!([0, null, 0]));
}

#[tokio::test]
async fn a_question_that_is_filtered_or_too_long_costs_only_its_own_answer() {
    let azure =
        json!({"message": "Our system said no", "param": "prompt", "code": "content_filter"});
    for (response, why) in [
        ((400, json!({"error": azure})), "400: Our system said no"),
        (refused("litellm.ContentPolicyViolationError: no"), "ContentPolicy"),
        ((403, json!({"error": {"message": "Your input was flagged"}})), "flagged"),
        ((200, json!({"choices": [{"finish_reason": "content_filter"}]})), "content filter"),
        (ended("content_filter", json!({"content": "VERDICT: A"})), "content filter"),
        (refused("the request exceeds the available context size"), "context size"),
        (ended("stop", json!({"content": null})), "empty"),
    ] {
        let mock = Mock::answering(&[response, said("A")]).await;
        assert!(mock.excuse().await.contains(why), "{why}");
        assert_eq!(mock.verdict().await, "A");
    }
}

#[tokio::test]
async fn only_the_text_of_an_answer_in_parts_is_read() {
    let parts = json!([{"type": "thinking", "thinking": "B?"}, {"type": "text", "text": "A"}]);
    let mock =
        Mock::answering(&[ended("stop", json!({"content": parts})), said("B?</think>A")]).await;
    assert_eq!([mock.verdict().await, mock.verdict().await], ["A", "A"]);
}

#[tokio::test]
async fn a_refusal_is_the_operators_to_mend_and_nothing_repeats_the_key() {
    let refusal = (401, json!({"error": {"message": format!("wrong key {KEY}")}}));
    for (answer, cause) in [(refusal, "401: wrong key …"), ((200, json!("hello")), "\"hello\"")] {
        let failure = Mock::answering(&[answer]).await.ask().await.unwrap_err();
        assert!(failure.fault == Fault::Operator && failure.cause.ends_with(cause), "{failure}");
    }
    assert_eq!(Mock::answering(&[said(&format!("Hi {KEY}"))]).await.verdict().await, "Hi …");
}

#[test]
fn the_address_may_end_in_the_route_and_needs_a_model() {
    let judge = settings("http://localhost/v1/chat/completions?v=2", "m").judge().unwrap().unwrap();
    assert_eq!(judge.client.url(CHAT_ROUTE).as_str(), "http://localhost/v1/chat/completions?v=2");
    assert!(settings("", " ").judge().unwrap().is_none());
    assert!(settings("http://localhost", "").judge().is_err());
    assert!(settings("localhost:8000", "m").judge().is_err());
}

#[test]
fn a_judge_is_its_model_and_its_address_however_that_is_written() {
    let of = |url| Judge::at(&Endpoint::new(url, "m", "", "").unwrap()).unwrap().identity();
    let operators = settings("http://localhost/v1", "m").judge().unwrap().unwrap().identity();
    assert_eq!(of("http://me:pw@LOCALHOST:80/v1/chat/completions/?key=k"), operators);
    assert_ne!(of("http://localhost:81/v1"), operators);
}
