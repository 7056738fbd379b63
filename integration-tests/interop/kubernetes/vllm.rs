//! `platform: vllm`. vLLM needs a GPU, so llama.cpp's server stands in for it, on the artifact that
//! the pod fetched. A relay between them holds each request to vLLM's protocol.

use std::{
    net::SocketAddr,
    process::Stdio,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{Method, Uri},
    response::Response,
};
use serde_json::{Value, json};
use tiltyard_store::verify;
use tokio::{net::TcpListener, task::JoinSet};

use super::{
    node::{items, text},
    site::{SECRET, Site},
};
use crate::harness::{
    Predictor, assert_in_order, eventually, fixture, free_address, http, repository, succeed, tool,
};

const ID: &str = "huggingfacetb-smollm2-13_4735_v1";
const NAME: &str = "huggingfacetb-smollm2-13-4735-v1";

type Requests = Arc<Mutex<Vec<Value>>>;
type Rule<'a> = &'a dyn Fn(&Value) -> bool;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make interop"]
async fn another_server_generates_and_the_predictor_formats_and_ranks() {
    let settings =
        [("TILTYARD_GPU_NODE_SELECTOR", "pool=gpu"), ("TILTYARD_CONVERSATION_LIMIT", "1")];
    let site = Site::start("nats-server-newest", 1, &settings).await;
    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let changes = [
        "platform=vllm",
        "best_of=3",
        "max_input_tokens=96",
        "max_output_tokens=8",
        "min_p=0.25",
        &reward,
    ];
    let spec = repository("examples/smollm2.yaml");
    let submit = Vec::from_iter(
        [spec.as_str()].into_iter().chain(changes.iter().flat_map(|it| ["--set", it])),
    );
    let hot = site.error(&[&["submit"], &submit[..], &["--set", "temperature=3"]].concat()).await;
    assert_in_order(&hot, &["temperature", "more than vLLM takes"]);
    assert_eq!(site.submit(&submit).await, ID);

    let (folder, port) = check_the_pod(&site).await;
    let (server, gguf) = (free_address(), site.node.scratch.path("model.gguf"));
    succeed(tool("python").args([
        &repository("integration-tests/interop/to_gguf.py"),
        &folder,
        &gguf,
    ]))
    .await;
    let mut llama = tool("llama-server");
    llama.args(["--model", &gguf, "--host", "127.0.0.1", "--port", &server.port().to_string()]);
    llama.args(["--parallel", "6", "--ctx-size", "1536", "--threads", "1", "--no-webui"]);
    let mut llama = llama.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (requests, _relay) = relay(site.node.address(NAME, port), server).await;

    let record = site.at_rest(ID).await;
    assert_eq!(
        json!([record["status"], record["model_eval_status"]]),
        json!(["deployed", "success"]),
        "{record}"
    );
    let reply = site.json(&["chat", ID, "-m", "What is a lighthouse?"]).await;
    let scores =
        Vec::from_iter(items(&reply["candidates"]).iter().map(|it| it["score"].as_f64().unwrap()));
    assert!(
        scores.len() == 3
            && scores.is_sorted_by(|a, b| a >= b)
            && reply["reward_input"].is_string(),
        "{reply}"
    );
    let sent = requests.lock().unwrap().last().cloned().unwrap();
    let tokenizer = tokenizers::Tokenizer::from_file(format!("{folder}/tokenizer.json")).unwrap();
    let prompt: Vec<u32> = serde_json::from_value(sent["prompt"].clone()).unwrap();
    assert_eq!(tokenizer.decode(&prompt, false).unwrap(), reply["model_input"]);
    assert_eq!(
        json!([sent["n"], sent["max_tokens"], sent["min_p"], sent["priority"]]),
        json!([3, 8, 0.25, 0])
    );
    assert!(
        items(&sent["stop_token_ids"])
            .contains(&tokenizer.token_to_id("<|im_end|>").unwrap().into())
    );

    let url = format!("http://{}", site.node.address(NAME, 8080));
    it_agrees_with_our_own_engine(&url, &folder).await;
    let requests = requests.lock().unwrap().clone();
    requests.iter().for_each(check_protocol);
    assert!(requests.iter().any(|request| request["priority"] == 1), "the scorer's go last");

    llama.kill().await.unwrap();
    assert_eq!(http().get(format!("{url}/readyz")).send().await.unwrap().status(), 502);
    assert_in_order(&site.error(&["chat", ID, "-m", "Hello"]).await, &["the generator failed"]);
}

/// Returns the folder that vLLM is told to serve, once it is whole, and its port.
async fn check_the_pod(site: &Site) -> (String, u16) {
    let object = eventually("the object", async || {
        Some(site.api().service(NAME).await).filter(Value::is_object)
    })
    .await;
    let pod = &object["spec"]["predictor"];
    let vllm = &pod["containers"][1];
    assert_eq!(
        json!([vllm["resources"]["limits"]["nvidia.com/gpu"], pod["nodeSelector"]]),
        json!(["1", {"pool": "gpu"}])
    );
    let words = Vec::from_iter(items(&vllm["command"]).iter().map(text));
    assert!(
        words.contains(&format!("--served-model-name={NAME}").as_str())
            && words.contains(&"--scheduling-policy=priority")
    );
    let folder = site.node.path(NAME, words[2]);
    eventually("the artifact", async || {
        assert_eq!(site.json(&["status", ID]).await["status"], "pending");
        verify(folder.as_ref()).ok()
    })
    .await;
    (folder, words.iter().find_map(|word| word.strip_prefix("--port=")).unwrap().parse().unwrap())
}

async fn it_agrees_with_our_own_engine(url: &str, folder: &str) {
    let mut request = json!({"prompt": "One, two, three, four,", "temperature": 0, "max_tokens": 6, "logprobs": 2, "n": 2});
    let post = async |request: &Value| {
        http()
            .post(format!("{url}/v1/completions"))
            .bearer_auth(SECRET)
            .json(request)
            .send()
            .await
            .unwrap()
    };
    let theirs: Value = post(&request).await.json().await.unwrap();
    let ours = Predictor::start(folder, &[]).await.complete(&request).await;
    let [theirs, ours] = [&theirs, &ours].map(|answer| &answer["choices"][1]);
    assert_eq!(
        (&theirs["text"], &theirs["logprobs"]["tokens"]),
        (&ours["text"], &ours["logprobs"]["tokens"])
    );
    let logprobs = |choice: &Value| {
        Vec::from_iter(
            items(&choice["logprobs"]["token_logprobs"]).iter().map(|it| it.as_f64().unwrap()),
        )
    };
    assert!(
        logprobs(theirs).iter().zip(logprobs(ours)).all(|(a, b)| (a - b).abs() < 0.1),
        "{theirs} {ours}"
    );

    (request["logprobs"], request["n"], request["stream"]) = (Value::Null, 1.into(), true.into());
    let stream = post(&request).await.text().await.unwrap();
    let chunks =
        stream.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
    let pieces = Vec::from_iter(chunks.map(|chunk| text(&chunk["choices"][0]["text"]).to_owned()));
    assert!(pieces.len() >= 6 && pieces.concat() == ours["text"], "{pieces:?}");
}

/// The fields, types and ranges of vLLM 0.35's `CompletionRequest` and `SamplingParams`. Each of
/// these must be there, and no other may be.
fn check_protocol(request: &Value) {
    let within = |low: f64, high: f64| {
        move |it: &Value| it.as_f64().is_some_and(|it| (low..=high).contains(&it))
    };
    let from = |low: i64| move |it: &Value| it.as_i64().is_some_and(|it| it >= low);
    let ids = |it: &Value| it.as_array().is_some_and(|all| all.iter().all(Value::is_u64));
    let rules: [(&str, Rule); 21] = [
        ("model", &|it| it == NAME),
        ("prompt", &ids),
        ("add_special_tokens", &|it| it == false),
        ("n", &|it| from(1)(it) && (it == 1 || request["temperature"] != 0.0)),
        ("max_tokens", &from(1)),
        ("temperature", &within(0.0, 2.0)),
        ("min_p", &within(0.0, 1.0)),
        ("top_k", &from(-1)),
        ("top_p", &within(f64::MIN_POSITIVE, 1.0)),
        ("presence_penalty", &within(-2.0, 2.0)),
        ("frequency_penalty", &within(-2.0, 2.0)),
        ("repetition_penalty", &within(f64::MIN_POSITIVE, f64::MAX)),
        ("seed", &from(i64::MIN)),
        ("stop", &|it| it.is_array() && items(it).iter().all(|word| !text(word).is_empty())),
        ("stop_token_ids", &|it| ids(it) && items(it).len() <= 128),
        ("ignore_eos", &Value::is_boolean),
        ("skip_special_tokens", &Value::is_boolean),
        ("logprobs", &|it| from(0)(it) && within(0.0, 20.0)(it)),
        ("return_tokens_as_token_ids", &Value::is_boolean),
        ("priority", &from(i64::MIN)),
        ("stream", &Value::is_boolean),
    ];
    for (field, holds) in rules {
        assert!(holds(&request[field]), "{field} of {request}");
    }
    assert_eq!(request.as_object().unwrap().len(), rules.len(), "{request}");
}

async fn relay(own: SocketAddr, server: SocketAddr) -> (Requests, JoinSet<()>) {
    let pass =
        async move |State(requests): State<Requests>, method: Method, uri: Uri, body: Bytes| {
            requests.lock().unwrap().extend(serde_json::from_slice(&body).ok());
            match http().request(method, format!("http://{server}{uri}")).body(body).send().await {
                Ok(answer) => Response::builder()
                    .status(answer.status())
                    .body(Body::from_stream(answer.bytes_stream())),
                Err(_) => Response::builder().status(503).body(Body::empty()),
            }
            .unwrap()
        };
    let (requests, mut task) = (Requests::default(), JoinSet::new());
    let routes = Router::new().fallback(pass).with_state(Arc::clone(&requests));
    let listener = TcpListener::bind(own).await.unwrap();
    task.spawn(async { axum::serve(listener, routes).await.unwrap() });
    (requests, task)
}
