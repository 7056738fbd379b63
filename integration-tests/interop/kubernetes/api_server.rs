//! kube-apiserver and etcd on loopback, with RBAC on.

use std::{
    fs::{self, File},
    net::SocketAddr,
};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    process::{Child, Command},
    sync::Mutex,
};

use crate::harness::{
    Authority, Scratch, eventually, free_address, given, http_builder, succeed, tool,
};

pub(super) const SERVICES: &str =
    "apis/serving.kserve.io/v1beta1/namespaces/tiltyard-models/inferenceservices";
const ADMIN_TOKEN: &str = "only-for-this-test";

pub(crate) struct ApiServer {
    server: Mutex<Option<Child>>,
    _etcd: Child,
    etcd_url: String,
    address: SocketAddr,
    authority: Authority,
    http: reqwest::Client,
    scratch: Scratch,
}

impl ApiServer {
    /// With KServe's CRD installed.
    pub(crate) async fn start() -> Self {
        let (scratch, authority) = (Scratch::new(), Authority::new());
        let [etcd_url, peer] = [(); 2].map(|()| format!("http://{}", free_address()));
        let mut etcd = tool("etcd");
        etcd.args([
            "--data-dir",
            &scratch.path("etcd"),
            "--initial-cluster",
            &format!("default={peer}"),
        ]);
        etcd.args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url]);
        etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        fs::write(scratch.path("tokens"), format!("{ADMIN_TOKEN},admin,1,system:masters")).unwrap();
        let roots =
            reqwest::Certificate::from_pem_bundle(&fs::read(&authority.ca).unwrap()).unwrap();
        let api = Self {
            server: Mutex::default(),
            _etcd: etcd.stderr(File::create(scratch.path("etcd.log")).unwrap()).spawn().unwrap(),
            etcd_url,
            address: free_address(),
            http: http_builder().tls_certs_only(roots).build().unwrap(),
            authority,
            scratch,
        };
        api.resume().await;
        succeed(api.kubectl().args(["create", "-f", &given("TILTYARD_KSERVE_CRD")])).await;
        eventually("the CRD", async || api.call(Method::GET, SERVICES, Value::Null).await.ok())
            .await;
        api
    }

    pub(super) async fn kill(&self) {
        self.server.lock().await.take().unwrap().kill().await.unwrap();
    }

    pub(super) async fn resume(&self) {
        let Authority { cert, key, .. } = &self.authority;
        let mut command = tool("kube-apiserver");
        command.args([
            format!("--etcd-servers={}", self.etcd_url),
            format!("--secure-port={}", self.address.port()),
            format!("--tls-cert-file={cert}"),
            format!("--tls-private-key-file={key}"),
            format!("--service-account-key-file={cert}"),
            format!("--service-account-signing-key-file={key}"),
            format!("--token-auth-file={}", self.scratch.path("tokens")),
        ]);
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://127.0.0.1",
            "--authorization-mode=RBAC",
            // It would wait for a controller to give each namespace its default account.
            "--disable-admission-plugins=ServiceAccount",
        ]);
        let log = self.scratch.path("kube-apiserver.log");
        let mut server = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        eventually("the API server", async || {
            assert!(server.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            self.call(Method::GET, "readyz", Value::Null).await.ok()
        })
        .await;
        *self.server.lock().await = Some(server);
    }

    /// As the cluster's admin, and with none of the user's own settings.
    pub(super) fn kubectl(&self) -> Command {
        let mut command = tool("kubectl");
        command
            .env("HOME", self.scratch.path(""))
            .args(["--kubeconfig", &self.admins_kubeconfig()]);
        command
    }

    pub(crate) fn admins_kubeconfig(&self) -> String {
        self.kubeconfig("admin", ADMIN_TOKEN)
    }

    /// A file that holds a real token of that service account.
    pub(super) async fn kubeconfig_of(&self, account: &str) -> String {
        let path = format!("api/v1/namespaces/tiltyard/serviceaccounts/{account}/token");
        let answer = self
            .call(Method::POST, &path, json!({"spec": {"expirationSeconds": 7200}}))
            .await
            .unwrap();
        self.kubeconfig(
            &format!("{account}-{}", rand::random::<u32>()),
            answer["status"]["token"].as_str().unwrap(),
        )
    }

    fn kubeconfig(&self, name: &str, token: &str) -> String {
        let cluster = json!({"server": format!("https://{}", self.address), "certificate-authority": self.authority.ca});
        let config = json!({
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        let path = self.scratch.path(&format!("{name}.kubeconfig"));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// As the admin. An error is the server's status and message, or 0 if it did not answer.
    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<Value, (u16, String)> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let mut request = self.http.request(method, format!("https://{}/{path}", self.address));
        if !body.is_null() {
            request = request.header("content-type", kind).body(body.to_string());
        }
        let response = request
            .bearer_auth(ADMIN_TOKEN)
            .send()
            .await
            .map_err(|error| (0, error.to_string()))?;
        let (status, answer) =
            (response.status(), response.json::<Value>().await.unwrap_or_default());
        if status.is_success() {
            Ok(answer)
        } else {
            Err((status.as_u16(), answer["message"].to_string()))
        }
    }

    pub(super) async fn get(&self, path: &str) -> Value {
        loop {
            match self.call(Method::GET, path, Value::Null).await {
                Ok(object) => return object,
                Err((404, _)) => return Value::Null,
                // It is down, or has only just started.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }

    /// An InferenceService, or null.
    pub(super) async fn service(&self, name: &str) -> Value {
        self.get(&format!("{SERVICES}/{name}")).await
    }
}
