//! What `platform: vllm` adds to a pod: a container that fetches the artifact, and vLLM on it.

use serde_json::{Value, json};
use tiltyard_domain::{
    event::StoredModel, failure::Failure, id::ServiceName, spec::STOPPING_WORDS_MAX,
};
use tiltyard_store::Store;

use super::{SCRATCH, Templater, drained, size, unprivileged};

pub(super) const FOLDER: &str = "/mnt/scratch/model";
/// On the pod's loopback, so that only the predictor can call it.
const PORT: u16 = 8000;
/// The image's own user that is not root.
const USER: u32 = 2000;
/// The spec's, as many of a client's, and the openings of the user's and the bot's next turn.
const STOPS_MAX: usize = 2 * STOPPING_WORDS_MAX + 2;

pub(super) fn generator_flag() -> String {
    format!("--generator=http://127.0.0.1:{PORT}")
}

impl Templater {
    pub(super) fn vllm_parts(
        &self,
        service: &ServiceName,
        model: &StoredModel,
    ) -> Result<Value, Failure> {
        let gpus = size::gpus(model.bytes, self.pods.gpu_memory)?;
        let flags = vec![
            format!("--model={}", Store::s3_uri(&model.location)),
            format!("--fingerprint={}", model.fingerprint()),
            format!("--fetch-to={FOLDER}"),
        ];
        let mut fetch = self.tiltyard_container("fetch", flags);
        fetch["resources"] = size::compute(1, 256 << 20);
        let mut security = unprivileged(false);
        security["runAsUser"] = USER.into();
        let vllm = json!({
            "name": "vllm",
            "image": self.pods.vllm_image,
            "command": [
                "vllm", "serve", FOLDER,
                format!("--served-model-name={service}"),
                "--host=127.0.0.1",
                format!("--port={PORT}"),
                format!("--tensor-parallel-size={gpus}"),
                "--max-model-len=auto",
                // Otherwise the repository's own settings would apply where a request has none.
                "--generation-config=vllm",
                // The scorer's requests ask to go last.
                "--scheduling-policy=priority",
            ],
            "env": [
                {"name": "HOME", "value": "/home/vllm"},
                {"name": "HF_HUB_OFFLINE", "value": "1"},
                {"name": "VLLM_NO_USAGE_STATS", "value": "1"},
                {"name": "VLLM_MAX_STOP_STRINGS", "value": STOPS_MAX.to_string()},
            ],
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
