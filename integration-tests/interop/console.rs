//! The web console, in Chromium.

use super::gateway::run;
use crate::{
    arena::{store_verdicts, votes},
    gateway::deploy,
    harness::{Conduct, MockEndpoint, Platform, Scratch, fixture},
};

async fn platform(more: &[(&str, &str)]) -> Platform {
    Platform::start(&[&[("TILTYARD_FOLDER_ROOTS", &*fixture(""))], more].concat()).await
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_person_submits_each_kind_of_model_chats_and_tears_down() {
    let server = MockEndpoint::start().await;
    let platform = platform(&[("TILTYARD_ENDPOINT_URLS", &server.url)]).await;
    let (model, reward) = (fixture("tiny-llama"), fixture("tiny-reward"));
    let (admin, endpoint) = (platform.connection("token"), server.spec("prod").to_string());
    run("python", "console_tour.py", &platform, &[&admin, &model, &reward, &endpoint]).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_person_runs_an_experiment_and_promotes_its_leader() {
    let (platform, model, reward) =
        (platform(&[]).await, fixture("tiny-llama"), fixture("tiny-reward"));
    let admin = platform.connection("token");
    run("python", "console_experiment.py", &platform, &[&admin, &model, &reward]).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn pages_tell_the_truth_through_lost_answers_outages_and_back() {
    let (scratch, model) = (Scratch::new(), fixture("tiny-llama"));
    let roots = format!("{model}:{}", scratch.path(""));
    let platform = Platform::start(&[("TILTYARD_FOLDER_ROOTS", &roots)]).await;
    let arguments = [&*platform.connection("token"), &model, &scratch.path("mended")];
    run("python", "console_outages.py", &platform, &arguments).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn chats_battles_and_characters_are_never_lost() {
    let platform =
        platform(&[("TILTYARD_PUBLIC", "voting"), ("TILTYARD_VOTES_PER_MINUTE", "2")]).await;
    let (.., bob) = platform.developer("bob").await;
    run("python", "console_talk.py", &platform, &[&bob, &fixture("tiny-llama")]).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_leaderboard_can_be_read_on_any_board_and_on_a_phone() {
    let platform =
        platform(&[("TILTYARD_PUBLIC", "leaderboard"), ("TILTYARD_SWEEP_INTERVAL", "1s")]).await;
    for temperature in ["0.1", "0.2", "0.3", "0.4"] {
        let settings =
            [&*format!("temperature={temperature}"), "model_name=chat", "max_output_tokens=8"]
                .map(|setting| format!("--set={setting}"));
        let [a, b, c] = settings.each_ref().map(String::as_str);
        let id = platform.submit(&[&fixture("tiny-llama"), "--developer", "ada", a, b, c]).await;
        assert_eq!(platform.at_rest(&id).await["model_eval_status"], "success");
    }
    store_verdicts(&platform, "critic", votes(0..20, ["tiny-llama_v1", "tiny-llama_v2"], 2)).await;
    let others = votes(0..10, ["tiny-llama_v2", "tiny-llama_v3"], 8);
    store_verdicts(&platform, "reward model <i>acme/rm</i>", others).await;
    run("python", "console_leaderboard.py", &platform, &[&platform.connection("token")]).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_model_that_takes_no_battles_does_not_look_as_if_it_did() {
    let server = MockEndpoint::start().await;
    server.set(Conduct::Stalls);
    let settings = [
        ("TILTYARD_ENDPOINT_URLS", &*server.url),
        ("TILTYARD_SAFETY_FLOOR", "0.99"),
        ("TILTYARD_COMPETITION", "true"),
    ];
    let arguments = [&*fixture("tiny-llama"), &server.spec("prod").to_string()];
    run("python", "console_states.py", &platform(&settings).await, &arguments).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn signing_out_ends_other_tabs_and_the_pages_that_back_restores() {
    let platform = Platform::start(&[]).await;
    deploy(&platform, "private-name").await;
    let (.., bob) = platform.developer("bob").await;
    let link = async || platform.text(&["console"]).await.trim().to_owned();
    let data = format!("TILTYARD_DATA_DIR={}", platform.data(""));
    let revoke = ["env", &data, env!("CARGO_BIN_EXE_tiltyard"), "keys", "revoke", "bob"];
    let arguments = [&*bob, &link().await, &link().await];
    run("python", "console_sign_out.py", &platform, &[&arguments[..], &revoke].concat()).await;
}
