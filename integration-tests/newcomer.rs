//! The slips of somebody's first hour.

use crate::harness::{Platform, assert_in_order, fixture};

#[tokio::test]
async fn each_slip_is_answered_with_what_was_probably_meant() {
    let platform = Platform::start(&[]).await;
    let model = fixture("tiny-llama");
    let brief = ["submit", &model, "--wait", "--set", "best_of=1", "--set", "max_output_tokens=4"];
    let said = String::from_utf8(platform.output(&brief).await.stderr).unwrap();
    assert!(said.ends_with("Try `tiltyard chat tiny-llama_v1`.\n"), "{said}");

    let (ada, _, key) = platform.developer("ada").await;
    let over_http = format!("list --server {} --token {key}", platform.connection("http"));
    for (command, hint) in [
        ("status tiny-llama", "Did you mean tiny-llama_v1?"),
        ("logs Tiny-Lama_v1", "Did you mean tiny-llama_v1?"),
        ("teardown _v1", "shell variable"),
        ("chat champion -m Hi", "no champion"),
        ("arena run", "--judge"),
        ("arena run --judge tiny-llama_v1", "no reward model"),
        ("arena run --judge jugde.yaml", "cannot use jugde.yaml as a judge"),
        ("arena run --judge persona", "take traffic; submit or redeploy another"),
        ("arena run tiny-llama_v1 --judge persona", "name another"),
        ("arena run tiny-llama_v1 tiny-llama_v7 --judge persona", "no submission tiny-llama_v7"),
        (&over_http, "not the HTTP one"),
    ] {
        assert_in_order(&platform.error(&Vec::from_iter(command.split(' '))).await, &[hint]);
    }
    assert!(!ada.error(&["status", "tiny-llama"]).await.contains("tiny-llama_v1"));

    platform.json(&brief).await;
    let judged = platform.json(&["arena", "run", "--judge", "persona", "--battles", "1"]).await;
    assert!(judged["leaderboard"]["champion"].is_null());
    assert_in_order(&platform.error(&["status", "champion"]).await, &["30 battles", "promote"]);
    let said = String::from_utf8(platform.output(&["leaderboard"]).await.stderr).unwrap();
    assert_in_order(&said, &["judged 1 battles", "--judged"]);
    assert_in_order(&platform.error(&["teardown", "champion"]).await, &["not a submission id"]);
}
