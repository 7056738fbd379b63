//! A store or a disk that is really full: the submission waits, says why, and goes on by itself.

use std::{fs, os::unix::fs::symlink, process::Stdio};

use tokio::process::Command;

use crate::harness::{
    Minio, MockHub, Platform, Relay, Running, Trouble, Weights, assert_in_order, borrowed,
    eventually, fixture,
};

const BUCKET: &str = "guanaco-mkml-models";
const ID: &str = "acme-chat_v1";

/// With no cache of artifacts and one attempt, so that neither can hide work that is done again.
async fn platform(variables: &[(&str, &str)]) -> (MockHub, Platform) {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Served).await;
    let own =
        [("HF_ENDPOINT", &*hub.url), ("TILTYARD_CACHE_SIZE", "0"), ("TILTYARD_ATTEMPTS", "1")];
    let platform = Platform::start(&[variables, &own].concat()).await;
    (hub, platform)
}

async fn assert_it_resumes_and_works_once(hub: &MockHub, platform: &Platform) {
    assert_eq!(platform.at_rest(ID).await["status"], "deployed");
    assert_eq!(hub.requests_for_weights().len(), 1);
    assert_eq!(platform.text(&["logs", ID]).await.matches("quantized model in").count(), 1);
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_quota_that_is_met_during_the_upload_costs_no_work_and_leaves_no_upload_open() {
    let minio = Minio::start().await;
    minio.store().ensure_bucket(BUCKET).await.unwrap();
    minio.set_quota(BUCKET, 60_000).await;
    let (hub, platform) = platform(&borrowed(&minio.settings().environment())).await;
    platform.submit(&["acme/chat"]).await;
    assert_in_order(
        platform.waiting(ID).await["message"].as_str().unwrap(),
        &["flywheel_model.0.safetensors", "XMinioAdminBucketQuotaExceeded"],
    );
    eventually("a third look, with no upload open", async || {
        let looks = platform.story(ID).await.matches("waiting").count();
        let held = minio.store().holdings(BUCKET).await.unwrap();
        (looks >= 3 && held.values().all(|holding| holding.unfinished_uploads == 0)).then_some(())
    })
    .await;

    minio.set_quota(BUCKET, 0).await;
    assert_it_resumes_and_works_once(&hub, &platform).await;
    platform.json(&["doctor", "--deep"]).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_quota_that_lasts_fails_the_submission_at_its_deadline_and_nothing_is_left() {
    let minio = Minio::start().await;
    minio.store().ensure_bucket(BUCKET).await.unwrap();
    minio.set_quota(BUCKET, 60_000).await;
    let variables =
        [minio.settings().environment(), vec![("TILTYARD_WAIT_LIMIT", "1s".to_owned())]].concat();
    let (_hub, platform) = platform(&borrowed(&variables)).await;
    let error = platform.error(&["submit", "acme/chat", "--wait"]).await;
    assert_in_order(
        &error,
        &["error: ", "XMinioAdminBucketQuotaExceeded", "after a wait of 1s", "raise the quota"],
    );
    assert_eq!(
        (minio.store().holdings(BUCKET).await.unwrap().len(), platform.leftovers()),
        (0, vec![])
    );
}

#[tokio::test]
#[ignore = "make interop"]
async fn cephs_403_is_a_full_store_and_is_found_before_the_download() {
    let minio = Minio::start().await;
    minio.store().ensure_bucket(BUCKET).await.unwrap();
    let ceph = Relay::start(minio.address).await;
    ceph.set(Some(Trouble::CephIsFull));
    let variables =
        [minio.settings().environment(), vec![("TILTYARD_S3_ENDPOINT", ceph.url.clone())]].concat();
    let (hub, platform) = platform(&borrowed(&variables)).await;
    platform.submit(&["acme/chat"]).await;
    let waiting = platform.waiting(ID).await;
    assert!(
        waiting["code"] == "store_full"
            && waiting["message"].as_str().unwrap().contains(": QuotaExceeded"),
        "{waiting}"
    );
    assert_eq!(hub.requests_for_weights(), [""; 0]);

    ceph.set(None);
    assert_it_resumes_and_works_once(&hub, &platform).await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_full_disk_is_waited_out_whether_it_holds_the_store_or_the_downloads() {
    for folder in ["store", "model-cache"] {
        let (hub, platform) = platform(&[]).await;
        // A small disk, in a namespace of its own, which takes no privilege.
        let mount = platform.scratch.path("disk");
        fs::create_dir(&mount).unwrap();
        let script = r#"mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && exec cat"#;
        let mut holder = Running::start(
            Command::new("unshare")
                .args(["-rm", "sh", "-c", script, &mount])
                .stderr(Stdio::inherit()),
        );
        assert_eq!(holder.line().await.unwrap(), "mounted");
        let disk = format!("/proc/{}/root{mount}", holder.pid());
        symlink(&disk, platform.data(folder)).unwrap();
        fs::write(format!("{disk}/ballast"), vec![1; 950_000]).unwrap();

        platform.submit(&["acme/chat"]).await;
        assert_eq!(platform.waiting(ID).await["code"], "disk_full", "{folder}");
        assert_eq!(hub.requests_for_weights(), [""; 0]);
        fs::remove_file(format!("{disk}/ballast")).unwrap();
        assert_it_resumes_and_works_once(&hub, &platform).await;
    }
}
