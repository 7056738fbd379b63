//! MKMLKubeTemplater: renders a launch as an InferenceService.

mod overlay;
mod settings;
mod size;
pub(super) mod vllm;

use anyhow::ensure;
use serde_json::{Map, Value, json};
use tiltyard_domain::{failure::Failure, gpus::Gpus, spec::Platform};
use tiltyard_store::{Store, StoreSettings};

use self::overlay::{Overlay, merge};
pub(crate) use self::settings::PodSettings;
use super::names::{DEPLOYMENT_LABEL, Namespace, SERVICE_LABEL};
use crate::launch::Launch;

/// KServe knows a custom predictor by this name and this port.
const CONTAINER: &str = "kserve-container";
const PORT: u16 = 8080;
const SCRATCH: &str = "/mnt/scratch";
const AUTHORITY: &str = "/mnt/s3-authority";
/// The image's own.
const USER: u32 = 65532;

pub(crate) struct Templater {
    pods: PodSettings,
    namespace: Namespace,
    gpus: Gpus,
    s3_endpoint: Option<String>,
    s3_region: String,
    has_s3_authority: bool,
    overlay: Overlay,
    vllm_overlay: Overlay,
}

impl Templater {
    pub(crate) fn new(
        pods: PodSettings,
        namespace: Namespace,
        store: &StoreSettings,
        gpus: Gpus,
    ) -> anyhow::Result<Self> {
        ensure!(
            pods.replicas_max.is_none_or(|most| most >= pods.replicas_min),
            "TILTYARD_REPLICAS_MAX is less than TILTYARD_REPLICAS_MIN; raise it"
        );
        Ok(Self {
            overlay: Overlay::read(pods.overlay.as_deref())?,
            vllm_overlay: Overlay::read(pods.vllm_overlay.as_deref())?,
            s3_endpoint: store.s3_endpoint.clone(),
            s3_region: store.s3_region.clone(),
            has_s3_authority: store.s3_ca.is_some(),
            pods,
            namespace,
            gpus,
        })
    }

    pub(crate) fn render(&self, launch: &Launch) -> Result<Value, Failure> {
        let (service, is_on_vllm) = (&launch.service, launch.platform == Platform::Vllm);
        let mut pod = self.pod(launch, is_on_vllm);
        if let Some(model) = launch.model.as_ref().filter(|_| is_on_vllm) {
            merge(&mut pod, &self.vllm_parts(service, model)?);
        }
        if self.has_s3_authority {
            let secret = json!({"secretName": self.pods.predictor_secret, "items": [{"key": "S3_CA", "path": "ca.pem"}]});
            merge(&mut pod, &json!({"volumes": [{"name": "s3-authority", "secret": secret}]}));
        }
        let identity = json!({
            "apiVersion": "serving.kserve.io/v1beta1",
            "kind": "InferenceService",
            "metadata": {
                "name": self.namespace.object_name(service),
                "namespace": self.namespace.to_string(),
                "labels": {
                    "app.kubernetes.io/managed-by": "tiltyard",
                    SERVICE_LABEL: service.as_str(),
                    DEPLOYMENT_LABEL: launch.deployment.to_string(),
                },
            },
        });
        let mut manifest = identity.clone();
        let body = json!({
            "metadata": {
                "labels": {"networking.kserve.io/visibility": "cluster-local"},
                "annotations": {"serving.kserve.io/deploymentMode": "Standard"},
            },
            "spec": {"predictor": pod},
        });
        merge(&mut manifest, &body);
        self.overlay.apply(&mut manifest);
        if is_on_vllm {
            self.vllm_overlay.apply(&mut manifest);
        }
        // No overlay may hide it from the deleter.
        merge(&mut manifest, &identity);
        Ok(manifest)
    }

    fn pod(&self, launch: &Launch, is_on_vllm: bool) -> Value {
        let pods = &self.pods;
        let nodes = if is_on_vllm { &pods.gpu_node_selector } else { &pods.node_selector };
        let nodes = Map::from_iter(nodes.iter().map(|(key, value)| (key.clone(), json!(value))));
        let scratch = json!({"sizeLimit": size::quantity(size::disk(launch))});
        json!({
            "minReplicas": pods.replicas_min,
            "maxReplicas": pods.replicas_max.unwrap_or(pods.replicas_min),
            "nodeSelector": (!nodes.is_empty()).then_some(nodes),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "fsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [self.predictor(launch, is_on_vllm)],
            "volumes": [{"name": "scratch", "emptyDir": scratch}],
        })
    }

    fn predictor(&self, launch: &Launch, is_on_vllm: bool) -> Value {
        let [stored, reward] = [&launch.model, &launch.reward]
            .map(|it| it.as_ref().map(|it| Store::s3_uri(&it.location)));
        let model = if is_on_vllm { Some(vllm::FOLDER) } else { stored.as_deref() };
        let mut command = launch.flags(model, reward.as_deref());
        command.extend([
            "--host=0.0.0.0".to_owned(),
            format!("--port={PORT}"),
            format!("--scratch={SCRATCH}"),
        ]);
        command.extend(is_on_vllm.then(vllm::generator_flag));
        let cpus = self.pods.predictor_cpus.get();
        let probe = |path| json!({"httpGet": {"path": path, "port": PORT}, "timeoutSeconds": 10});
        let mut container = self.tiltyard_container(CONTAINER, command);
        let own = json!({
            "env": [
                self.secret("TILTYARD_PREDICTOR_KEY", false),
                {"name": "TILTYARD_ALLOW_PLAINTEXT", "value": "true"},
                {"name": "TILTYARD_THREADS", "value": cpus.to_string()},
            ],
            "ports": [{"containerPort": PORT, "protocol": "TCP"}],
            "resources": size::predictor(launch, cpus, is_on_vllm),
            // The deployer has the deadline, so this one allows a day.
            "startupProbe": {"httpGet": {"path": "/healthz", "port": PORT}, "periodSeconds": 2, "failureThreshold": 43_200},
            "lifecycle": drained(),
            "livenessProbe": probe("/healthz"),
            "readinessProbe": probe("/readyz"),
        });
        merge(&mut container, &own);
        let variables =
            launch.environment().map(|(name, value)| json!({"name": name, "value": value}));
        merge(&mut container, &json!({"env": variables}));
        container
    }

    /// All flags are in `command`, which leaves `args` to the overlay.
    fn tiltyard_container(&self, name: &str, mut flags: Vec<String>) -> Value {
        flags.insert(0, "tiltyard-predictor".to_owned());
        let mut mounts = vec![json!({"name": "scratch", "mountPath": SCRATCH})];
        if self.has_s3_authority {
            flags.push(format!("--s3-ca={AUTHORITY}/ca.pem"));
            mounts.push(json!({"name": "s3-authority", "mountPath": AUTHORITY, "readOnly": true}));
        }
        json!({
            "name": name,
            "image": self.pods.predictor_image,
            "command": flags,
            "env": [
                {"name": "TILTYARD_S3_ENDPOINT", "value": self.s3_endpoint.as_deref().unwrap_or_default()},
                {"name": "AWS_REGION", "value": self.s3_region},
                self.secret("AWS_ACCESS_KEY_ID", false),
                self.secret("AWS_SECRET_ACCESS_KEY", false),
                self.secret("AWS_SESSION_TOKEN", true),
            ],
            "volumeMounts": mounts,
            "securityContext": unprivileged(true),
            // That is how a container's last words reach the submitter.
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }

    fn secret(&self, key: &str, optional: bool) -> Value {
        let reference =
            json!({"name": self.pods.predictor_secret, "key": key, "optional": optional});
        json!({"name": key, "valueFrom": {"secretKeyRef": reference}})
    }
}

/// A pod gets requests for a moment after it is told to stop, and has some still to finish.
fn drained() -> Value {
    json!({"preStop": {"sleep": {"seconds": 15}}})
}

fn unprivileged(is_read_only: bool) -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": is_read_only,
        "capabilities": {"drop": ["ALL"]},
    })
}
