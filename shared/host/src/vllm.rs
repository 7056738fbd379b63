//! Whether this machine has vLLM, and which GPUs.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use tiltyard_domain::{
    failure::{Failure, Fault},
    gpus::Gpus,
};
use tokio::{process::Command, sync::OnceCell, time::timeout};

use crate::settings::{Backend, bytes};

const QUERY_LIMIT: Duration = Duration::from_secs(30);
const NODE_GPU_BYTES: u64 = 24_000_000_000;

#[derive(Debug, Clone, clap::Args)]
pub struct VllmSettings {
    /// vLLM's program, for `platform: vllm` on one machine [default: vllm, on the PATH]
    #[arg(long, env = "TILTYARD_VLLM", value_name = "FILE")]
    vllm: Option<PathBuf>,
    /// The memory of one GPU [default: what nvidia-smi says; on KServe, 24GB]
    #[arg(long, env = "TILTYARD_GPU_MEMORY", value_name = "SIZE", value_parser = bytes)]
    gpu_memory: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Device {
    index: u32,
    /// A GPU that shares the machine's memory states none.
    bytes: Option<u64>,
}

impl VllmSettings {
    /// For `up`, which hands its services their settings as variables.
    pub fn from_environment() -> Self {
        Self { vllm: env::var_os("TILTYARD_VLLM").map(PathBuf::from), gpu_memory: None }
    }

    pub fn program(&self) -> Result<PathBuf, Failure> {
        let named = self.vllm.as_deref().filter(|path| !path.as_os_str().is_empty());
        which::which(named.unwrap_or(Path::new("vllm"))).map_err(|_| {
            let cause = match named {
                Some(path) => format!("TILTYARD_VLLM is {}, which is no program", path.display()),
                None => "there is no vllm on the platform's PATH".to_owned(),
            };
            let remedy = "Install it with `pip install vllm`, and put it on the PATH or in TILTYARD_VLLM; or use platform mkml";
            Failure::new(Fault::Operator, "vllm_missing", cause, remedy)
        })
    }

    /// Those of this machine, or of a node of the cluster.
    pub async fn gpus(&self, backend: Backend) -> Gpus {
        if backend == Backend::Kserve {
            return self.gpus_of_a_node();
        }
        let smallest = devices().await.iter().map(|device| device.bytes).min().flatten();
        let bytes = self.gpu_memory.or(smallest).unwrap_or(0);
        Gpus { count: devices().await.len() as u32, bytes }
    }

    pub fn gpus_of_a_node(&self) -> Gpus {
        Gpus::of_a_node(self.gpu_memory.unwrap_or(NODE_GPU_BYTES))
    }

    /// As `nvidia-smi` numbers them.
    pub async fn gpu_indices(&self) -> Vec<u32> {
        devices().await.iter().map(|device| device.index).collect()
    }

    /// What to tell somebody whose model would run on the CPU, if it need not.
    pub async fn advice(&self) -> Option<&'static str> {
        (self.program().is_ok() && !devices().await.is_empty()).then_some(
            "this machine has a GPU and vLLM, which a spec uses with `platform: vllm`; other models run on the CPU",
        )
    }
}

async fn devices() -> &'static [Device] {
    static DEVICES: OnceCell<Vec<Device>> = OnceCell::const_new();
    let query = async || {
        let mut command = Command::new("nvidia-smi");
        command.args(["--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]);
        match timeout(QUERY_LIMIT, command.kill_on_drop(true).output()).await {
            Ok(Ok(output)) if output.status.success() => {
                let visible = env::var("CUDA_VISIBLE_DEVICES").ok();
                read_devices(&String::from_utf8_lossy(&output.stdout), visible.as_deref())
            }
            _ => Vec::new(),
        }
    };
    DEVICES.get_or_init(query).await
}

/// `visible` names GPUs by their indices, or by the starts of their UUIDs.
fn read_devices(table: &str, visible: Option<&str>) -> Vec<Device> {
    let read = |line: &str| {
        let [index, uuid, mebibytes] =
            Vec::from_iter(line.split(',').map(str::trim)).try_into().ok()?;
        let names_it =
            |name: &str| name == index || (name.starts_with("GPU-") && uuid.starts_with(name));
        let device = Device {
            index: index.parse().ok()?,
            bytes: mebibytes.parse::<u32>().ok().map(|it| u64::from(it) << 20),
        };
        visible.is_none_or(|list| list.split(',').map(str::trim).any(names_it)).then_some(device)
    };
    table.lines().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gpus_that_cuda_would_see_are_used() {
        let table = "0, GPU-aa11, 81559\n1, GPU-bb22, 81559\n2, GPU-cc33, [N/A]\n";
        let seen = |visible| Vec::from_iter(read_devices(table, visible).iter().map(|it| it.index));
        assert_eq!(seen(None), [0, 1, 2]);
        assert_eq!(seen(Some("2, GPU-aa")), [0, 2]);
        assert_eq!([Some(""), Some("-1")].map(|visible| seen(visible).len()), [0, 0]);
        let sizes = Vec::from_iter(read_devices(table, Some("1,2")).iter().map(|it| it.bytes));
        assert_eq!(sizes, [Some(81_559 << 20), None]);
    }
}
