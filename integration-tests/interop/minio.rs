//! The S3 store against a real MinIO on loopback.

use tiltyard_domain::{artifact::Location, failure::Failure};
use tiltyard_store::StoreError;
use tokio_util::sync::CancellationToken;

use crate::{
    harness::{
        Authority, Minio, Platform, assert_in_order, borrowed, files_under, fixture, repository,
    },
    store::{BUCKET, at, conforms},
};

#[tokio::test]
#[ignore = "make interop"]
async fn s3_conforms() {
    let minio = Minio::start().await;
    conforms(&minio.store(), async |folder| {
        minio.curl("POST", &format!("{BUCKET}/{folder}/big?uploads="), "").await
    })
    .await;
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_full_bucket_and_a_wrong_key_are_named_and_leave_no_upload_open() {
    let minio = Minio::start().await;
    let (store, file) = (minio.store(), minio.scratch.path("large"));
    store.ensure_bucket(BUCKET).await.unwrap();
    minio.set_quota(BUCKET, 1000).await;
    std::fs::write(&file, vec![7; 17 << 20]).unwrap();
    let error = store
        .put(&at("m-v1"), "large", file.as_ref(), &CancellationToken::new())
        .await
        .unwrap_err();
    assert!(
        matches!(&error, StoreError::Full { code, .. } if code == "XMinioAdminBucketQuotaExceeded"),
        "{error}"
    );
    assert_eq!(store.abort_uploads(&at("m-v1")).await.unwrap(), 0);

    let mut settings = minio.settings();
    settings.s3_secret_access_key = Some("wrong".to_owned());
    let refused = settings.open_s3().unwrap().list(&at("m-v1")).await.unwrap_err();
    assert_in_order(
        &Failure::from(refused).to_string(),
        &["SignatureDoesNotMatch", "settings and keys"],
    );
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_model_lives_and_dies_in_s3_over_tls() {
    let authority = Authority::new();
    let minio = Minio::with_tls(Some(&authority)).await;
    let platform = Platform::start(&borrowed(&minio.settings().environment())).await;

    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let id = platform.submit(&[&fixture("tiny-llama"), "--set", &reward, "--wait"]).await;
    assert!(platform.json(&["chat", &id, "--message", "Hello"]).await["reward_input"].is_string());
    assert_eq!(files_under(platform.data("store")), Vec::<String>::new());

    let places = [
        ("guanaco-mkml-models", "tiny-llama-v1"),
        ("guanaco-reward-models", "tiny-llama-v1_reward"),
    ];
    let places = places.map(|(bucket, folder)| Location::new(bucket, folder).unwrap());
    for place in &places {
        assert!(minio.store().list(place).await.unwrap().contains(&"manifest.json".to_owned()));
    }
    platform.json(&["teardown", &id, "--wait"]).await;
    for place in &places {
        assert_eq!(minio.store().list(place).await.unwrap(), Vec::<String>::new());
    }
}

#[tokio::test]
#[ignore = "make interop"]
async fn the_shipped_policy_is_enough_for_a_whole_life_and_a_narrower_one_is_named() {
    let minio = Minio::start().await;
    for bucket in ["guanaco-mkml-models", "guanaco-reward-models"] {
        minio.store().ensure_bucket(bucket).await.unwrap();
    }
    let policy = std::fs::read_to_string(repository("deploy/s3-policy.json")).unwrap();
    let keys = minio.settings_under(&policy).await;
    let platform = Platform::start(&borrowed(&keys.environment())).await;
    let reward = format!("reward_repo={}", fixture("tiny-reward"));
    let id = platform.submit(&[&fixture("tiny-llama"), "--set", &reward, "--wait"]).await;
    platform.json(&["doctor", "--deep"]).await;
    platform.json(&["export", &id, "--out", &platform.scratch.path("shipped")]).await;
    assert_eq!(platform.json(&["teardown", &id, "--wait"]).await["status"], "torndown");
    assert!(minio.store().holdings("guanaco-mkml-models").await.unwrap().is_empty());

    let narrower = policy.replace(r#", "s3:ListBucketMultipartUploads""#, "");
    let store = minio.settings_under(&narrower).await.open_s3().unwrap();
    let place = Location::new("guanaco-mkml-models", "m-v1").unwrap();
    let refused = Failure::from(store.abort_uploads(&place).await.unwrap_err());
    assert_in_order(&refused.to_string(), &["AccessDenied", "s3:ListBucketMultipartUploads"]);
}
