//! Talking to the NVIDIA driver: finding a GPU, and running one kernel over buffers.

use super::abi::{Buffers, INPUTS};
use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::result::{self as cuda, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as GENERATION};
use std::ffi::{CString, c_void};
use std::sync::Mutex;

/// Every kernel, for any GPU from [`OLDEST`] on.
const COMMON: &str = concat!(include_str!("common.ptx"), "\0");
/// The kernels that use the packed 16-bit instructions, which GPUs have from [`PACKED_FROM`] on.
const PACKED: &str = concat!(include_str!("packed.ptx"), "\0");
const OLDEST: i32 = 6;
const PACKED_FROM: i32 = 8;
const BLOCK: u32 = 256;
const ALIGNMENT: usize = 256;

pub struct Gpu {
    context: sys::CUcontext,
    /// Searched in order for a kernel.
    modules: Vec<sys::CUmodule>,
    idle: Mutex<Vec<Lane>>,
    /// Called after each launch, while its data is still on the device.
    pub after_launch: Option<Box<AfterLaunch>>,
}

/// It receives a function that launches the kernel again so many times, and waits for them.
pub type AfterLaunch = dyn Fn(&mut dyn FnMut(u32) -> bool) + Send + Sync;

/// A stream with its pinned and device memory. Each worker thread uses one at a time, so one thread's
/// copies overlap another's kernel. Lanes last as long as the process.
struct Lane {
    stream: sys::CUstream,
    host: *mut u8,
    device: sys::CUdeviceptr,
    size: usize,
}

// SAFETY: the driver's handles may be used from any thread, and a lane is held by one thread at a time.
unsafe impl Send for Gpu {}
unsafe impl Sync for Gpu {}

/// One call of a kernel, whose second argument is `settings`.
pub(super) struct Launch<'a, S> {
    pub kernel: String,
    pub settings: S,
    /// Each input, and whether it is one value for all elements.
    pub inputs: &'a [(&'a [u8], bool)],
    pub threads: usize,
    pub out_size: usize,
}

fn failed(error: DriverError) -> anyhow::Error {
    anyhow!("CUDA failed: {}", error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy()))
}

/// The GPUs that can run our kernels, each with its generation.
fn devices() -> Result<Vec<(sys::CUdevice, i32)>> {
    // SAFETY: this only tries to load the driver's library. cudarc panics on any other call without it.
    ensure!(unsafe { sys::is_culib_present() }, "no NVIDIA driver is installed");
    let list = || -> Result<Vec<_>, DriverError> {
        cuda::init()?;
        // SAFETY: each device comes from the driver.
        let describe = |device| Ok((device, unsafe { cuda::device::get_attribute(device, GENERATION)? }));
        (0..cuda::device::get_count()?).map(|index| describe(cuda::device::get(index)?)).collect()
    };
    Ok(list().map_err(failed)?.into_iter().filter(|&(_, generation)| generation >= OLDEST).collect())
}

impl Gpu {
    pub fn names() -> Vec<String> {
        devices()
            .unwrap_or_default()
            .into_iter()
            .filter_map(|(device, _)| cuda::device::get_name(device).ok())
            .collect()
    }

    pub fn open() -> Result<Self> {
        Self::open_as(i32::MAX)
    }

    /// Treats the GPU as no newer than the generation `newest`, so that one card can test the code for all.
    pub fn open_as(newest: i32) -> Result<Self> {
        let &(device, generation) = devices()?.first().context("there is no GPU of compute capability 6.0 or later")?;
        let sources = if generation.min(newest) >= PACKED_FROM { &[PACKED, COMMON][..] } else { &[COMMON] };
        // SAFETY: the device comes from the driver, and each source ends with a NUL.
        let open = || unsafe {
            let context = cuda::primary_ctx::retain(device)?;
            cuda::ctx::set_current(context)?;
            let modules =
                sources.iter().map(|ptx| cuda::module::load_data(ptx.as_ptr().cast())).collect::<Result<_, _>>()?;
            Ok(Self { context, modules, idle: Mutex::default(), after_launch: None })
        };
        open().map_err(failed)
    }

    /// Runs a kernel, copies its output to `out`, and returns false if it refused a value.
    pub(super) fn run<S>(&self, mut launch: Launch<S>, out: &mut [u8]) -> Result<bool> {
        // The block is the inputs, the flag and the output, so that one copy goes each way.
        let padded = |len: usize| len.next_multiple_of(ALIGNMENT);
        let flag: usize = launch.inputs.iter().map(|(bytes, _)| padded(bytes.len())).sum();
        let (start, end) = (flag + ALIGNMENT, flag + ALIGNMENT + out.len());
        let name = CString::new(std::mem::take(&mut launch.kernel))?;
        // SAFETY: the lane is ours alone and has `padded(end)` bytes on both sides. `kernels.rs`, the only
        // caller, pairs each kernel's name with its arguments and asserts the lengths that keep it within the padded
        // buffers. The host block is not touched between the first copy and the wait.
        let mut run = || unsafe {
            cuda::ctx::set_current(self.context)?;
            let find = |&module: &sys::CUmodule| cuda::module::get_function(module, name.clone()).ok();
            let kernel = self.modules.iter().find_map(find).ok_or(DriverError(sys::CUresult::CUDA_ERROR_NOT_FOUND))?;
            let lane = self.lane(padded(end))?;
            let (host, device) = (std::slice::from_raw_parts_mut(lane.host, end), |offset| lane.device + offset as u64);
            let (threads, out_size) = (launch.threads as u32, launch.out_size as u32);
            let mut buffers =
                Buffers { out: device(start), refused: device(flag), threads, out_size, ..Buffers::default() };
            let mut offset = 0;
            for (index, &(bytes, single)) in (0..INPUTS).zip(launch.inputs) {
                host[offset..][..bytes.len()].copy_from_slice(bytes);
                host[offset..][bytes.len()..padded(bytes.len())].fill(0);
                (buffers.inputs[index], buffers.single[index]) = (device(offset), single);
                offset += padded(bytes.len());
            }
            host[flag..start].fill(0);
            cuda::memcpy_htod_async(lane.device, &host[..start], lane.stream)?;
            let mut arguments: [*mut c_void; 2] = [(&raw mut buffers).cast(), (&raw mut launch.settings).cast()];
            let grid = (threads.div_ceil(BLOCK).max(1), 1, 1);
            let mut start_kernel = || cuda::launch_kernel(kernel, grid, (BLOCK, 1, 1), 0, lane.stream, &mut arguments);
            start_kernel()?;
            if let Some(after_launch) = &self.after_launch {
                let wait = |()| cuda::stream::synchronize(lane.stream);
                after_launch(&mut |times| (0..times).try_for_each(|_| start_kernel()).and_then(wait).is_ok());
            }
            cuda::memcpy_dtoh_async(&mut host[flag..], device(flag), lane.stream)?;
            cuda::stream::synchronize(lane.stream)?;
            out.copy_from_slice(&host[start..]);
            let accepted = host[flag] == 0;
            _ = self.idle.lock().map(|mut idle| idle.push(lane));
            Ok(accepted)
        };
        run().map_err(failed)
    }

    /// An idle lane of at least `size` bytes, or a new one. The context must be current.
    fn lane(&self, size: usize) -> Result<Lane, DriverError> {
        let reuse = |idle: &mut Vec<Lane>| Some(idle.swap_remove(idle.iter().position(|lane| lane.size >= size)?));
        if let Some(lane) = self.idle.lock().ok().and_then(|mut idle| reuse(&mut idle)) {
            return Ok(lane);
        }
        let (size, stream) = (size.next_power_of_two(), cuda::stream::create(cuda::stream::StreamKind::NonBlocking)?);
        // SAFETY: the host block is zeroed here, and the device block is written before it is read.
        unsafe {
            let host = cuda::malloc_host(size, 0)?.cast::<u8>();
            host.write_bytes(0, size);
            Ok(Lane { stream, host, device: cuda::malloc_sync(size)?, size })
        }
    }
}
