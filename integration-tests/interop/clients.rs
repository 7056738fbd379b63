//! Clients that share no code with Tiltyard.

use super::{succeed, tool};
use crate::harness::{Platform, Predictor, Scratch, assert_in_order, fixture, repository};

#[tokio::test]
#[ignore = "make interop"]
async fn the_documented_client_submits_over_nats_and_tears_down_over_grpc() {
    let platform = Platform::start(&[]).await;
    let mut example = tool("python");
    example.args([
        &repository("examples/nats_client.py"),
        &platform.data("connection.json"),
        &fixture("tiny-llama"),
    ]);
    let story = succeed(&mut example).await;
    assert_in_order(
        &story,
        &["accepted as tiny-llama_v1", "STATUS_PENDING", "STATUS_DEPLOYED", "STATUS_TORNDOWN"],
    );
    assert_eq!(platform.json(&["status", "tiny-llama_v1"]).await["developer_uid"], "example");
    assert_eq!(platform.leftovers(), Vec::<String>::new());
}

#[tokio::test]
#[ignore = "make interop"]
async fn grpcurl_finds_the_api_by_reflection_and_needs_the_token() {
    let platform = Platform::start(&[]).await;
    let address = platform.connection("grpc").replace("http://", "");
    let grpcurl = |verb: &str| {
        let mut command = tool("grpcurl");
        command.args(["-plaintext", &address, verb]);
        command
    };
    assert!(succeed(&mut grpcurl("list")).await.contains("tiltyard.admin.v1.AdminService"));
    assert!(succeed(&mut grpcurl("grpc.health.v1.Health/Check")).await.contains("\"SERVING\""));
    let refused = grpcurl("tiltyard.admin.v1.AdminService/List").output().await.unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("Unauthenticated"));
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_openai_package_reads_the_predictors_replies_streams_and_errors() {
    let scratch = Scratch::new();
    let predictor =
        Predictor::start(&scratch.quantize(&fixture("tiny-llama"), &[]).await, &[]).await;
    let script = repository("integration-tests/interop/openai_client.py");
    assert_eq!(succeed(tool("python").args([&script, &predictor.url])).await, "agreed\n");
}
