//! What a predictor is told, so that it starts vLLM beside itself.

use std::path::PathBuf;

use tokio::process::Command;

use crate::{
    launch::{Launch, LocalVllm},
    vllm,
};

/// It must be the last to add to the command. `devices` are the GPUs that have room for it.
pub(super) fn add_to(
    command: &mut Command,
    program: PathBuf,
    launch: &Launch,
    plan: LocalVllm,
    devices: &[u32],
) {
    let LocalVllm { machine, share, cache_bytes, context } = plan;
    command
        .arg("--")
        .arg(program)
        .args(vllm::options(&launch.service, share.map_or(1, |it| it.gpus)));
    command.args([
        format!("--max-model-len={context}"),
        // Told so, it does not measure what is free, which other services' loading would upset.
        format!("--kv-cache-memory-bytes={}", share.map_or(cache_bytes, |it| it.cache_bytes)),
        "--disable-uvicorn-access-log".to_owned(),
        "--disable-log-stats".to_owned(),
    ]);
    command.envs(vllm::environment());
    // Its own processes talk over the network too.
    command.envs([
        ("VLLM_HOST_IP", "127.0.0.1"),
        ("GLOO_SOCKET_IFNAME", "lo"),
        ("NCCL_SOCKET_IFNAME", "lo"),
    ]);
    let Some(share) = share else {
        // Compiling for a CPU takes minutes, and a C++ compiler.
        command.arg("--enforce-eager");
        // On a CPU it crashes when it reads a prompt that has a seed in parts. Its prefix cache
        // has it do that for every model with a recurrent state.
        command.args(["--no-enable-chunked-prefill", "--no-enable-prefix-caching"]);
        return;
    };
    command
        .arg(format!("--gpu-memory-utilization={:.3}", share.bytes as f64 / machine.bytes as f64));
    let devices = Vec::from_iter(devices.iter().map(u32::to_string)).join(",");
    command.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID").env("CUDA_VISIBLE_DEVICES", devices);
}
