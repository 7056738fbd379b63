//! Where the rounding is done.

use tiltyard_domain::failure::{Failure, Fault};
use tiltyard_kernels::{
    Cpu, Float,
    quantize::{Cuda, CudaError, Layout, Quantized},
};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum DeviceChoice {
    /// Whichever is known to be faster, which is the CPU
    Auto,
    Cpu,
    Cuda,
}

pub(crate) enum Device {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
}

impl Device {
    pub(crate) fn open(choice: DeviceChoice) -> Result<Self, Failure> {
        Ok(match choice {
            DeviceChoice::Auto | DeviceChoice::Cpu => Self::Cpu(Cpu::best()),
            DeviceChoice::Cuda => Self::Cuda(Box::new(Cuda::open().map_err(gpu_failure)?)),
        })
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::Cpu(cpu) => format!("the CPU ({cpu})"),
            Self::Cuda(cuda) => cuda.name().unwrap_or_else(|_| "a GPU".to_owned()),
        }
    }

    /// How much to hand over at once: what stays in a CPU's cache, or keeps a GPU's streams full.
    pub(crate) fn piece_bytes(&self) -> usize {
        match self {
            Self::Cpu(_) => 4 << 20,
            Self::Cuda(_) => 32 << 20,
        }
    }

    pub(crate) fn quantize(
        &mut self,
        layout: Layout,
        float: Float,
        source: &[u8],
        output: &mut Quantized,
    ) -> Result<(), Failure> {
        match self {
            Self::Cpu(cpu) => cpu.quantize(layout, float, source, output),
            Self::Cuda(cuda) => {
                cuda.quantize(layout, float, source, output).map_err(gpu_failure)?
            }
        }
        Ok(())
    }
}

fn gpu_failure(error: CudaError) -> Failure {
    let remedy = "Install the NVIDIA driver, 525 or later, or use --device cpu (TILTYARD_DEVICE=cpu), which gives the same bytes";
    Failure::new(
        Fault::Operator,
        "gpu_unavailable",
        format!("cannot quantize on the GPU: {error}"),
        remedy,
    )
}
