//! The gateway, through other people's clients.

use std::env;

use super::{succeed, tool};
use crate::{
    gateway::deploy,
    harness::{Platform, fixture, repository},
};

/// Each script gets the gateway's address and ada's key, then `more`, and prints this at its end.
pub(super) async fn run(python: &str, script: &str, platform: &Platform, more: &[&str]) {
    let mut command = tool(python);
    command.arg(repository(&format!("integration-tests/interop/{script}")));
    command.args([platform.connection("http"), platform.developer("ada").await.2]).args(more);
    command
        .env("GUANACO_DATA_DIR", platform.scratch.path("guanaco"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    for (proxy, _) in env::vars().filter(|(name, _)| name.to_lowercase().ends_with("_proxy")) {
        command.env_remove(proxy);
    }
    assert!(succeed(&mut command).await.ends_with("agreed\n"));
}

async fn platform(public: &str) -> Platform {
    Platform::start(&[("TILTYARD_FOLDER_ROOTS", &fixture("")), ("TILTYARD_PUBLIC", public)]).await
}

#[tokio::test]
#[ignore = "make interop"]
async fn chaiverses_own_client_takes_a_model_from_submission_to_teardown() {
    let platform = platform("leaderboard").await;
    run("../chaiverse/bin/python", "gateway_chaiverse.py", &platform, &[&fixture("tiny-llama")])
        .await;
    assert_eq!(platform.at_rest("tiny-llama_v1").await["status"], "torndown");
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_openai_package_and_the_openapi_document_agree_with_the_gateway() {
    let platform = platform("voting").await;
    let model = fixture("tiny-llama");
    let ranking =
        [&model, "--developer", "ada", "--set", "best_of=4", "--set", "max_output_tokens=8"];
    let ids = [platform.submit(&ranking).await, deploy(&platform, "other").await];
    platform.at_rest(&ids[0]).await;
    let token = platform.connection("token");
    let link = platform.text(&["console"]).await;
    let arguments = [&*model, &ids[0], &token, link.trim()];
    run("python", "gateway_openapi.py", &platform, &arguments).await;
    run("python", "gateway_openai.py", &platform, &[&ids[0], &ids[1], &token]).await;
}
