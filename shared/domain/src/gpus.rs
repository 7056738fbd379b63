//! How much of a machine's GPUs vLLM needs for a model.

use crate::{
    failure::{Failure, Fault},
    text::size,
};

/// Each must divide the model's attention heads, and one machine must have them all.
const COUNTS: [u32; 4] = [1, 2, 4, 8];
/// On each GPU: CUDA's own context, the activations and the captured graphs.
const OVERHEAD_BYTES: u64 = 2 << 30;

/// The GPUs of one machine. vLLM runs on the CPU of a machine that has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gpus {
    pub count: u32,
    /// The memory of the smallest.
    pub bytes: u64,
}

/// What one service takes of each of its GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GpuShare {
    pub gpus: u32,
    pub bytes: u64,
    /// The part of that which is KV cache.
    pub cache_bytes: u64,
}

impl Gpus {
    /// The largest node that Kubernetes is asked for.
    pub fn of_a_node(bytes: u64) -> Self {
        Self { count: COUNTS[COUNTS.len() - 1], bytes }
    }

    /// What vLLM may have of each.
    pub fn usable_bytes(self) -> u64 {
        self.bytes / 10 * 9
    }

    /// The fewest that hold the weights and a fifth more.
    pub fn needed(self, model_bytes: u64) -> Result<u32, Failure> {
        let holds = |&count: &u32| {
            let each = model_bytes / 5 * 6 / u64::from(count) + OVERHEAD_BYTES;
            count <= self.count && each <= self.usable_bytes()
        };
        COUNTS.into_iter().find(holds).ok_or_else(|| {
            let (weights, count, each) = (size(model_bytes), self.count, size(self.bytes));
            let cause = format!("a model of {weights} does not fit {count} GPUs of {each}");
            let remedy = "Use a smaller model or int4, or have the operator raise TILTYARD_GPU_MEMORY if the GPUs have more";
            Failure::new(Fault::Submitter, "over_gpu_memory", cause, remedy)
        })
    }

    /// It gets the cache that it wants, or else all that its GPUs have left.
    pub fn share(self, gpus: u32, model_bytes: u64, wanted_cache_bytes: u64) -> GpuShare {
        let fixed = model_bytes / 10 * 11 / u64::from(gpus) + OVERHEAD_BYTES;
        let cache_bytes =
            (wanted_cache_bytes / u64::from(gpus)).min(self.usable_bytes().saturating_sub(fixed));
        GpuShare { gpus, bytes: fixed + cache_bytes, cache_bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;
    const FOUR: Gpus = Gpus { count: 4, bytes: 24 * GB };

    #[test]
    fn a_model_gets_the_fewest_gpus_that_hold_it() {
        let needed = |gigabytes| FOUR.needed(gigabytes * GB).map_err(|failure| failure.code);
        assert_eq!(
            [15, 30, 40, 70].map(needed),
            [Ok(1), Ok(2), Ok(4), Err("over_gpu_memory".into())]
        );
        let in_a_node = |memory| Gpus::of_a_node(memory * GB).needed(71 * GB);
        assert_eq!([24, 80].map(in_a_node), [Ok(8), Ok(2)]);
    }

    #[test]
    fn a_small_model_leaves_room_for_others_and_a_large_one_takes_what_there_is() {
        assert!(FOUR.share(1, GB, GB).bytes < FOUR.bytes / 5);
        assert_eq!(FOUR.share(1, 15 * GB, 10 * GB).bytes, FOUR.usable_bytes());
    }
}
