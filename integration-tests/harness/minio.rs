//! A real MinIO on loopback, from the tools that `make interop` installs.

use std::{fs, net::SocketAddr, process::Stdio};

use serde_json::json;
use tiltyard_store::{Store, StoreSettings};
use tokio::process::{Child, Command};

use super::{Authority, Scratch, eventually, free_address, succeed, tool};

const USER: &str = "tiltyard";
const PASSWORD: &str = "only-for-tests";

pub(crate) struct Minio {
    pub(crate) address: SocketAddr,
    url: String,
    ca: Option<String>,
    _server: Child,
    pub(crate) scratch: Scratch,
}

impl Minio {
    pub(crate) async fn start() -> Self {
        Self::with_tls(None).await
    }

    pub(crate) async fn with_tls(authority: Option<&Authority>) -> Self {
        let (scratch, address) = (Scratch::new(), free_address());
        fs::create_dir(scratch.path("certs")).unwrap();
        if let Some(authority) = authority {
            fs::copy(&authority.cert, scratch.path("certs/public.crt")).unwrap();
            fs::copy(&authority.key, scratch.path("certs/private.key")).unwrap();
        }
        let mut command = tool("minio");
        command.args(["server", "--quiet", "--address", &address.to_string()]);
        command.args(["--certs-dir", &scratch.path("certs"), &scratch.path("disk")]);
        command.envs([
            ("MINIO_ROOT_USER", USER),
            ("MINIO_ROOT_PASSWORD", PASSWORD),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        let minio = Self {
            address,
            url: format!("{}://{address}", if authority.is_some() { "https" } else { "http" }),
            ca: authority.map(|authority| authority.ca.clone()),
            _server: command.stdout(Stdio::null()).spawn().unwrap(),
            scratch,
        };
        eventually("MinIO", async || {
            minio
                .request("minio/health/cluster")
                .output()
                .await
                .unwrap()
                .status
                .success()
                .then_some(())
        })
        .await;
        minio
    }

    pub(crate) fn settings(&self) -> StoreSettings {
        StoreSettings {
            s3_endpoint: Some(self.url.clone()),
            s3_region: "us-east-1".to_owned(),
            s3_access_key_id: Some(USER.to_owned()),
            s3_secret_access_key: Some(PASSWORD.to_owned()),
            s3_session_token: None,
            s3_ca: self.ca.as_ref().map(Into::into),
            // So that the weights of a small model go up as those of a large one do.
            s3_multipart_threshold: "50kB".parse().unwrap(),
        }
    }

    pub(crate) fn store(&self) -> Store {
        self.settings().open_s3().unwrap()
    }

    /// With temporary keys, which may do only what the policy allows.
    pub(crate) async fn settings_under(&self, policy: &str) -> StoreSettings {
        let form = [("Action", "AssumeRole"), ("Version", "2011-06-15"), ("Policy", policy)];
        let mut curl = self.signed_request("sts", "");
        for (name, value) in form {
            curl.args(["--data-urlencode", &format!("{name}={value}")]);
        }
        let answer = succeed(&mut curl).await;
        let field = |name: &str| {
            let (_, rest) = answer.split_once(&format!("<{name}>"))?;
            Some(rest.split_once('<')?.0.to_owned())
        };
        StoreSettings {
            s3_access_key_id: field("AccessKeyId"),
            s3_secret_access_key: field("SecretAccessKey"),
            s3_session_token: field("SessionToken"),
            ..self.settings()
        }
    }

    /// An object of this size or more is then refused. 0 lifts the quota.
    pub(crate) async fn set_quota(&self, bucket: &str, bytes: u64) {
        let quota = json!({"quota": bytes, "size": bytes, "quotatype": "hard"}).to_string();
        self.curl("PUT", &format!("minio/admin/v3/set-bucket-quota?bucket={bucket}"), &quota).await;
    }

    /// A signed request, for what the store itself never asks.
    pub(crate) async fn curl(&self, method: &str, path: &str, body: &str) {
        succeed(self.signed_request("s3", path).args(["-X", method, "--data", body])).await;
    }

    fn signed_request(&self, service: &str, path: &str) -> Command {
        let mut curl = self.request(path);
        curl.args(["--aws-sigv4", &format!("aws:amz:us-east-1:{service}")]);
        curl.args(["--user", &format!("{USER}:{PASSWORD}")]);
        curl
    }

    fn request(&self, path: &str) -> Command {
        let mut curl = tool("curl");
        curl.args(["-fsS", "--noproxy", "*", &format!("{}/{path}", self.url)]);
        curl.args(self.ca.iter().flat_map(|ca| ["--cacert", ca]));
        curl
    }
}
