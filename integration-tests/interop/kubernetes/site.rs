//! An installation, made as `docs/kubernetes.md` says. Its pods share no disk.

use std::{collections::BTreeMap, fs, ops::Deref, process::Stdio, sync::Arc};

use async_nats::{Client, ConnectOptions};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{process::Child, sync::watch, task::JoinSet};

use super::{
    api_server::ApiServer,
    controller::{self, Mood},
    node::{Node, Pod, items, text},
};
use crate::harness::{
    Authority, Cli, FORMATIONS_MAX, Minio, Running, SERVICES, eventually, has_formed, http, judges,
    repository, succeed, tool_path,
};

/// It starts with a digit, which NATS would take for a number.
pub(super) const SECRET: &str = "0123456789abcdef";
pub(super) const NATS_PODS: [&str; 3] = ["nats-0", "nats-1", "nats-2"];
pub(super) const MODEL_BUCKET: &str = "example-tiltyard-models";

pub(super) struct Site {
    cli: Cli,
    services: BTreeMap<String, Running>,
    /// Each server with its sidecar.
    nats: BTreeMap<String, (Child, Running)>,
    pub(super) mood: watch::Sender<Mood>,
    _controller: JoinSet<()>,
    pub(super) minio: Minio,
    _authority: Authority,
    pub(super) node: Arc<Node>,
}

impl Deref for Site {
    type Target = Cli;

    fn deref(&self) -> &Cli {
        &self.cli
    }
}

impl Site {
    /// `nats_server` is a tool's name, and `settings` are the operator's own.
    pub(super) async fn start(nats_server: &str, copies: usize, settings: &[(&str, &str)]) -> Self {
        let authority = Authority::new();
        let (api, minio) = tokio::join!(ApiServer::start(), Minio::with_tls(Some(&authority)));
        let node = Arc::new(Node::new(Arc::new(api), tool_path(nats_server)));
        install(&node, &minio, settings).await;
        let (mood, mut controller) = (watch::Sender::new(Mood::Working), JoinSet::new());
        controller.spawn(controller::run(Arc::clone(&node), mood.subscribe()));
        let server = format!("http://{}", node.address("deployment-manager-0", 9000));
        let cli = Cli::default().with(&[("TILTYARD_SERVER", &server), ("TILTYARD_TOKEN", SECRET)]);
        let (services, nats) = Default::default();
        let mut site = Self {
            cli,
            services,
            nats,
            mood,
            _controller: controller,
            minio,
            _authority: authority,
            node,
        };

        site.form_the_cluster().await;
        site.until_nats_is_whole().await;
        let pods = SERVICES.iter().flat_map(|name| (0..copies).map(move |copy| (*name, copy)));
        site.services = join_all(pods.map(|(name, copy)| site.run(name, copy, &[])))
            .await
            .into_iter()
            .collect();
        site
    }

    pub(super) fn api(&self) -> &ApiServer {
        &self.node.api
    }

    async fn pod(&self, workload: &str, name: String) -> Pod {
        let mut object =
            self.api().get(&format!("apis/apps/v1/namespaces/tiltyard/{workload}")).await;
        Pod { namespace: "tiltyard", name, spec: object["spec"]["template"]["spec"].take() }
    }

    async fn run(
        &self,
        service: &str,
        copy: usize,
        settings: &[(&str, &str)],
    ) -> (String, Running) {
        let pod = self.pod(&format!("deployments/{service}"), format!("{service}-{copy}")).await;
        let container = &pod.spec["containers"][0];
        let mut running =
            Running::start(self.node.command(&pod, container).await.envs(settings.iter().copied()));
        running.ready().await;
        self.probe(&pod, container, "readinessProbe").await;
        (pod.name, running)
    }

    async fn probe(&self, pod: &Pod, container: &Value, kind: &str) {
        let probe = &container[kind]["httpGet"];
        let port =
            items(&container["ports"]).iter().find(|port| port["name"] == probe["port"]).unwrap();
        let address = self.node.address(&pod.name, port["containerPort"].as_u64().unwrap() as u16);
        let url = format!("http://{address}{}", text(&probe["path"]));
        eventually(&url, async || http().get(&url).send().await.ok()?.error_for_status().ok())
            .await;
    }

    /// Stops the first copy gently, as a rollout does, and starts it with further settings.
    pub(super) async fn replace(&mut self, service: &str, settings: &[(&str, &str)]) {
        let mut old = self.services.remove(&format!("{service}-0")).unwrap();
        assert!(old.child.wait().await.unwrap().success());
        let (name, new) = self.run(service, 0, settings).await;
        self.services.insert(name, new);
    }

    async fn form_the_cluster(&mut self) {
        for _ in 0..FORMATIONS_MAX {
            for pod in NATS_PODS {
                self.start_nats(pod).await;
            }
            if has_formed(&NATS_PODS.map(|pod| self.node.address(pod, 8222))).await {
                return;
            }
            for pod in NATS_PODS {
                self.kill_nats(pod).await;
                fs::remove_dir_all(self.node.path(pod, "/nats/run/store")).unwrap();
            }
        }
        panic!("the three servers form no cluster");
    }

    pub(super) async fn start_nats(&mut self, name: &str) {
        let pod = self.pod("statefulsets/nats", name.to_owned()).await;
        succeed(&mut self.node.command(&pod, &pod.spec["initContainers"][0]).await).await;
        let server = self
            .node
            .command(&pod, &pod.spec["containers"][0])
            .await
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let sidecar =
            Running::start(&mut self.node.command(&pod, &pod.spec["containers"][1]).await);
        self.nats.insert(pod.name, (server, sidecar));
    }

    pub(super) async fn kill_nats(&mut self, name: &str) {
        self.nats.remove(name).unwrap().0.kill().await.unwrap();
    }

    pub(super) async fn until_nats_is_whole(&self) {
        for name in NATS_PODS {
            let pod = self.pod("statefulsets/nats", name.to_owned()).await;
            for kind in ["startupProbe", "readinessProbe", "livenessProbe"] {
                self.probe(&pod, &pod.spec["containers"][0], kind).await;
            }
        }
    }

    pub(super) async fn nats(&self, pods: &[&str], user: &str, password: &str) -> Client {
        let servers =
            Vec::from_iter(pods.iter().map(|pod| self.node.address(pod, 4222).to_string()));
        let options =
            || ConnectOptions::with_user_and_password(user.to_owned(), password.to_owned());
        eventually("NATS", async || options().connect(&servers[..]).await.ok()).await
    }

    pub(super) fn every_service_is_still_running(&mut self) {
        for (name, running) in &mut self.services {
            assert!(running.child.try_wait().unwrap().is_none(), "{name}");
        }
    }
}

/// The example overlay, and on it one with the test's own store and judges.
async fn install(node: &Node, minio: &Minio, settings: &[(&str, &str)]) {
    let store = minio.settings();
    let ca = store.s3_ca.unwrap();
    let brisk = [
        ("TILTYARD_S3_ENDPOINT", store.s3_endpoint.as_deref().unwrap()),
        ("TILTYARD_S3_CA", ca.to_str().unwrap()),
        ("TILTYARD_PREDICTOR_CPUS", "1"),
        ("TILTYARD_RETRY_DELAY", "200ms"),
        ("TILTYARD_HEALTH_INTERVAL", "500ms"),
        ("TILTYARD_SWEEP_INTERVAL", "2s"),
    ];
    let all = BTreeMap::from_iter(
        brisk.into_iter().chain(judges::small().await).chain(settings.iter().copied()),
    );
    let literals = Vec::from_iter(all.iter().map(|(name, value)| format!("{name}={value}")));
    let s3 = [
        format!("S3_CA={}", fs::read_to_string(&ca).unwrap()),
        format!("AWS_ACCESS_KEY_ID={}", store.s3_access_key_id.unwrap()),
        format!("AWS_SECRET_ACCESS_KEY={}", store.s3_secret_access_key.unwrap()),
    ];
    let secret = |name, namespace, keys: &[&str]| {
        let literals =
            Vec::from_iter(keys.iter().map(|key| format!("{key}={SECRET}")).chain(s3.clone()));
        json!({"name": name, "namespace": namespace, "literals": literals, "options": {"disableNameSuffixHash": true}})
    };
    let keys = [
        "TILTYARD_PREDICTOR_KEY",
        "TILTYARD_ADMIN_TOKEN",
        "TILTYARD_NATS_PASSWORD",
        "NATS_OPERATOR_PASSWORD",
        "NATS_ROUTE_PASSWORD",
    ];
    let overlay = json!({
        "resources": ["example"],
        "configMapGenerator": [{"name": "tiltyard-site", "namespace": "tiltyard", "behavior": "merge", "literals": literals}],
        "secretGenerator": [secret("tiltyard", "tiltyard", &keys), secret("tiltyard-predictor", "tiltyard-models", &keys[..1])],
    });
    let folder = node.scratch.path("overlay");
    fs::create_dir(&folder).unwrap();
    fs::write(format!("{folder}/kustomization.yaml"), overlay.to_string()).unwrap();
    std::os::unix::fs::symlink(repository("examples/kubernetes"), format!("{folder}/example"))
        .unwrap();
    // A pod that is not `restricted` gets a warning.
    let strictly = ["--server-side", "--validate=strict", "--warnings-as-errors"];
    succeed(node.api.kubectl().args(["apply", "-k", &folder]).args(strictly)).await;
}
