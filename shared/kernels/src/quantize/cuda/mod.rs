//! Quantization on an NVIDIA GPU. The driver is loaded at run time, so one binary serves machines
//! with and without one. The kernel comes compiled to PTX, so no CUDA toolkit is needed.

use std::sync::Arc;

use cudarc::{
    driver::{
        CudaContext, CudaFunction, CudaSlice, CudaStream, DriverError, LaunchConfig,
        PinnedHostSlice, PushKernelArg,
    },
    nvrtc::Ptx,
};

use super::{Layout, Quantized};
use crate::Float;

/// `quantize.cu` as the NVRTC of CUDA 12.0 compiles it, which every later driver runs.
pub(super) const PTX: &str = include_str!("quantize.ptx");
/// While one piece is being rounded, a second goes up and a third comes down.
const LANES: usize = 3;
const PIECE_BYTES: usize = 2 << 20;
const THREADS_PER_BLOCK: u32 = 128;

#[derive(Debug, thiserror::Error)]
pub enum CudaError {
    #[error("there is no NVIDIA driver (libcuda)")]
    NoDriver,
    #[error("the GPU reported {0}")]
    Driver(#[from] DriverError),
}

pub struct Cuda {
    context: Arc<CudaContext>,
    kernel: CudaFunction,
    /// The buffers, and what they are sized for.
    lanes: Option<(Layout, Float, Vec<Lane>)>,
}

impl Cuda {
    /// Takes the first GPU that `CUDA_VISIBLE_DEVICES` allows.
    pub fn open() -> Result<Self, CudaError> {
        // cudarc would panic without the driver library.
        // SAFETY: loading it runs its initializers, which are NVIDIA's own and need nothing of us.
        if !unsafe { cudarc::driver::sys::is_culib_present() } {
            return Err(CudaError::NoDriver);
        }
        let context = CudaContext::new(0)?;
        let kernel = context.load_module(Ptx::from_src(PTX))?.load_function("quantize")?;
        Ok(Self { context, kernel, lanes: None })
    }

    pub fn name(&self) -> Result<String, CudaError> {
        Ok(self.context.name()?)
    }

    /// As [`Cpu::quantize`](crate::Cpu::quantize), with the same result.
    pub fn quantize(
        &mut self,
        layout: Layout,
        float: Float,
        source: &[u8],
        output: &mut Quantized,
    ) -> Result<(), CudaError> {
        output.resize_for(layout, float, source);
        let groups = PIECE_BYTES.div_ceil(layout.group * float.bytes());
        let mut lanes = match self.lanes.take() {
            Some((sized_for, same_float, lanes)) if (sized_for, same_float) == (layout, float) => {
                lanes
            }
            _ => (0..LANES)
                .map(|_| Lane::new(&self.context, layout, float, groups))
                .collect::<Result<_, _>>()?,
        };

        let pieces: Vec<_> = source.chunks(groups * layout.group * float.bytes()).collect();
        let mut results = (output.packed.chunks_mut(groups * layout.packed_bytes()))
            .zip(output.scales.chunks_mut(groups * float.bytes()))
            .zip(output.squares.chunks_mut(groups));
        for turn in 0..pieces.len() + LANES {
            let lane = &mut lanes[turn % LANES];
            if turn >= LANES
                && let Some(((packed, scales), squares)) = results.next()
            {
                lane.packed.collect(packed)?;
                lane.scales.collect(scales)?;
                lane.squares.collect(squares.as_flattened_mut())?;
            }
            if let Some(piece) = pieces.get(turn) {
                lane.launch(&self.kernel, layout, float, piece)?;
            }
        }
        self.lanes = Some((layout, float, lanes));
        Ok(())
    }
}

/// A stream with its own buffers, so that its transfers overlap the other lanes' kernels.
struct Lane {
    stream: Arc<CudaStream>,
    source: Mirrored<u8>,
    packed: Mirrored<u8>,
    scales: Mirrored<u8>,
    squares: Mirrored<f32>,
}

impl Lane {
    fn new(
        context: &Arc<CudaContext>,
        layout: Layout,
        float: Float,
        groups: usize,
    ) -> Result<Self, DriverError> {
        let stream = context.new_stream()?;
        Ok(Self {
            source: Mirrored::new(&stream, groups * layout.group * float.bytes())?,
            packed: Mirrored::new(&stream, groups * layout.packed_bytes())?,
            scales: Mirrored::new(&stream, groups * float.bytes())?,
            squares: Mirrored::new(&stream, groups * 2)?,
            stream,
        })
    }

    /// Queues the upload, the kernel and the downloads, and returns without waiting for them.
    fn launch(
        &mut self,
        kernel: &CudaFunction,
        layout: Layout,
        float: Float,
        piece: &[u8],
    ) -> Result<(), DriverError> {
        let Self { stream, source, packed, scales, squares } = self;
        source.host.as_mut_slice()?[..piece.len()].copy_from_slice(piece);
        stream.memcpy_htod(&source.host, &mut source.device)?;

        let groups = (piece.len() / (layout.group * float.bytes())) as u32;
        let numbers = [groups as i32, float as i32, layout.bits as i32, layout.group as i32];
        let mut launch = stream.launch_builder(kernel);
        for number in &numbers {
            launch.arg(number);
        }
        launch
            .arg(&source.device)
            .arg(&mut packed.device)
            .arg(&mut scales.device)
            .arg(&mut squares.device);
        let config = LaunchConfig {
            grid_dim: (groups.div_ceil(THREADS_PER_BLOCK), 1, 1),
            block_dim: (THREADS_PER_BLOCK, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the arguments are the kernel's, in its order. The piece fitted the source buffer,
        // and the other buffers were sized for as many groups of this layout.
        unsafe { launch.launch(config) }?;

        stream.memcpy_dtoh(&packed.device, &mut packed.host)?;
        stream.memcpy_dtoh(&scales.device, &mut scales.host)?;
        stream.memcpy_dtoh(&squares.device, &mut squares.host)
    }
}

/// A buffer on the device, and its twin in page-locked memory, without which copies would block.
struct Mirrored<T> {
    host: PinnedHostSlice<T>,
    device: CudaSlice<T>,
}

impl<T: cudarc::driver::DeviceRepr + cudarc::driver::ValidAsZeroBits + Copy> Mirrored<T> {
    fn new(stream: &Arc<CudaStream>, len: usize) -> Result<Self, DriverError> {
        let device = stream.alloc_zeros(len)?;
        // SAFETY: the copy below sets all of it before it is read. The flags are 0 because the
        // default, write-combined memory is very slow to read back.
        let mut host = unsafe { stream.context().alloc_pinned_with_flags(len, 0) }?;
        stream.memcpy_dtoh(&device, &mut host)?;
        Ok(Self { host, device })
    }

    /// Waits for the download.
    fn collect(&self, into: &mut [T]) -> Result<(), DriverError> {
        into.copy_from_slice(&self.host.as_slice()?[..into.len()]);
        Ok(())
    }
}
