//! What a pod needs, from the size of its artifacts.

use serde_json::{Value, json};

use crate::launch::Launch;

const GIB: u64 = 1 << 30;

/// A predictor that has the generator's weights too, unless `is_ranker`.
pub(super) fn predictor(launch: &Launch, cpus: u32, is_ranker: bool) -> Value {
    let generator = launch.model_size.filter(|_| !is_ranker);
    let memory = launch.caches.service_bytes(generator, launch.reward_size);
    let mut resources = compute(cpus, memory);
    resources["requests"]["ephemeral-storage"] = quantity(disk(launch)).into();
    resources
}

/// vLLM passes the weights through the host's memory, and starts a process for each GPU.
pub(super) fn vllm(model_bytes: u64, gpus: u32, gpu_resource: &str) -> Value {
    let mut resources = compute(2 + 2 * gpus, model_bytes + 6 * GIB * u64::from(gpus));
    for side in ["requests", "limits"] {
        resources[side][gpu_resource] = gpus.to_string().into();
    }
    resources
}

/// KServe fills in a missing limit with one that is lower than these requests, so both are given.
/// Twice the memory leaves room for the page cache of its downloads, and for an overlay's changes.
pub(super) fn compute(cpus: u32, memory: u64) -> Value {
    json!({
        "requests": {"cpu": cpus.to_string(), "memory": quantity(memory)},
        "limits": {"cpu": cpus.to_string(), "memory": quantity(memory * 2)},
    })
}

/// Room for its downloads.
pub(super) fn disk(launch: &Launch) -> u64 {
    launch.models().map(|model| model.bytes).sum::<u64>() + GIB / 4
}

pub(super) fn quantity(bytes: u64) -> String {
    format!("{}Mi", bytes.div_ceil(1 << 20))
}
