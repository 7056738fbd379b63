//! What `platform: vllm` adds to a pod: a container that fetches the artifact, and vLLM on it.

use serde_json::{Value, json};
use tiltyard_domain::{event::StoredModel, failure::Failure, id::ServiceName};
use tiltyard_store::Store;

use super::{SCRATCH, Templater, drained, size, unprivileged};
use crate::vllm;

pub(in crate::kserve) const CONTAINER: &str = "vllm";
pub(super) const FOLDER: &str = "/mnt/scratch/model";
/// On the pod's loopback, so that only the predictor can call it.
const PORT: u16 = 8000;
/// The image's own user that is not root.
const USER: u32 = 2000;

pub(super) fn generator_flag() -> String {
    format!("--generator=http://127.0.0.1:{PORT}")
}

impl Templater {
    pub(super) fn vllm_parts(
        &self,
        service: &ServiceName,
        model: &StoredModel,
    ) -> Result<Value, Failure> {
        let gpus = self.gpus.needed(model.bytes)?;
        let flags = vec![
            format!("--model={}", Store::s3_uri(&model.location)),
            format!("--fingerprint={}", model.fingerprint()),
            format!("--fetch-to={FOLDER}"),
        ];
        let mut fetch = self.tiltyard_container("fetch", flags);
        fetch["resources"] = size::compute(1, 256 << 20);
        let mut security = unprivileged(false);
        security["runAsUser"] = USER.into();
        let own = [
            "vllm",
            "serve",
            FOLDER,
            "--host=127.0.0.1",
            &format!("--port={PORT}"),
            "--max-model-len=auto",
        ];
        let command =
            Vec::from_iter(own.map(str::to_owned).into_iter().chain(vllm::options(service, gpus)));
        let variables = [("HOME", "/home/vllm".to_owned())].into_iter().chain(vllm::environment());
        let vllm = json!({
            "name": CONTAINER,
            "image": self.pods.vllm_image,
            "command": command,
            "env": Vec::from_iter(variables.map(|(name, value)| json!({"name": name, "value": value}))),
            "resources": size::vllm(model.bytes, gpus, &self.pods.gpu_resource),
            "volumeMounts": [
                {"name": "scratch", "mountPath": SCRATCH, "readOnly": true},
                {"name": "shared-memory", "mountPath": "/dev/shm"},
            ],
            "lifecycle": drained(),
            "securityContext": security,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        Ok(json!({
            "initContainers": [fetch],
            "containers": [vllm],
            "volumes": [{"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}],
            "tolerations": [{"key": self.pods.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}],
        }))
    }
}
