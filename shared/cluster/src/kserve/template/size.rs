//! What a pod needs, from the size of its artifacts.

use serde_json::{Value, json};
use tiltyard_domain::{
    failure::{Failure, Fault},
    text::size,
};

use crate::launch::Launch;

const GIB: u64 = 1 << 30;
/// Each must divide the model's attention heads, and one node must have them all.
const GPU_COUNTS: [u64; 4] = [1, 2, 4, 8];

/// A predictor that has the generator's weights too, unless `is_ranker`.
pub(super) fn predictor(launch: &Launch, cpus: u32, is_ranker: bool) -> Value {
    let generator = (!is_ranker).then_some(launch.model_size);
    let memory = launch.caches.service_bytes(generator, launch.reward_size);
    let mut resources = compute(cpus, memory);
    resources["requests"]["ephemeral-storage"] = quantity(disk(launch)).into();
    resources
}

/// vLLM passes the weights through the host's memory, and starts a process for each GPU.
pub(super) fn vllm(model_bytes: u64, gpus: u64, gpu_resource: &str) -> Value {
    let mut resources = compute(2 + 2 * gpus as u32, model_bytes + 6 * GIB * gpus);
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

/// vLLM takes nine tenths of a GPU, and needs a fifth beyond the weights and 2 GiB for its caches.
pub(super) fn gpus(model_bytes: u64, gpu_memory: u64) -> Result<u64, Failure> {
    let fits = |&count: &u64| model_bytes / 5 * 6 / count + 2 * GIB <= gpu_memory / 10 * 9;
    GPU_COUNTS.into_iter().find(fits).ok_or_else(|| {
        let cause = format!(
            "a model of {} does not fit eight GPUs of {}",
            size(model_bytes),
            size(gpu_memory)
        );
        let remedy = "Use a smaller model or int4, or have the operator raise TILTYARD_GPU_MEMORY";
        Failure::new(Fault::Submitter, "over_gpu_memory", cause, remedy)
    })
}

/// Room for its downloads.
pub(super) fn disk(launch: &Launch) -> u64 {
    launch.models().map(|model| model.bytes).sum::<u64>() + GIB / 4
}

pub(super) fn quantity(bytes: u64) -> String {
    format!("{}Mi", bytes.div_ceil(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;

    #[test]
    fn a_model_gets_the_fewest_gpus_that_hold_it() {
        let counts = [8, 24, 47, 71].map(|weights| gpus(weights * GB, 24 * GB).unwrap());
        assert_eq!((counts, gpus(71 * GB, 80 * GB)), ([1, 2, 4, 8], Ok(2)));
        assert_eq!(gpus(140 * GB, 24 * GB).unwrap_err().code, "over_gpu_memory");
    }
}
