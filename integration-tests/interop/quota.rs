//! A store or a disk that is really full: the submission waits, says why, and goes on by itself.

use std::{fs, os::unix::fs::symlink};

use crate::harness::{
    Minio, MockHub, Platform, Relay, SmallDisk, Trouble, Weights, assert_in_order, borrowed,
    eventually, fixture, http, read_json,
};

const BUCKET: &str = "guanaco-mkml-models";
const ID: &str = "acme-chat_v1";

/// With no cache of artifacts and one attempt, so that neither can hide work that is done again.
async fn platform(variables: &[(&str, &str)]) -> (MockHub, Platform) {
    let hub = MockHub::start(&[("chat", &fixture("tiny-llama"))], Weights::Served).await;
    let own = [("HF_ENDPOINT", &*hub.url), ("TILTYARD_ATTEMPTS", "1")];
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
        let disk = SmallDisk::mount(&platform.scratch, 1 << 20).await;
        symlink(&disk.path, platform.data(folder)).unwrap();
        fs::write(disk.ballast(), vec![1; 950_000]).unwrap();

        platform.submit(&["acme/chat"]).await;
        assert_eq!(platform.waiting(ID).await["code"], "disk_full", "{folder}");
        assert_eq!(hub.requests_for_weights(), [""; 0]);
        disk.make_room();
        assert_it_resumes_and_works_once(&hub, &platform).await;
    }
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_platform_whose_own_disk_is_full_says_so_and_goes_on_once_there_is_room() {
    const FULL: &str = "the disk of the data directory is full";
    let (platform, disk) = Platform::on_a_small_disk(&[]).await;
    let model = fixture("tiny-llama");
    let deployed = platform.submit(&[&model, "--wait"]).await;
    platform.json(&["backup", &platform.scratch.path("backup")]).await;
    let monitors = read_json(platform.data("connection.json"))["monitors"].take();
    let readyz = format!("{}/readyz", monitors["deployment-manager"].as_str().unwrap());
    let readiness = async || {
        let response = http().get(&readyz).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };

    let under_way = platform.submit(&[&model]).await;
    disk.fill();
    // This is what breaks nats-server.
    let request = vec![0; 100_000];
    platform.nats().await.request("tiltyard.submit.ada", request.into()).await.ok();
    assert_in_order(&platform.error(&["submit", &model]).await, &[FULL]);
    let (status, reason) = readiness().await;
    assert!(status == 503 && reason.contains(FULL), "{status} {reason}");
    let doctor = platform.output(&["doctor"]).await;
    assert!(!doctor.status.success() && format!("{doctor:?}").contains(FULL), "{doctor:?}");
    eventually("up to say so", async || platform.said().contains(FULL).then_some(())).await;

    disk.make_room();
    let since = std::time::Instant::now();
    let later = platform.json_at_last(&["submit", &model, "--request-id", "later"]).await;
    eventually("readiness", async || (readiness().await.0 == 200).then_some(())).await;
    println!("It took a submission {:.1?} after there was room", since.elapsed());
    for id in [&*deployed, &under_way, later["submission_id"].as_str().unwrap()] {
        platform.json_at_last(&["chat", id, "-m", "Hello"]).await;
        assert_eq!(platform.at_rest(id).await["status"], "deployed");
    }
    eventually("up to say so", async || platform.said().contains("has room again").then_some(()))
        .await;
    platform.json(&["doctor", "--deep"]).await;
}
