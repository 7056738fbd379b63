//! TLS on every listener and connection.

use std::fs;

use crate::harness::{
    Authority, Platform, Scratch, assert_in_order, fixture, http, program, read_json,
};

#[tokio::test]
async fn with_a_certificate_nothing_speaks_in_the_clear() {
    let authority = Authority::new();
    let variables = [
        ("TILTYARD_TLS_CERT", &*authority.cert),
        ("TILTYARD_TLS_KEY", &authority.key),
        ("TILTYARD_TLS_CA", &authority.ca),
    ];
    let platform = Platform::start(&variables).await;
    let id = platform.submit(&[&fixture("tiny-llama"), "--wait"]).await;
    platform.json(&["chat", &id, "--message", "Hello"]).await;
    platform.json(&["backup", &platform.scratch.path("backup")]).await;

    let monitors = read_json(platform.data("connection.json"))["monitors"].take();
    let monitors =
        monitors.as_object().unwrap().values().map(|url| url.as_str().unwrap().to_owned());
    let plain = http();
    let ca = reqwest::Certificate::from_pem(&fs::read(&authority.ca).unwrap()).unwrap();
    let trusting = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
    for url in monitors.chain([platform.connection("http"), platform.predictor_file("url")]) {
        let url = format!("{url}/healthz");
        assert_eq!(trusting.get(&url).send().await.unwrap().status(), 200, "{url}");
        assert!(plain.get(url.replace("https", "http")).send().await.is_err(), "{url}");
    }
    let (grpc, token) = (platform.connection("grpc"), platform.connection("token"));
    platform.json(&["list", "--server", &grpc, "--token", &token]).await;
    platform.error(&["list", "--server", &grpc.replace("https", "http"), "--token", &token]).await;
    let stranger = Authority::new();
    let error = platform
        .error(&["list", "--server", &grpc, "--token", &token, "--tls-ca", &stranger.ca])
        .await;
    assert!(error.contains("certificate"), "{error}");
    assert!(platform.connection("nats").starts_with("tls://"));
    assert!(platform.nats_as("operator", &platform.connection("nats_password")).await.is_err());

    let scratch = Scratch::new();
    let wrong =
        Platform::cli(&scratch).await.with(&variables).with(&[("TILTYARD_TLS_KEY", &stranger.key)]);
    assert!(wrong.error(&["up", "--port", "0"]).await.contains("is not the key of"));
}

#[tokio::test]
async fn listening_beyond_loopback_in_the_clear_needs_a_flag() {
    // Nothing may bind this address, which is kept for documentation.
    let cases: [(&str, &[&str]); 3] = [
        ("tiltyard-predictor", &["--model", "m", "--host", "192.0.2.1"]),
        ("tiltyard-gateway", &["--server", "http://127.0.0.1:1", "--listen", "192.0.2.1:0"]),
        (
            "tiltyard-deployment-manager",
            &[
                "--listen",
                "192.0.2.1:0",
                "--admin-token",
                "0123456789abcdef",
                "--nats-url",
                "127.0.0.1:1",
                "--nats-user",
                "u",
                "--nats-password",
                "p",
            ],
        ),
    ];
    for (name, arguments) in cases {
        let error = async |flag: &[&str]| {
            String::from_utf8(
                program(name).args(arguments).args(flag).output().await.unwrap().stderr,
            )
            .unwrap()
        };
        assert_in_order(&error(&[]).await, &["there is no TLS", "--allow-plaintext"]);
        assert_in_order(&error(&["--allow-plaintext"]).await, &["cannot listen on 192.0.2.1"]);
    }
}
