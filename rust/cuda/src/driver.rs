//! Starting the driver, and what it says of its devices. None of this makes a context.

use crate::foreign::{Status, string};
use crate::libraries::{CUBLAS, INSTALL_DRIVER, NVRTC};
use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUresult};
use rushlight_base::Result;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const OLDEST_DRIVER: i32 = 13_000;

static STARTED: OnceLock<Result<usize, String>> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had started the driver, which then cannot be used.
#[inline]
pub fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

#[inline]
pub(crate) fn refuse_if_forked() -> Result<()> {
    ensure!(
        !is_forked(),
        Runtime,
        "CUDA cannot be used in a forked child of a process that has used it: start the child with the \"spawn\" \
         method (multiprocessing.get_context(\"spawn\"), or a DataLoader's multiprocessing_context=\"spawn\"), or keep \
         its tensors on the CPU"
    );
    Ok(())
}

/// The newest CUDA version that the driver serves, as 1000 × major + 10 × minor.
pub fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: it only stores an integer, and needs no `cuInit`.
    unsafe { call!(driver::cuDriverGetVersion(&mut version)) }?;
    Ok(version)
}

/// How many devices can be used, which is at least one, or else why none can.
pub fn device_count() -> Result<usize> {
    let started = STARTED.get_or_init(|| start().map_err(|error| error.to_string()));
    started.clone().map_err(|reason| error!(Runtime, "CUDA is not available: {reason}"))
}

fn start() -> Result<usize> {
    let version = driver_version()?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    ensure!(version >= OLDEST_DRIVER, Runtime, "the driver serves CUDA {major}.{minor}, not 13: {INSTALL_DRIVER}");
    let mut count = 0;
    // SAFETY: the flags must be 0, and the count is only stored.
    unsafe {
        let status = call_for!(driver::cuInit(0))?;
        if status != CUresult::CUDA_ERROR_NO_DEVICE {
            status.check("cuInit")?;
            call!(driver::cuDeviceGetCount(&mut count))?;
        }
    }
    ensure!(count > 0, Runtime, "the driver sees no GPU: check `nvidia-smi`, and CUDA_VISIBLE_DEVICES if it is set");
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKED.store(true, Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which is safe in the child of a threaded process.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    NVRTC.load()?;
    CUBLAS.load()?;
    Ok(count as usize)
}

/// What a device is.
#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// Major and minor.
    pub capability: (u32, u32),
    pub total_memory: usize,
    pub multiprocessors: usize,
    pub(crate) handle: CUdevice,
}

pub fn properties(index: usize) -> Result<Properties> {
    use CUdevice_attribute::*;
    refuse_if_forked()?;
    let count = device_count()?;
    ensure!(index < count, Runtime, "there is no device cuda:{index}: the last is cuda:{}", count - 1);
    let (mut handle, mut name, mut total_memory) = (0, [0; 256], 0);
    // SAFETY: the ordinal is in range, each call only stores its result, and the name's last byte stays zero.
    unsafe {
        call!(driver::cuDeviceGet(&mut handle, index as i32))?;
        call!(driver::cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, handle))?;
        call!(driver::cuDeviceTotalMem_v2(&mut total_memory, handle))?;
        let attribute = |which| {
            let mut value = 0;
            call!(driver::cuDeviceGetAttribute(&mut value, which, handle)).map(|()| value as u32)
        };
        Ok(Properties {
            name: string(name.as_ptr()),
            capability: (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            total_memory,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            handle,
        })
    }
}
