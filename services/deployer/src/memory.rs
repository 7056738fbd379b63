//! How much memory there is for predictors, and how much one takes.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tiltyard_domain::submission::Submission;

/// The program itself, its tokenizers and its buffers.
const BASE_BYTES: u64 = 150_000_000;
const REQUESTS_AT_ONCE: u64 = 4;

/// Three quarters of the machine's, or of the container's.
pub(crate) fn default_budget() -> u64 {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 4 * 3
}

/// An estimate. A token's keys and values take about four times the root of the parameter count:
/// 46 kB in SmolLM2-135M, and 262 kB in Mistral-7B.
pub(crate) fn need(submission: &Submission) -> u64 {
    let Some(artifacts) = &submission.artifacts else { return BASE_BYTES };
    let params = &submission.accepted.spec.generation;
    let tokens = u64::from(params.max_input_tokens)
        + u64::from(params.best_of) * u64::from(params.max_output_tokens);
    let cache = REQUESTS_AT_ONCE * tokens * 4 * artifacts.model.parameters.isqrt();
    BASE_BYTES + artifacts.bytes() / 4 * 5 + cache
}
