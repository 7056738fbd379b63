//! Submitters' and operators' tokens for private repositories.

use std::fs;

use prost::Message;
use rustix::process::Signal;
use tiltyard_wire::{
    events::{Spec, SubmissionRequest},
    status::Receipt,
};

use crate::{
    harness::{MockHub, Platform, Scratch, Weights, eventually, files_with, fixture},
    intake::next,
};

#[tokio::test]
async fn a_token_opens_a_private_repository_and_is_then_nowhere() {
    let hub = MockHub::start(
        &[("private", &fixture("tiny-llama")), ("gated", &fixture("tiny-llama"))],
        Weights::Stalled,
    )
    .await;
    let mut platform =
        Platform::start(&[("HF_ENDPOINT", &hub.url), ("TILTYARD_LOG", "trace")]).await;
    let (spec, data) = (platform.scratch.path("spec.yaml"), platform.data(""));
    fs::write(&spec, format!("model_repo: acme/private\nhf_auth_token: {}", MockHub::TOKEN))
        .unwrap();
    let mut said = platform.text(&["submit", &spec, "--dry-run", "--json"]).await;
    said += &platform.text(&["submit", &spec, "--json"]).await;

    // It is kept while it is needed, even through a restart, but only encrypted.
    hub.until_asked_for_weights(1).await;
    platform.stop(Signal::TERM).await;
    assert_eq!(files_with(&data, MockHub::TOKEN), [""; 0]);
    platform.json(&["backup", &platform.data("backup")]).await;
    hub.set(Weights::Served);
    platform.start_again(&[]).await;
    assert_eq!(platform.at_rest("acme-private_v1").await["status"], "deployed");

    // The cache has the model now, but not for one who has no token.
    assert!(
        platform
            .error(&["resubmit", "acme-private_v1", "--wait"])
            .await
            .contains("does not have acme/private")
    );
    assert!(platform.error(&["submit", "acme/gated", "--wait"]).await.contains("repo_gated"));
    said += &platform
        .text(&["resubmit", "acme-private_v1", "--hf-auth-token", MockHub::TOKEN, "--wait"])
        .await;
    let nats = platform.nats().await;
    let mut receipts = nats.subscribe("tiltyard.receipt.ada").await.unwrap();
    for model_repo in ["not a name", "acme/private"] {
        let spec = Some(Spec { model_repo: model_repo.to_owned(), ..Spec::default() });
        let request = SubmissionRequest {
            spec,
            hf_auth_token: MockHub::TOKEN.to_owned(),
            ..Default::default()
        };
        nats.publish("tiltyard.submit.ada", request.encode_to_vec().into()).await.unwrap();
        said += &format!("{:?}", next::<Receipt>(&mut receipts).await);
    }
    assert_eq!(platform.at_rest("acme-private_v4").await["status"], "deployed");
    assert!(!said.contains(MockHub::TOKEN));
    eventually("every copy to be erased", async || {
        (platform.secrets_stored().await == 0 && files_with(&data, MockHub::TOKEN).is_empty())
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_operators_token_opens_repositories_for_admins_alone_unless_it_is_shared() {
    let hub = MockHub::start(&[("private", &fixture("tiny-llama"))], Weights::Served).await;
    let home = Scratch::new();
    // As `hf auth login` leaves it.
    fs::write(home.path("token"), format!("{}\n", MockHub::TOKEN)).unwrap();
    let settings = [("HF_ENDPOINT", &*hub.url), ("HF_TOKEN_PATH", &home.path("token"))];
    let mut platform = Platform::start(&settings).await;
    let (ada, ..) = platform.developer("ada").await;

    platform.submit(&["acme/private", "--wait"]).await;
    for option in ["--dry-run", "--wait"] {
        let error = ada.error(&["submit", "acme/private", option]).await;
        assert!(error.contains("does not have acme/private"), "{error}");
    }

    platform.stop(Signal::TERM).await;
    platform.start_again(&[("TILTYARD_SHARE_HF_TOKEN", "true")]).await;
    ada.submit(&["acme/private", "--wait"]).await;
}
