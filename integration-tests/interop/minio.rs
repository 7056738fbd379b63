//! The S3 store against a real MinIO on loopback.

use std::{net::TcpListener, process::Stdio};

use serde_json::json;
use tiltyard_domain::{artifact::Location, failure::Failure};
use tiltyard_store::{Store, StoreError, StoreSettings};
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

use super::{succeed, tool};
use crate::{
    harness::{Platform, Scratch, assert_in_order, eventually, files_under, fixture, http},
    store::{BUCKET, at, conforms},
};

const USER: &str = "tiltyard";
const PASSWORD: &str = "only-for-tests";

struct Minio {
    url: String,
    _server: Child,
    scratch: Scratch,
}

impl Minio {
    async fn start() -> Self {
        let scratch = Scratch::new();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = tool("minio");
        command.args([
            "server",
            "--quiet",
            "--address",
            &address,
            "--certs-dir",
            &scratch.path("certs"),
            &scratch.path("disk"),
        ]);
        command.envs([
            ("MINIO_ROOT_USER", USER),
            ("MINIO_ROOT_PASSWORD", PASSWORD),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        let minio = Self {
            url: format!("http://{address}"),
            _server: command.stdout(Stdio::null()).spawn().unwrap(),
            scratch,
        };
        let health = format!("{}/minio/health/cluster", minio.url);
        eventually("MinIO", async || {
            http().get(&health).send().await.ok()?.error_for_status().ok()
        })
        .await;
        minio
    }

    fn settings(&self, password: &str) -> StoreSettings {
        StoreSettings {
            s3_endpoint: Some(self.url.clone()),
            s3_region: "us-east-1".to_owned(),
            s3_access_key_id: Some(USER.to_owned()),
            s3_secret_access_key: Some(password.to_owned()),
            s3_session_token: None,
            s3_ca: None,
        }
    }

    fn store(&self) -> Store {
        self.settings(PASSWORD).open_s3().unwrap()
    }

    /// A signed request, for what the store itself never asks.
    async fn curl(&self, method: &str, path: &str, body: &str) {
        let mut curl = tool("curl");
        curl.args([
            "-fsS",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            &format!("{USER}:{PASSWORD}"),
        ]);
        succeed(curl.args(["-X", method, "--data", body, &format!("{}/{path}", self.url)])).await;
    }
}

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
    let quota = json!({"quota": 1000, "size": 1000, "quotatype": "hard"}).to_string();
    minio.curl("PUT", &format!("minio/admin/v3/set-bucket-quota?bucket={BUCKET}"), &quota).await;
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

    let refused = minio.settings("wrong").open_s3().unwrap().list(&at("m-v1")).await.unwrap_err();
    assert_in_order(
        &Failure::from(refused).to_string(),
        &["SignatureDoesNotMatch", "settings and keys"],
    );
}

#[tokio::test]
#[ignore = "make interop"]
async fn a_model_lives_and_dies_in_s3() {
    let minio = Minio::start().await;
    let variables = minio.settings(PASSWORD).environment();
    let platform = Platform::start(
        &variables.iter().map(|(name, value)| (*name, value.as_str())).collect::<Vec<_>>(),
    )
    .await;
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
